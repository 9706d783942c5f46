"""Decides which of a cell's suites this run leaves out, and whether each of them is excused."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from citasks import masking, triggers
from citasks.config.model import Cell, Project
from citasks.config.suites import Suite
from citasks.errors import CitasksError
from citasks.pipeline.selection import Selection
from citasks.reports import store


@dataclass(frozen=True)
class Absence:
    reason: str
    next_step: str = ""  # one that has it fails the run

    @property
    def is_excused(self) -> bool:
        return not self.next_step


def find(project: Project, cell: Cell, suites: Sequence[Suite], selection: Selection) -> dict[str, Absence]:
    """Name the suites that will not run. Call this before the run replaces the cell's last report."""
    absent = _unaffected(project, cell, suites, selection) if selection.changed_since else {}
    for suite in (suite for suite in suites if suite.name not in absent):
        if absence := _off_its_machine(cell, selection) or _lacks_secret(cell, suite):
            absent[suite.name] = absence
        elif needed := next((name for name in suite.needs if name in absent), ""):
            absent[suite.name] = Absence(f"not run: it needs the suite {needed}, which did not run")
    return absent


def _unaffected(
    project: Project, cell: Cell, suites: Sequence[Suite], selection: Selection
) -> dict[str, Absence]:
    from citasks.pipeline.changes import unaffected

    must_run = set(_failed_last(project, cell, selection))
    must_run.update(suite.name for suite in cell.suites if suite.coverage)  # only the whole is gated
    reasons = unaffected(project, cell, cell.suites, selection.changed_since)
    affected: set[str] = set()
    for suite in cell.suites:  # each may read what those that it needs have made
        if (suite.when_changed and suite.name not in reasons) or affected.intersection(suite.needs):
            affected.add(suite.name)
            reasons.pop(suite.name, None)
    for suite in reversed(cell.suites):  # all of them, so that every shard decides alike
        if suite.name in must_run or suite.name not in reasons:
            is_asked_for = suite.name in (selection.names or [suite.name])
            for name in (suite.name, *(suite.needs if is_asked_for else ())):
                reasons.pop(name, None)
    return {suite.name: Absence(reasons[suite.name]) for suite in suites if suite.name in reasons}


def _failed_last(project: Project, cell: Cell, selection: Selection) -> Iterator[str]:
    """Yield the suites whose failures lie in the reports here, as an excuse would wipe those out."""
    folder = store.cell_folder(project.reports, cell.name, selection.shard)
    with suppress(CitasksError):
        last = store.load_cell(folder)
        for suite in cell.suites:
            if (totals := store.load_totals(folder / suite.name, last)) and not totals.ok:
                yield suite.name


def _off_its_machine(cell: Cell, selection: Selection) -> Absence | None:
    profile = selection.profile
    if not (profile and profile.keeps_off_its_machine(cell)):
        return None
    reason = f"not run: a fork's code is kept off the machine {', '.join(profile.labels(cell))}"
    next_step = "Read the change and push it to a branch of this repository, or set `self-hosted-forks`."
    return Absence(reason, "" if profile.self_hosted_forks == "skip" else next_step)


def _lacks_secret(cell: Cell, suite: Suite) -> Absence | None:
    """Check the suite's secrets. A token of its data matters only on a fork, as the data may be cached."""
    is_fork, needed = triggers.current().is_fork, [*suite.secrets]
    if is_optional := is_fork and suite.optional_on_forks:
        needed += filter(None, (cell.data[name].token_env for name in suite.data or ()))
        needed += filter(None, (cell.mounts[name].secret_env for name in suite.mounts))
    if not (lacking := ", ".join(filter(_is_absent, needed))):
        return None
    if not is_fork:
        next_step = "Export it, or map the secret into this CI step's environment."
        return Absence(f"not run: it needs the secret {lacking}, which is unset or empty", next_step)
    next_step = f"To allow that, set optional-on-forks = true in the suite {suite.name}."
    reason = f"not run: a fork's pull request does not get the secret {lacking}"
    return Absence(reason, "" if is_optional else next_step)


def _is_absent(variable: str) -> bool:
    value = os.environ.get(variable, "").strip()
    return not value or masking.is_unexpanded(value)
