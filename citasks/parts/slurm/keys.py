"""The keys of `[tool.citasks.slurm]`."""

from dataclasses import dataclass, field

from citasks.core.config.keys import Keys
from citasks.core.config.schema import Count, Invalid, check_form
from citasks.core.config.variables import WithVariables


@dataclass(frozen=True)
class Slurm(WithVariables):
    EXPANDED = ("partition", "gpu-type", "time", "python", "options")

    partition: str | None = None
    gpus: int = 0  # for each job
    gpu_type: str | None = None
    time: str | None = None
    at_once: Count | None = None
    python: str | None = None  # left out: the one that submits
    venv: bool = True
    options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_form(
            "time", self.time, r"(\d+-)?\d+(:\d+){0,2}", 'Write minutes ("90"), "1:30:00" or "2-00:00".'
        )
        if self.gpu_type and not self.gpus:
            raise Invalid("gpu-type", "no GPU is asked for.", "Add `gpus = 1`.")


@dataclass(frozen=True)
class SlurmKeys(Keys):
    slurm: Slurm = field(default_factory=Slurm)
