"""Excuses the suites that no change affects, unless a suite, a gate or an earlier failure needs them."""

from collections.abc import Iterator
from contextlib import suppress

from citasks.core.base.errors import CitasksError
from citasks.core.cell_run import Absence, CellRun
from citasks.core.config.model import Cell, Project
from citasks.core.reports import store
from citasks.core.selection import Selection
from citasks.parts.changed.changes import unaffected
from citasks.parts.changed.keys import patterns_of


def find_excuses(run: CellRun, ref: str) -> dict[str, Absence]:
    project, cell, selection = run.project, run.cell, run.selection
    must_run = set(_failed_last(project, cell, selection))
    must_run.update(suite.name for suite in cell.suites if suite.footprint.is_gated)
    reasons = unaffected(project, cell, cell.suites, ref)
    affected: set[str] = set()
    for suite in cell.suites:  # each may read what those that it needs have made
        if (patterns_of(suite) and suite.name not in reasons) or affected.intersection(suite.needs):
            affected.add(suite.name)
            reasons.pop(suite.name, None)
    for suite in reversed(cell.suites):  # all of them, so that every shard decides alike
        if suite.name in must_run or suite.name not in reasons:
            is_asked_for = not selection.names or suite.name in selection.names
            for name in (suite.name, *(suite.needs if is_asked_for else ())):
                reasons.pop(name, None)
    return {suite.name: Absence(reasons[suite.name]) for suite in run.suites if suite.name in reasons}


def _failed_last(project: Project, cell: Cell, selection: Selection) -> Iterator[str]:
    """Yield the suites whose failures lie in the reports here, as an excuse would wipe those out."""
    folder = store.cell_folder(project.reports, cell.name, selection.shard)
    with suppress(CitasksError):
        last = store.load_cell(folder)
        for suite in cell.suites:
            totals = store.load_totals(folder / suite.name, last)
            if totals and not totals.ok:
                yield suite.name
