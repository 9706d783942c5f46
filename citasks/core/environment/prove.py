"""Asks an environment's own interpreter what it has, and holds that against what the cell names."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from citasks.core.base import cache, console, gpu_vendors, process, torch_releases
from citasks.core.base.errors import CitasksError
from citasks.core.base.gpu_vendors import list_gpus
from citasks.core.base.gpu_vendors.base import Device, GpuVendor, Tools
from citasks.core.base.results import EnvironmentRecord
from citasks.core.base.torch_releases import TorchKind
from citasks.core.base.version import python_fits, release_numbers
from citasks.core.config.model import Cell
from citasks.core.environment.lock import GitUrl, Lock
from citasks.core.environment.requested import list_axis_lines

PROBE = Path(__file__).parent.parent / "guest/probe.py"
MARK = "citasks-probe:"
MPS = "Apple MPS"  # it counts only if a kernel has run on it, as a hosted Mac may offer it in vain
COMPILED_AGAINST_TORCH = ("torchvision", "torchaudio", "torchtext")


@dataclass(frozen=True)
class ProbeResult:
    """What an interpreter says of itself. guest/probe.py gathers it."""

    python: str
    sites: list[str]
    distributions: Mapping[str, Mapping[str, Any]]
    failures: Mapping[str, str]  # of imports
    torch: Mapping[str, Any]

    @property
    def packages(self) -> dict[str, str]:
        return {name: distribution["version"] for name, distribution in sorted(self.distributions.items())}

    @property
    def build(self) -> str:
        """What torch was compiled for, whatever its version's tag says."""
        if vendor := gpu_vendors.for_torch(self.torch):
            return vendor.build_of(self.torch)
        return "cpu" if self.torch["version"] else ""

    @property
    def record(self) -> EnvironmentRecord:
        commits = {
            name: distribution["commit"]
            for name, distribution in self.distributions.items()
            if distribution["commit"]
        }
        return EnvironmentRecord(self.python, self.torch["version"], self.build, self.packages, commits)


def probe(python: Path, variables: Mapping[str, str], *arguments: str) -> ProbeResult:
    completed = process.run(
        [python, PROBE, *arguments],
        cwd=cache.folder(),
        env=variables,
        timeout=900,
        next_step="Check that this is a working Python, 3.6 or newer, and that its torch suits this host.",
    )
    if MARK not in completed.stdout:
        raise CitasksError(f"{python} did not answer as Python does.", "Name a Python, 3.6 or newer.")
    return ProbeResult(**json.loads(completed.stdout.rpartition(MARK)[2].splitlines()[0]))


def prove(
    cell: Cell,
    python: Path,
    variables: Mapping[str, str],
    expected: Mapping[str, str],
    modules: Sequence[str],
) -> ProbeResult:
    """Probe an environment, and raise unless it is what the cell names.

    `expected` has the versions of the torch family as they were installed. `modules` must import too.
    """
    family = ["torch", *(name for name in COMPILED_AGAINST_TORCH if name in expected)] if cell.torch else []
    facts = probe(python, variables, *family, *cell.settings.imports, *modules)
    _raise_problems(cell, list(_find_problems(cell, facts, expected)))
    return facts


def check_axes(cell: Cell, facts: ProbeResult, lock: Lock, *, has_commits: bool) -> None:
    """Raise unless each of the cell's `packages` is there as its axis and the lock have it.

    A bundle has wheels in place of repositories, and so no commits.
    """
    problems = []
    for line in list_axis_lines(cell):
        name, version = line.name, facts.packages.get(line.name, "")
        locked = next((package for package in lock.packages if package.name == name), None)
        commit = facts.record.commits.get(name, "")
        if not (version and locked):
            problems.append(f"{name} is not installed from an index or a repository")
        elif not SpecifierSet(line.specifier).contains(version, prereleases=True):
            problems.append(f"{name} is {version}, not {line.specifier.strip('=.*')}")
        elif line.url and has_commits:
            if not commit or (locked.url and GitUrl.parse(locked.url).revision != commit):
                problems.append(f"{name} {version} is not from the commit that was resolved")
        elif commit or Version(version) != Version(locked.version):
            problems.append(f"{name} {version} is not the release {locked.version} that was resolved")
    _raise_problems(cell, problems)


def _raise_problems(cell: Cell, problems: Sequence[str]) -> None:
    if problems:
        raise CitasksError(
            "\n  ".join([f"The environment is not what {cell.id} names:", *problems]),
            "Look at `post-install`, PYTHONPATH and extra indexes. "
            "`python3 -m citasks plan` shows what is asked for.",
        )


def check_still_installed(wheel: Path, facts: ProbeResult) -> None:
    """Raise if the wheel is gone. pip replaces it when another package asks for a different version."""
    records = (file for site in facts.sites for file in Path(site).glob("*.dist-info/direct_url.json"))
    if not any(f"/{wheel.name}" in unquote(file.read_text(encoding="utf-8")) for file in records):
        raise CitasksError(
            f"`post-install` replaced or removed {wheel.name}, the wheel under test.",
            "List what it installs under `install`, or give its pip --no-deps.",
        )


