"""Reads and writes how long each test took, by cell and suite. Shards are balanced on that."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from citasks.core.base import files, ownership, providers
from citasks.core.base.errors import CitasksError

FORMAT = 1
DURATIONS = "durations.json"
SPLIT = "split.json"
NOISE = 0.1  # a smaller change, as a ratio, keeps the old figure and so stays out of the diff
NOISE_SECONDS = 0.01

Durations = dict[str, dict[str, dict[str, float]]]  # cell, suite, test id


def read_durations(file: Path, cell_name: str, suite: str) -> dict[str, float]:
    return _choose_figures(_load(file), cell_name, suite)


def pin_durations(reports: Path, durations: Durations) -> None:
    """Write the figures that all shards of this run split by. What each machine knows may differ."""
    ownership.hide_from_git(reports)
    ownership.make_way(reports / SPLIT, is_ours=ownership.has_mark(reports / SPLIT, ownership.JSON_MARK))
    files.write_json(reports / SPLIT, FORMAT, {"run": providers.run_name(), "cells": durations})


def pinned_durations(reports: Path, cell_name: str, suite: str) -> dict[str, float]:
    """Return the seconds that were pinned for this run's shards.

    Outside CI each command is a run of its own, and a shard that is run again must still fit its siblings.
    """
    file = reports / SPLIT
    stored = files.read_json(file, FORMAT) if file.exists() else {}
    if not stored or (providers.is_ci() and stored.get("run") != providers.run_name()):
        return {}
    return _choose_figures(_read_checked(lambda: stored["cells"], file), cell_name, suite)


def write_durations(file: Path, measured: Durations, committed: Path | None) -> None:
    """Lay this run's figures over the last merge's, and those over the committed ones."""
    merged: Durations = {}
    for earlier in filter(None, [committed, file]):
        with suppress(CitasksError):  # this is how a damaged file gets replaced
            _overlay(merged, _load(earlier))
    _overlay(merged, measured)
    files.write_json(file, FORMAT, {"cells": _sort_by_name(merged)})


def _choose_figures(cells: Durations, cell_name: str, suite: str) -> dict[str, float]:
    """Return a suite's seconds by test.

    A cell without figures borrows those of the cell that has the most, and of several such, the first by
    name.
    """
    known = {cell: suites[suite] for cell, suites in sorted(cells.items()) if suites.get(suite)}
    return known.get(cell_name) or max(known.values(), key=len, default={})


def _load(file: Path) -> Durations:
    return _read_checked(lambda: files.read_json(file, FORMAT)["cells"], file) if file.exists() else {}


def _read_checked(read: Callable[[], Durations], file: Path) -> Durations:
    with suppress(KeyError, AttributeError, TypeError, ValueError):
        cells = read()
        figures = (
            seconds for suites in cells.values() for tests in suites.values() for seconds in tests.values()
        )
        if all(0 <= seconds < float("inf") for seconds in figures):
            return cells
    raise CitasksError(
        f"{file} does not hold seconds by cell, suite and test.",
        "Copy test-reports/durations.json over it, or delete it.",
    )


def _overlay(base: Durations, newer: Durations) -> None:
    for cell, suites in newer.items():
        for suite, tests in suites.items():
            known = base.setdefault(cell, {}).setdefault(suite, {})
            for test, seconds in tests.items():
                old = known.get(test)
                if old is None or abs(seconds - old) > max(NOISE * old, NOISE_SECONDS):
                    known[test] = seconds


def _sort_by_name(cells: Durations) -> Durations:
    return {
        cell: {suite: dict(sorted(tests.items())) for suite, tests in sorted(suites.items())}
        for cell, suites in sorted(cells.items())
    }
