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
    ipu_reset_sudo: bool = False
    end_holders: bool = False
    gpu_reset: bool = True  # false: only see to it that the GPUs are free
    grace: float = 10  # seconds between SIGTERM and SIGKILL
    timeout: Seconds = A_MINUTE


@dataclass(frozen=True)
class HardwareKeys(Keys):
    hardware: Hardware = field(default_factory=Hardware)


@dataclass(frozen=True)
class ResetKeys(Keys):
    reset: Literal["ipus", "gpus"] | None = None

    def describe(self, cell: Cell) -> Iterator[str]:
        yield f"reset: {self.reset}"


@dataclass(frozen=True)
class LeaseKeys(Keys):
    devices: int = 0  # for each worker; once it is loaded, at least one for each rank
    gpu_memory: GpuMemory | None = None

    def describe(self, cell: Cell) -> Iterator[str]:
        if self.devices:
            yield f"{self.devices} GPU(s) each"
        if self.gpu_memory:
            yield f"shared by gpu-memory = {self.gpu_memory}"