def check_host(
    cell: Cell, facts: ProbeResult, python: Path, variables: Mapping[str, str]
) -> EnvironmentRecord:
    """Return the record with this host's devices. A cell that names a build fails if a GPU cannot run it.

    This is asked in every run, as hosts may share one cache.
    """
    devices = list_gpus(variables)
    driver = next((device.driver for device in devices), "")
    names = [device.name for device in devices] + ([MPS] if facts.torch.get("has_mps") else [])
    record = replace(facts.record, devices=tuple(names), driver=driver)
    vendor = gpu_vendors.for_torch(facts.torch)
    if vendor is None:
        return record
    compiler = vendor.compiler_version(Tools(variables))
    problem = vendor.compiler_problem(compiler, facts.torch) if cell.cuda and compiler else ""
    if problem:
        console.warn(problem)
    problems = "; ".join(dict.fromkeys(_device_problems(vendor, facts, devices))) if cell.torch else ""
    if problems and not cell.cuda:
        console.warn(problems)
    elif problems:
        # Our tables know nothing of compatibility libraries or overrides, so a real kernel decides.
        failure = probe(python, variables, "--kernel", "torch").torch.get("kernel_failure")
        if failure:
            raise CitasksError(
                f"This host cannot run {cell.id}: {problems}.\n  {failure.splitlines()[0]}",
                "Choose another `cuda` for this host, or update its driver.",
            )
    return replace(record, nvcc=compiler)


def torch_problems(cell: Cell, facts: ProbeResult) -> Iterator[str]:
    version = facts.torch["version"]
    if not version:
        yield "torch is not installed"
        return
    if cell.torch_kind is TorchKind.NIGHTLY and ".dev" not in version:
        yield f"torch is {version}, which is no nightly"
    if cell.torch_kind is TorchKind.RELEASE:
        wanted = release_numbers(cell.torch)
        if release_numbers(version)[: len(wanted)] != wanted:
            yield f"torch is {version}, not {cell.torch}"
    # An image's own ROCm build may tell only two digits of its version, and a cell may name only two.
    pairs = zip(facts.build.split("."), cell.build.split("."), strict=False)
    if cell.build and any(found != wanted for found, wanted in pairs):
        yield f"torch {version} is a {facts.build} build, not {cell.build}"


def _find_problems(cell: Cell, facts: ProbeResult, expected: Mapping[str, str]) -> Iterator[str]:
    packages = facts.packages
    if not python_fits(facts.python, cell.python):
        yield f"Python is {facts.python}, not {cell.python}"
    for module, failure in facts.failures.items():
        yield f"import {module} fails: {failure}"
    for dropped in map(canonicalize_name, cell.settings.drop):
        if dropped in packages:
            yield (
                f"{dropped} {packages[dropped]} is installed, although it is dropped; "
                "if an image brings it, use --no-venv"
            )
    if not cell.torch or "torch" in facts.failures:
        return
    yield from torch_problems(cell, facts)
    for name, version in expected.items():
        if _without_local_tag(packages.get(name, "")) != _without_local_tag(version):
            yield f"{name} is {packages.get(name, 'gone')}, after {version} was installed"
    if "torch" in expected and release_numbers(facts.torch["version"]) != release_numbers(expected["torch"]):
        yield "import torch gives {version} from {file}, not ".format(**facts.torch) + expected["torch"]
    if failure := facts.torch["numpy_failure"]:
        yield f"torch cannot hand a tensor to numpy {packages.get('numpy', '')}: {failure}"
    yield from _companion_problems(facts)


def _device_problems(vendor: GpuVendor, facts: ProbeResult, devices: Sequence[Device]) -> Iterator[str]:
    built_for = facts.torch.get("architectures", [])
    for device in (device for device in devices if gpu_vendors.VENDORS[device.vendor] is vendor):
        if problem := vendor.driver_problem(device, facts.torch):
            yield problem
        if built_for and device.architecture and not any(vendor.runs(code, device) for code in built_for):
            yield f"torch has code for {' '.join(built_for)}, and the {device.name} is {device.architecture}"


def _companion_problems(facts: ProbeResult) -> Iterator[str]:
    version = _without_local_tag(facts.torch["version"])
    known = next(
        (release.companions for release in torch_releases.releases() if release.version == version), {}
    )
    any_build = "|".join(vendor.build_form for vendor in gpu_vendors.VENDORS.values())
    for name in COMPILED_AGAINST_TORCH:
        if name not in facts.packages:
            continue
        found = facts.packages[name]
        if name in known and release_numbers(found)[:2] != release_numbers(known[name])[:2]:
            yield f"{name} is {found}, and torch {version} goes with {known[name]}"
        tag = re.search(rf"\+({any_build})", found)
        if tag and tag[1] != facts.build:
            yield f"{name} is {found}, and torch is a {facts.build} build"


def _without_local_tag(version: str) -> str:
    """Remove a local tag, such as +cu113."""
    return version.partition("+")[0]
