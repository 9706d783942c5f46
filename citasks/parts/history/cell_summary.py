"""Tells the summary of a cell's run what the history knows of it."""

from functools import partial

from citasks.core.reports.findings import CellSummary
from citasks.parts.history.comparison import HistoryComparison, history_sections
from citasks.parts.history.history import History


def add_history(summary: CellSummary) -> None:
    result = summary.result
    comparison = HistoryComparison(History(summary.project.root))
    changes = [("", change) for change in comparison.changes(result)]
    summary.sections += history_sections(changes, comparison.flakes_shown_by(result))
    summary.commentators.append(partial(comparison.note, result))
