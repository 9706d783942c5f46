"""Joins the notes on known failures, and their section of the page, to a merge."""

from pathlib import Path

from citasks.core.reports.listener import MergeListener, Summary, View
from citasks.core.reports.overview import Overview
from citasks.parts.known_failures.keys import NAME


class KnownFailureNotes(MergeListener):
    def describe(self, overview: Overview, summary: Summary) -> None:
        overview.views.append(View(Path(__file__).with_name("page.js")))
        cells = overview.cells.values()
        if any(NAME in suite.extra for cell in cells for suite in cell.suites):
            from citasks.parts.known_failures.notes import known_failure_notes

            overview.notes += known_failure_notes(cells)
