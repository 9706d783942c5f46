"""A suite's `coverage`, and the names under which the part stores things."""

from collections.abc import Iterator
from dataclasses import dataclass

from citasks.core.base.results import SuiteResult
from citasks.core.config.keys import Keys
from citasks.core.config.model import Cell

COVERAGE = "coverage"  # in a suite's record, and of the suite and the case that say what is wrong
XML, HTML = "coverage.xml", "coverage-html"


@dataclass(frozen=True)
class CoverageKeys(Keys):
    coverage: bool = False
    """Measure coverage."""

    def describe(self, cell: Cell) -> Iterator[str]:
        if self.coverage:
            yield "with coverage"


def has_measurement(suite: SuiteResult) -> bool:
    return COVERAGE in suite.extra
