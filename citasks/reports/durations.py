"""Reads and writes how long each test took, by cell and suite. Shards are balanced on that."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from citasks import files
from citasks.errors import CitasksError

FORMAT = 1
DURATIONS = "durations.json"
NOISE = 0.1  # a smaller change, as a ratio, keeps the old figure and so stays out of the diff
NOISE_SECONDS = 0.01

Durations = dict[str, dict[str, dict[str, float]]]  # cell, suite, test id


def read_durations(file: Path, cell_name: str, suite: str) -> dict[str, float]:
    """Return a suite's seconds by test.

    A cell without figures borrows those of the cell that has the most, and of several such, the first by
    name.
    """
    known = {cell: suites[suite] for cell, suites in sorted(_load(file).items()) if suites.get(suite)}
    return known.get(cell_name) or max(known.values(), key=len, default={})


def write_durations(file: Path, measured: Durations, committed: Path | None) -> None:
    """Lay this run's figures over the last merge's, and those over the committed ones."""
    merged: Durations = {}
    for earlier in filter(None, (committed, file)):
        with suppress(CitasksError):  # this is how a damaged file gets replaced
            _overlay(merged, _load(earlier))
    _overlay(merged, measured)
    with files.replacing(file) as output:
        output.writelines(piece.encode() for piece in _pieces(merged))


def _load(file: Path) -> Durations:
    if not file.exists():
        return {}
    try:
        cells: Durations = files.read_json(file, FORMAT)["cells"]
        figures = (s for suites in cells.values() for tests in suites.values() for s in tests.values())
        if all(0 <= seconds < float("inf") for seconds in figures):
            return cells
    except (KeyError, AttributeError, TypeError):
        pass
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


def _pieces(durations: Durations) -> Iterator[str]:
    """Yield the file's text, sorted, with a test on each line.

    json's own indenting would take several times the memory.
    """
    yield f'{{\n "format": {FORMAT},\n "cells": {{'
    for cell_number, (cell, suites) in enumerate(sorted(durations.items())):
        yield f"{',' if cell_number else ''}\n  {json.dumps(cell)}: {{"
        for suite_number, (suite, tests) in enumerate(sorted(suites.items())):
            lines = json.dumps(tests, sort_keys=True, separators=(",\n    ", ": "))[1:-1]
            yield f"{',' if suite_number else ''}\n   {json.dumps(suite)}: {{\n    {lines}\n   }}"
        yield "\n  }"
    yield "\n }\n}\n"
