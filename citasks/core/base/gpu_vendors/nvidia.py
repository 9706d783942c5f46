"""NVIDIA GPUs: CUDA builds of torch, drivers, nvidia-smi and containers."""

import dataclasses
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any

from citasks.core.base import process
from citasks.core.base.errors import CitasksError
from citasks.core.base.gpu_vendors.base import Device, GpuVendor, Holder, Tools, garbled, pick
from citasks.core.base.version import release_numbers

TOOL = "nvidia-smi"
CSV = "--format=csv,noheader,nounits"
FIELDS = ("index", "uuid", "name", "driver_version", "memory.total", "memory.used", "compute_cap")
BAD_ARGUMENT, NOT_FOUND = 2, 6
AMPERE = 8
JETSON_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}")  # that of any other GPU starts with "GPU-"
CHECK_DRIVER = "Run nvidia-smi by hand, and check that the driver is loaded and matches its libraries."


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


class Nvidia(GpuVendor):
    tools = (TOOL,)
    visibility = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    device_files = r"/dev/nvidia[^/]*"
    cuda_form = r"\d+\.\d"
    cuda_example = 'a CUDA version such as "11.3"'
    build_form = r"cu\d+"
    # With this, torch.cuda.is_available() asks NVML and does not start the driver.
    fork_variables = MappingProxyType({"PYTORCH_NVML_BASED_CUDA_CHECK": "1"})

    def build(self, cuda: str) -> str:
        return "cu" + "".join(cuda.split(".")[:2])

    def cuda(self, build: str) -> str:
        return f"{build[2:-1]}.{build[-1]}"

    def label(self, cuda: str) -> str:
        return f"cuda{cuda}"

    def build_of(self, torch: Mapping[str, Any]) -> str:
        return self.build(torch["cuda"]) if torch.get("cuda") else ""

    def compiler_version(self, tools: Tools) -> str:
        home = tools.variables.get("CUDA_HOME")
        nvcc = shutil.which("nvcc", path=f"{home}/bin") if home else tools.find("nvcc")
        answer = tools.run(nvcc, "--version", check=False).stdout if nvcc else ""
        found = re.search(r"release (\d+\.\d+)", answer)
        return found[1] if found else ""

    def compiler_problem(self, version: str, torch: Mapping[str, Any]) -> str:
        if release_numbers(version) == release_numbers(torch["cuda"])[:2]:
            return ""
        return f"nvcc is {version} and torch is built with CUDA {torch['cuda']}: extensions may fail"

    def driver_problem(self, device: Device, torch: Mapping[str, Any]) -> str:
        cuda, driver = release_numbers(torch["cuda"]), release_numbers(device.driver)
        oldest = next((OLDEST_DRIVERS[since] for since in reversed(OLDEST_DRIVERS) if since <= cuda), "0")
        if not driver or driver >= release_numbers(oldest):
            return ""
        return f"CUDA {torch['cuda']} needs driver {oldest} or newer, not {device.driver}"

    def runs(self, code: str, device: Device) -> bool:
        """Compare generations.

        Machine code (sm_) runs on later GPUs of its own, and PTX (compute_) on all later ones.
        """
        found = re.match(r"(sm|compute)_(\d+)(\d)", code)
        if not found:
            return super().runs(code, device)
        target, actual = (int(found[2]), int(found[3])), release_numbers(device.architecture)
        return target <= actual and (found[1] == "compute" or target[0] == actual[0])

    def list_all(self, tools: Tools) -> list[Device]:
        if not tools.find(TOOL):
            return []
        for fields in (FIELDS, FIELDS[:-1]):  # older drivers do not know compute_cap
            completed = tools.run(TOOL, f"--query-gpu={','.join(fields)}", CSV, check=False)
            if completed.returncode != BAD_ARGUMENT:
                break
        if completed.returncode == NOT_FOUND:
            return []
        if not completed.ok:
            raise process.CommandFailed(completed, CHECK_DRIVER)
        rows = [[cell.strip() for cell in line.split(",")] for line in completed.stdout.splitlines()]
        devices = [_device(*row) for row in rows if len(row) == len(fields) and _is_device(*row[:2])]
        if not devices:
            raise garbled(completed, CHECK_DRIVER)
        return devices

    def visible(self, devices: Sequence[Device], tools: Tools) -> list[Device]:
        chosen = tools.variables.get("CUDA_VISIBLE_DEVICES")
        if chosen is None:
            return list(devices)
        entries = [entry.strip() for entry in chosen.split(",")]
        if entries[0].startswith("MIG-"):
            return _mig_instances(devices, entries, tools)
        picked = pick(devices, entries)
        if (
            any(entry.isdecimal() for entry in entries)
            and 0 < len(picked) < len(devices)
            and len({device.name for device in devices}) > 1
            and tools.variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        ):
            raise CitasksError(
                f"CUDA_VISIBLE_DEVICES={chosen} is ambiguous: this host has GPUs of several models, "
                "which CUDA and nvidia-smi may number differently.",
                "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list UUIDs from `nvidia-smi -L`.",
            )
        return picked

    def exposing(self, devices: Sequence[Device]) -> dict[str, str | None]:
        """Name them by index, as some launchers take nothing else, and have CUDA count as nvidia-smi does."""
        chosen = (device.id if device.id.startswith("MIG-") else str(device.index) for device in devices)
        return {"CUDA_VISIBLE_DEVICES": ",".join(chosen), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def holders(self, device: Device, tools: Tools) -> list[Holder]:
        if "(nvgpu)" in device.name:
            raise CitasksError("this Jetson's driver does not list its processes")
        completed = tools.run(
            TOOL,
            "--query-compute-apps=pid,process_name",
            CSV,
            "-i",
            str(device.index),
            next_step=CHECK_DRIVER,
        )
        rows = [line.partition(",") for line in completed.stdout.splitlines() if "," in line]
        # A pid that we may not see is "[N/A]", and its process holds the device all the same.
        return [Holder(_number(pid.strip()) or 0, name.strip()) for pid, _, name in rows]

    def reset_commands(
        self, devices: Sequence[Device], tools: Tools
    ) -> list[tuple[Sequence[Device], list[str]]]:
        # Before Ampere, GPUs that NVLink joins can only be reset together.
        old = [device for device in devices if (_number(device.architecture.partition(".")[0]) or 0) < AMPERE]
        batches = [old, *([device] for device in devices if device not in old)]
        return [
            (batch, tools.as_root(TOOL, "--gpu-reset", "-i", ",".join(device.id for device in batch)))
            for batch in batches
            if batch
        ]

    def why_not_resettable(self, device: Device) -> str:
        if _is_jetson(device.id):
            return "a Jetson's GPU is a part of its processor, and is reset only by a reboot"
        is_mig = device.id.startswith("MIG-")
        return "a MIG instance shares its GPU with others that are not visible here" if is_mig else ""

    def container_options(self, gpus: Sequence[str], *, is_podman: bool, rootless: bool) -> list[str]:
        if is_podman:  # before 5.0 it accepts --gpus and ignores it
            return [*(f"--device=nvidia.com/gpu={gpu}" for gpu in gpus), "--security-opt=label=disable"]
        # docker reads the value as a line of CSV, so the quotes are part of it.
        options = ["--gpus=all" if "all" in gpus else f'--gpus="device={",".join(gpus)}"']
        with suppress(CitasksError):  # the engine says what is wrong with the driver
            if any(_is_jetson(device.id) for device in self.list_all(Tools(os.environ))):
                options.append("--runtime=nvidia")  # there, NVIDIA's toolkit refuses --gpus alone
        return options


VENDOR = Nvidia()


def _is_device(index: str, uuid: str) -> bool:
    return index.isdecimal() and (uuid.startswith("GPU-") or _is_jetson(uuid))


def _is_jetson(uuid: str) -> bool:
    return bool(JETSON_UUID.fullmatch(uuid))


def _device(index: str, uuid: str, name: str, driver: str, total: str, used: str, cap: str = "") -> Device:
    architecture = cap if cap[:1].isdigit() else ""
    return Device("nvidia", int(index), uuid, name, driver, architecture, _number(total), _number(used))


def _number(cell: str) -> int | None:
    """Read a number from nvidia-smi, which may print `[N/A]` or `[Not Supported]` in any column."""
    return int(cell) if cell.isdecimal() else None


def _mig_instances(devices: Sequence[Device], entries: Sequence[str], tools: Tools) -> list[Device]:
    """List the instances that the caller named, each described by the GPU under which `-L` lists it."""
    sections = ("\n" + tools.run(TOOL, "-L", next_step=CHECK_DRIVER).stdout).split("\nGPU ")
    return [
        dataclasses.replace(gpu, id=entry, name=f"{gpu.name} MIG", memory_mib=None, used_mib=None)
        for entry in dict.fromkeys(entries)
        for gpu in devices
        if entry.startswith("MIG-") and any(gpu.id in text and entry in text for text in sections)
    ]
