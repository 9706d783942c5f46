"""Whether this host can run an environment's torch. Asked in every run: hosts may share one cache."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from citasks import console, process
from citasks.config.model import Cell
from citasks.environment.proof import Facts, probe
from citasks.errors import CitasksError
from citasks.hardware.devices import Device, list_gpus
from citasks.results import EnvironmentRecord

OLDEST_DRIVERS = {  # from this CUDA version on; by NVIDIA's release notes, for Linux
    (9, 2): "396.26",
    (10, 0): "410.48",
    (10, 1): "418.39",
    (10, 2): "440.33",
    (11, 0): "450.36.06",
    (11, 1): "450.80.02",
    (12, 0): "525.60.13",
    (13, 0): "580",
}


def checked_record(cell: Cell, facts: Facts, python: Path, variables: Mapping[str, str]) -> EnvironmentRecord:
    """The record with this host's devices. A cell that names a build fails if a GPU cannot run it."""
    devices = list_gpus(variables)
    nvcc = _nvcc(variables) if facts.torch["cuda"] else ""
    if cell.cuda and nvcc and _numbers(nvcc) != _numbers(facts.torch["cuda"])[:2]:
        console.warn(
            f"nvcc is {nvcc} and torch is built with CUDA {facts.torch['cuda']}: extensions may fail"
        )
    problems = "; ".join(dict.fromkeys(_problems(facts, devices))) if cell.torch else ""
    if problems and not cell.cuda:
        console.warn(problems)
    # The tables know nothing of NVIDIA's compatibility libraries or AMD's overrides: torch decides.
    elif problems and (failure := probe(python, variables, "--kernel", "torch").torch.get("kernel_failure")):
        raise CitasksError(
            f"This host cannot run {cell.id}: {problems}.\n  {failure.splitlines()[0]}",
            "Choose another `cuda` for this host, or update its driver.",
        )
    driver = next((device.driver for device in devices), "")
    return replace(facts.record, devices=tuple(device.name for device in devices), driver=driver, nvcc=nvcc)


def _problems(facts: Facts, devices: Sequence[Device]) -> Iterator[str]:
    vendor = "amd" if facts.torch["hip"] else "nvidia" if facts.torch["cuda"] else ""
    built_for = facts.torch.get("architectures", [])
    for device in (device for device in devices if device.vendor == vendor):
        if vendor == "nvidia" and _numbers(device.driver):
            cuda = _numbers(facts.torch["cuda"])
            oldest = next((OLDEST_DRIVERS[each] for each in reversed(OLDEST_DRIVERS) if each <= cuda), "0")
            if _numbers(device.driver) < _numbers(oldest):
                yield f"CUDA {facts.torch['cuda']} needs driver {oldest} or newer, not {device.driver}"
        if built_for and device.architecture and not any(_runs(code, device) for code in built_for):
            yield f"torch has code for {' '.join(built_for)}, and the {device.name} is {device.architecture}"


def _runs(code: str, device: Device) -> bool:
    """Machine code (sm_) runs on later GPUs of its generation; PTX (compute_) on all later ones."""
    found = re.match(r"(sm|compute)_(\d+)(\d)", code)
    if not found:
        return code.partition(":")[0] == device.architecture.partition(":")[0]
    target, actual = (int(found[2]), int(found[3])), _numbers(device.architecture)
    return target <= actual and (found[1] == "compute" or target[0] == actual[0])


def _nvcc(variables: Mapping[str, str]) -> str:
    """The one that torch would compile extensions with."""
    home = variables.get("CUDA_HOME")
    program = shutil.which("nvcc", path=f"{home}/bin" if home else variables.get("PATH"))
    answer = (
        process.run([program, "--version"], env=variables, timeout=60, check=False).stdout if program else ""
    )
    found = re.search(r"release (\d+\.\d+)", answer)
    return found[1] if found else ""


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
