"""The keys that say when a profile runs and on which machines, and what a fork may leave out."""

import re
from dataclasses import dataclass
from typing import Literal

from citasks.core.config.axes import Axes
from citasks.core.config.keys import Keys
from citasks.core.config.profiles import selects
from citasks.core.config.schema import Invalid, Machines

AUTO = "auto"  # in place of a profile's name: the one for whatever started the pipeline


@dataclass(frozen=True)
class TriggerKeys(Keys):
    on: tuple[Literal["pull-request", "push"], ...] | None = None  # left out: both, unless it has a schedule
    schedule: str = ""
    runs_on: Machines = Machines(())  # noqa: RUF009
    self_hosted_forks: Literal["fail", "skip", "run"] = "fail"

    def __post_init__(self) -> None:
        if self.schedule and not re.fullmatch(r"[\d*,/-]+( [\d*,/-]+){4}", self.schedule, re.ASCII):
            problem = f"{self.schedule!r} is no cron line."
            raise Invalid("schedule", problem, 'Write it in numbers: "17 3 * * 1".')
        for label in (label for _, labels in self.runs_on for label in labels):
            if not re.fullmatch(r"\w[\w .=/-]*", label, re.ASCII):
                raise Invalid("runs-on", f"{label!r} is no label.", "Use letters, digits, spaces and _.=/-.")

    @property
    def events(self) -> tuple[str, ...]:
        if self.schedule:
            return (*(self.on or ()), "schedule")
        return ("pull-request", "push") if self.on is None else self.on

    def labels(self, cell: Axes) -> tuple[str, ...]:
        """Name the machines that `runs-on` gives the cell. Without labels, it takes the default."""
        return next((labels for selector, labels in self.runs_on if selects(selector, cell)), ())


@dataclass(frozen=True)
class ForkKeys(Keys):
    optional_on_forks: bool = False
