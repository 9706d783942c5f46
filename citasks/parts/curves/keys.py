"""The keys of a suite's `curve`, and the names under which the part stores things."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from citasks.core.config.keys import Keys
from citasks.core.config.model import Cell
from citasks.core.config.schema import Count

NAME = "curves"  # in a suite's record
PLOTS = "curves.json"  # in a suite's folder


@dataclass(frozen=True)
class Curve:
    actual: str
    """The file that this run writes."""
    baseline: str
    """The file to compare it with."""
    tolerance: float = 0.0
    """How far a point may deviate."""
    relative: bool = False
    """The tolerance is a ratio of the baseline."""
    better: Literal["lower", "higher"] | None = None
    """Points on this side always pass."""
    tail: Count | None = None
    """Compare only this many last points."""
    series: tuple[str, ...] = ()
    """Columns to compare. Default: all but steps, times and speeds."""
    step: str = ""
    """The column that matches points. Default: a usual name, such as `step` or `epoch`."""
    min_speed: float | None = None
    """The least throughput, relative to the baseline's: `0.95`."""
    speed: str = ""
    """The throughput's key or column. Default: a usual name, such as `samples_per_second`."""
    history: str = ""
    """A file for final values, relative to the project."""


@dataclass(frozen=True)
class CurveKeys(Keys):
    curve: Curve | None = None
    """A loss curve to compare with a baseline."""

    def describe(self, cell: Cell) -> Iterator[str]:
        if self.curve:
            yield "then its curve"
