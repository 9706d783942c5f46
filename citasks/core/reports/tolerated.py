"""Tells of what does not fail a run: advisory cells, and suites that were excused."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from citasks.core.base.results import Case, CaseKind, CellResult, Outcome
from citasks.core.reports.causes import headline

MOST_NAMED = 5  # cells in one message


def as_advisory(case: Case) -> Case:
    if not case.outcome.is_bad:
        return case
    return replace(
        case,
        outcome=Outcome.SKIPPED,
        kind=CaseKind.ADVISORY,
        message=f"advisory: {case.message or headline(case)}",
        further=(),
    )


def cell_notes(cell: CellResult) -> list[str]:
    is_spared = cell.advisory and not cell.ok
    advisory = ["This cell is advisory, so its failures do not fail the run."] if is_spared else []
    return [*advisory, *(f"{suite.name}: {suite.excuse}" for suite in cell.suites if suite.excuse)]


def excuse_notes(cells: Iterable[CellResult]) -> list[str]:
    places: dict[tuple[str, str], dict[str, None]] = {}
    for cell in cells:
        for suite in (suite for suite in cell.suites if suite.excuse):
            places.setdefault((suite.name, suite.excuse), {})[cell.name] = None
    return [f"In {listed(list(where))}, {name} was {why}." for (name, why), where in places.items()]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
