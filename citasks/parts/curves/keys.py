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
    baseline: str
    tolerance: float = 0.0
    relative: bool = False
    better: Literal["lower", "higher"] | None = None  # makes the tolerance one-sided
    tail: Count | None = None
    series: tuple[str, ...] = ()  # left out: all that the baseline has
    step: str = ""  # the column that points are matched by, where its name is not a usual one
    min_speed: float | None = None
    speed: str = ""  # the throughput's column or key, where its name is not a usual one
    history: str = ""  # left out: the project's history


@dataclass(frozen=True)
class CurveKeys(Keys):
    curve: Curve | None = None

    def describe(self, cell: Cell) -> Iterator[str]:
        if self.curve:
            yield "then its curve"
