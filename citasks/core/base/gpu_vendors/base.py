"""What every vendor's module builds on: a device, its holders, a way to run tools, and `GpuVendor`."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from citasks.core.base import host, process
from citasks.core.base.errors import CitasksError

Variables = Mapping[str, str]


@dataclass(frozen=True)
class Device:
    vendor: str
    index: int  # as the vendor's tool counts
    id: str  # as a visibility variable names it: the UUID, where there is one
    name: str
    driver: str = ""
    architecture: str = ""
    memory_mib: int | None = None
    used_mib: int | None = None

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})"


@dataclass(frozen=True)
class Holder:
    """A process on a device. Its pid is the driver's, which in a container may not be ours."""

    pid: int
    name: str
    user: str = ""

    def __str__(self) -> str:
        return f"{self.name or 'a process'} (pid {self.pid}{self.user and ', user ' + self.user})"


@dataclass(frozen=True)
class Tools:
    """Runs vendors' tools from the PATH in `variables`, each within `timeout` seconds."""

    variables: Variables
    timeout: float = 60

    def find(self, program: str) -> str | None:
        return shutil.which(program, path=self.variables.get("PATH", ""))

    def run(self, *arguments: str, check: bool = True, next_step: str = "") -> process.Completed:
        return process.run(
            arguments, timeout=self.timeout, env=self.variables, check=check, next_step=next_step
        )

    def as_root(self, program: str, *arguments: str) -> list[str]:
        """Spell a command that runs as root.

        sudo has a PATH of its own, so it is given the program's whole path.
        """
        if host.user_id() == 0:
            return [program, *arguments]
        return ["sudo", "-n", self.find(program) or program, *arguments]


class GpuVendor(ABC):
    """A vendor's facts. `torch` stands for what the probe found: `version`, `architectures`, and the
    names in `torch.version`."""

    tools: tuple[str, ...]  # the programs that list its GPUs
    visibility: tuple[str, ...]  # the variables that choose which GPUs a program sees
    device_files: str  # a pattern for what a process has open while it uses a GPU
    cuda_form: str  # a pattern for a cell's `cuda`
    cuda_example: str  # for an error message
    build_form: str  # a pattern for PyTorch's name of a build
    runtime_packages = ""  # a pattern for packages that must come from torch's own index
    # Variables under which importing torch leaves the GPU fit to fork.
    fork_variables: Variables = MappingProxyType({})

    def build(self, cuda: str) -> str:
        """Turn a cell's `cuda` into PyTorch's name for that build."""
        return cuda

    def cuda(self, build: str) -> str:
        """Turn PyTorch's name for a build into a cell's `cuda`."""
        return build

    def label(self, cuda: str) -> str:
        """Spell a cell's `cuda` as it stands in the cell's name."""
        return cuda

    def placeholders(self, cuda: str) -> dict[str, str]:
        """Return this vendor's own placeholders, for a cell of any vendor."""
        return {}

    @abstractmethod
    def build_of(self, torch: Mapping[str, Any]) -> str:
        """Name the build that an installed torch is, or nothing if it is not for this vendor."""

    def compiler_version(self, tools: Tools) -> str:
        """Return the version of the compiler that torch would build extensions with, if that is known."""
        return ""

    def compiler_problem(self, version: str, torch: Mapping[str, Any]) -> str:
        """Say why that compiler may not suit this torch."""
        return ""

    def driver_problem(self, device: Device, torch: Mapping[str, Any]) -> str:
        """Say why the device's driver is too old for this torch."""
        return ""

    def runs(self, code: str, device: Device) -> bool:
        """Say whether the device runs code that was compiled for the architecture `code`."""
        return code.partition(":")[0] == device.architecture.partition(":")[0]

    @abstractmethod
    def list_all(self, tools: Tools) -> list[Device]:
        """List every device of the host, or none where the vendor's tool is absent."""

    @abstractmethod
    def visible(self, devices: Sequence[Device], tools: Tools) -> list[Device]:
        """Pick those of `devices` that a program would see, in its order."""

    @abstractmethod
    def exposing(self, devices: Sequence[Device]) -> dict[str, str | None]:
        """Return the variables under which a program sees just `devices`. None means unset."""

    @abstractmethod
    def holders(self, device: Device, tools: Tools) -> list[Holder]:
        """List the processes on the device."""

    def why_not_resettable(self, device: Device) -> str:
        """Say why the device must never be reset from here, if there is a reason."""
        return ""

    @abstractmethod
    def reset_commands(
        self, devices: Sequence[Device], tools: Tools
    ) -> list[tuple[Sequence[Device], list[str]]]:
        """Return each command that resets some of `devices`, together with those devices."""

    def was_reset(self, completed: process.Completed) -> bool:
        return completed.ok

    @abstractmethod
    def container_options(self, gpus: Sequence[str], *, is_podman: bool, rootless: bool) -> list[str]:
        """Return the engine's options that give a container these GPUs, or "all"."""


def garbled(completed: process.Completed, next_step: str) -> CitasksError:
    said = repr(completed.output[:300]) if completed.output else "nothing"
    return CitasksError(f"`{process.show(completed.arguments)}` printed {said}.", next_step)


def _is_named_by(device: Device, entry: str) -> bool:
    """A Jetson's UUID is listed without the prefix that CUDA gives it."""
    spellings = (device.id.lower(), f"gpu-{device.id.lower()}") if "-" in device.id else ()
    return "-" in entry and any(spelling.startswith(entry.lower()) for spelling in spellings)


def pick(devices: Sequence[Device], entries: Iterable[str], *, repeat_empties: bool = True) -> list[Device]:
    """Pick the devices that a visibility list names, by position or by the start of a UUID.

    As in the drivers, the list ends at its first invalid entry. A repeat empties CUDA's, and ends ROCR's.
    """
    picked: list[Device] = []
    for entry in map(str.strip, entries):
        if entry.isdecimal():
            found = list(devices[int(entry) : int(entry) + 1])
        else:
            found = [device for device in devices if _is_named_by(device, entry)]
        if len(found) != 1:
            break
        if found[0] in picked:
            return [] if repeat_empties else picked
        picked.append(found[0])
    return picked
