"""Holds a curve's trend: its final values in each of the last runs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from citasks.core.base import cache, files
from citasks.core.base.errors import CitasksError

FORMAT = 1
MOST_POINTS = 200

CurveRun = dict[str, Any]  # run, time, and the values by series


def as_trend(stored: object) -> list[CurveRun]:
    if not isinstance(stored, list) or not all(map(_is_run, stored)):
        raise ValueError("it does not hold a list of runs")
    return stored


def joined_trend(runs: Iterable[CurveRun]) -> list[CurveRun]:
    """Put a curve's runs in order, oldest first. A retry of a run replaces it."""
    latest = {run["run"]: run for run in sorted(runs, key=lambda run: run["time"])}
    return sorted(latest.values(), key=lambda run: run["time"])[-MOST_POINTS:]


def extended_trend(runs: Sequence[CurveRun], run: str, values: Mapping[str, float]) -> list[CurveRun]:
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    finite = {name: value for name, value in values.items() if math.isfinite(value)}
    if finite:
        runs = [
            *(earlier for earlier in runs if earlier["run"] != run),
            {"run": run, "time": now, "values": finite},
        ]
    return list(runs[-MOST_POINTS:])


def record_curve_run(file: Path, run: str, values: Mapping[str, float]) -> list[CurveRun]:
    """Add a run to the file that a curve's `history` names, and return all its runs."""
    with files.locked(cache.folder("locks") / f"history-{files.digest(file.resolve())}"):
        try:
            earlier = as_trend(files.read_json(file, FORMAT).get("runs")) if file.exists() else []
        except ValueError:
            raise CitasksError(f"{file} does not hold a list of runs.", "Restore it, or delete it.") from None
        runs = extended_trend(earlier, run, values)
        if runs != earlier:
            files.write_json(file, FORMAT, {"runs": runs})
    return runs


def _is_run(run: object) -> bool:
    if not isinstance(run, dict) or not isinstance(run.get("values"), dict):
        return False
    is_named = all(isinstance(run.get(key), str) for key in ("run", "time"))
    return is_named and all(
        type(value) in (int, float) and math.isfinite(value) for value in run["values"].values()
    )
