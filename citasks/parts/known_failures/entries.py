"""Picks the entries of `known-failures` that hold for a cell."""

import os
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from citasks.core.base import host
from citasks.core.base.errors import CitasksError
from citasks.core.config.axes import Axes
from citasks.core.config.model import Project
from citasks.core.config.profiles import selects
from citasks.parts.known_failures.guest_rules import path_in
from citasks.parts.known_failures.keys import KnownFailureKeys


@dataclass(frozen=True)
class KnownEntry:
    """An entry of `known-failures`, as one run of a suite has met it."""

    FAILED, PASSED, NOT_RUN, ABSENT = "failed", "passed", "not run", "absent"

    test: str
    reason: str
    until: str
    is_expired: bool
    suites: tuple[str, ...]  # all that may have its test
    state: str = ""  # of its tests in that suite: FAILED, PASSED, NOT_RUN, ABSENT, or empty if unknown


def entries_for(project: Project, cell: Axes) -> tuple[KnownEntry, ...]:
    today, suites = datetime.now(timezone.utc).date(), tuple(project.suites)
    entries = tuple(
        KnownEntry(known.test, known.reason, known.until.isoformat(), known.until < today, suites)
        for known in KnownFailureKeys.of(project).known_failures
        if any(selects(selector, cell) for selector in known.cells)
    )
    for entry in entries:
        _refuse_namesakes(project, entry.test)
    return entries


def _refuse_namesakes(project: Project, rule: str) -> None:
    """Ids start at pytest's rootdir, which may be any folder above a suite's tests."""
    path = path_in(rule)
    if not path or os.path.lexists(project.root / path):
        return
    suites = [suite for suite in project.suites.values() if suite.pytest is not None]
    starts = [Path(suite.cwd, word, "_") for suite in suites for word in ("", *(suite.pytest or ()))]
    folders = {
        host.relative_path(project.root / folder, project.root)
        for start in starts
        for folder in start.parents
    }
    meant = sorted(f"{folder}/{rule}" for folder in folders if os.path.lexists(project.root / folder / path))
    if len(meant) > 1:
        raise CitasksError(
            f"The known failure {rule} fits tests in several folders.", f"Write {' or '.join(meant)}."
        )
