"""The keys of `[tool.citasks.slurm]`."""

from dataclasses import dataclass, field

from citasks.core.config.keys import Keys
from citasks.core.config.schema import Count, Invalid, check_form
from citasks.core.config.variables import WithVariables


@dataclass(frozen=True)
class Slurm(WithVariables):
    EXPANDED = ("partition", "gpu-type", "time", "python", "options")

    partition: str | None = None
    """The partition that runs the jobs."""
    gpus: int = 0
    """GPUs for each job."""
    gpu_type: str | None = None
    """The GPUs' type: `"a100"`."""
    time: str | None = None
    """Each job's time limit: `"1:30:00"`."""
    at_once: Count | None = None
    """The most jobs at a time."""
    python: str | None = None
    """The nodes' Python for citasks. Default: the submitting one."""
    venv: bool = True
    """`false` installs one cell into the `python` on PATH."""
    options: tuple[str, ...] = ()
    """More options for `sbatch`."""

    def __post_init__(self) -> None:
        check_form(
            "time", self.time, r"(\d+-)?\d+(:\d+){0,2}", 'Write minutes ("90"), "1:30:00" or "2-00:00".'
        )
        if self.gpu_type and not self.gpus:
            raise Invalid("gpu-type", "no GPU is asked for.", "Add `gpus = 1`.")


@dataclass(frozen=True)
class SlurmKeys(Keys):
    slurm: Slurm = field(default_factory=Slurm)
    """The jobs of `submit-slurm`."""
