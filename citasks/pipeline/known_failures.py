"""Picks the entries of `known-failures` that hold for a cell."""

import os
from datetime import datetime, timezone
from pathlib import Path

from citasks.config.model import Axes, Project
from citasks.config.profiles import selects
from citasks.errors import CitasksError
from citasks.guest.selection import path_in
from citasks.results import KnownEntry


def entries_for(project: Project, cell: Axes) -> tuple[KnownEntry, ...]:
    today, suites = datetime.now(timezone.utc).date(), tuple(project.suites)
    entries = tuple(
        KnownEntry(each.test, each.reason, each.until.isoformat(), each.until < today, suites)
        for each in project.known_failures
        if any(selects(selector, cell) for selector in each.cells)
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
    folders = {os.path.normpath(folder) for start in starts for folder in start.parents}
    meant = sorted(f"{folder}/{rule}" for folder in folders if os.path.lexists(project.root / folder / path))
    if len(meant) > 1:
        raise CitasksError(
            f"The known failure {rule} fits tests in several folders.", f"Write {' or '.join(meant)}."
        )
