"""The keys of `[tool.citasks.hardware]`, a cell's `reset`, and a suite's `devices` and `gpu-memory`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from citasks.core.config.keys import Keys
from citasks.core.config.model import Cell
from citasks.core.config.schema import A_MINUTE, GpuMemory, Seconds


@dataclass(frozen=True)
class Hardware:
    ipu_reset_flags: tuple[str, ...] = ()
    """More flags for `gc-reset`. SDK 1.0 needs `["-p"]`."""
    ipu_reset_sudo: bool = False
    """Run `gc-reset` through `sudo -n`."""
    end_holders: bool = False
    """End your own processes on a GPU before its reset."""
    gpu_reset: bool = True
    """`false` only checks that the GPUs are free."""
    grace: float = 10
    """Seconds between SIGTERM and SIGKILL."""
    timeout: Seconds = A_MINUTE
    """Seconds for each command of a listing or reset."""


@dataclass(frozen=True)
class HardwareKeys(Keys):
    hardware: Hardware = field(default_factory=Hardware)
    """How devices are listed and reset."""


@dataclass(frozen=True)
class ResetKeys(Keys):
    reset: Literal["ipus", "gpus"] | None = None
    """Reset these devices before the suites."""

    def describe(self, cell: Cell) -> Iterator[str]:
        yield f"reset: {self.reset}"


@dataclass(frozen=True)
class LeaseKeys(Keys):
    devices: int = 0  # once it is loaded, at least one for each rank
    """GPUs to lease for each worker, or for the suite."""
    gpu_memory: GpuMemory | None = None
    """GiB for each test, or `"auto"`, so that workers share GPUs."""

    def describe(self, cell: Cell) -> Iterator[str]:
        if self.devices:
            yield f"{self.devices} GPU(s) each"
        if self.gpu_memory:
            yield f"shared by gpu-memory = {self.gpu_memory}"
