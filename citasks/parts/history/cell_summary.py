"""Tells the summary of a cell's run what the history knows of it."""

from functools import partial

from citasks.core.reports.findings import CellSummary
from citasks.parts.history.comparison import HistoryComparison, history_sections
from citasks.parts.history.history import History
from citasks.parts.history.new_skips import find_new_skips, new_skips_section


def add_history(summary: CellSummary) -> None:
    result = summary.result
    comparison = HistoryComparison(History(summary.project.root))
    changes = [("", change) for change in comparison.changes(result)]
    summary.sections += history_sections(changes, comparison.flakes_shown_by(result))
    new_skips = find_new_skips(comparison.history, [result])
    summary.sections.append(new_skips_section(("", skips) for skips in new_skips))
    summary.commentators.append(partial(comparison.note, result))
