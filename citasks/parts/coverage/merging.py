"""Joins the coverage figure to a merge."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from citasks.core.base.results import CellResult
from citasks.core.config.model import Project
from citasks.core.reports.junit import JUnitSuite
from citasks.core.reports.listener import MergeListener, Summary, View
from citasks.core.reports.merge import ORIGIN, Merge, MergedSuite
from citasks.core.reports.overview import Overview
from citasks.parts.coverage.keys import COVERAGE, HTML, CoverageKeys, has_measurement

if TYPE_CHECKING:
    from citasks.parts.coverage.figure import Figure


class CoverageGate(MergeListener):
    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        self.figure: Figure | None = None

    def check(self) -> Iterator[MergedSuite]:
        merge = self._merge
        if merge.project and not merge.is_of_narrowed_runs and _involves_coverage(merge.project, merge):
            from citasks.parts.coverage.figure import combine

            self.figure = combine(merge.project, merge.job_reports, merge.expected, merge.pending)
        if self.figure and self.figure.problems:
            cases = [replace(case) for case in self.figure.problems]
            suite = JUnitSuite(COVERAGE, cases, properties=[(ORIGIN, COVERAGE)])
            yield MergedSuite(suite, COVERAGE, COVERAGE)

    def describe(self, overview: Overview, summary: Summary) -> None:
        figure = self.figure
        summary["coverage"] = figure.to_json() if figure else None
        if figure:
            data = {"coverage": {**figure.to_json(), "text": str(figure), "advice": figure.advice}}
            overview.views.append(View(Path(__file__).with_name("page.js"), data))

    def announce(self, results: Sequence[CellResult] | None) -> bool:
        if self.figure is None:
            return True
        from citasks.parts.coverage.announce import announce

        return announce(self.figure, results, self._merge.reports)


def _involves_coverage(project: Project, merge: Merge) -> bool:
    """Say whether a suite is to measure or has measured, or an earlier figure's files are left to remove."""
    is_configured = any(CoverageKeys.of(suite).coverage for cell in project.cells for suite in cell.suites)
    is_measured = any(
        has_measurement(suite) for report in merge.job_reports for suite in report.suites.values()
    )
    return is_configured or is_measured or (project.reports / HTML).exists()
