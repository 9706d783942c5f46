"""Joins the coverage figure to a merge."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from citasks.core.base.results import CellResult
from citasks.core.reports.junit import JUnitSuite
from citasks.core.reports.listener import MergeListener, Summary, View
from citasks.core.reports.merge import ORIGIN, Merge, MergedSuite
from citasks.core.reports.overview import Overview
from citasks.parts.coverage.announce import announce
from citasks.parts.coverage.figure import Figure, combine
from citasks.parts.coverage.keys import COVERAGE


class CoverageGate(MergeListener):
    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        self.figure: Figure | None = None

    def check(self) -> Iterator[MergedSuite]:
        merge = self._merge
        if merge.project and not merge.is_of_narrowed_runs:
            self.figure = combine(merge.project, merge.job_reports, merge.expected, merge.pending)
        if self.figure and self.figure.problems:
            cases = [replace(case) for case in self.figure.problems]
            yield MergedSuite(
                JUnitSuite(COVERAGE, cases, properties=[(ORIGIN, COVERAGE)]), COVERAGE, COVERAGE
            )

    def describe(self, overview: Overview, summary: Summary) -> None:
        figure = self.figure
        summary["coverage"] = figure.to_json() if figure else None
        if figure:
            overview.views.append(
                View(
                    Path(__file__).with_name("page.js"),
                    {"coverage": {**figure.to_json(), "text": str(figure)}},
                )
            )

    def announce(self, results: Sequence[CellResult] | None) -> bool:
        return self.figure is None or announce(self.figure, results, self._merge.reports)
