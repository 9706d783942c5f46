"""Holds the figures that runs leave for later ones: seconds, tests' GPU memory, and curves' trends."""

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


def as_amounts(stored: Mapping[str, float]) -> Mapping[str, float]:
    if not all(0 <= figure < math.inf for figure in stored.values()):
        raise ValueError("a figure is negative or not finite")
    return stored


def as_gpu_peaks(stored: Mapping[str, Any]) -> Mapping[str, float]:
    return as_amounts(stored["gpu_mib"])


def as_versions(stored: Mapping[str, object]) -> dict[str, str]:
    return {name: str(version) for name, version in stored.items()}


def changed_versions(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Pair the versions that differ, by package. That of an absent one is empty."""
    pairs = {name: (old.get(name, ""), new.get(name, "")) for name in sorted({*old, *new})}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def as_trend(stored: object) -> list[CurveRun]:
    if not isinstance(stored, list) or not all(map(_is_run, stored)):
        raise ValueError("it does not hold a list of runs")
    return stored


def joined_trend(runs: Iterable[CurveRun]) -> list[CurveRun]:
    """Put a curve's runs in order, oldest first. A retry of a run replaces it."""
    latest = {each["run"]: each for each in sorted(runs, key=lambda each: each["time"])}
    return sorted(latest.values(), key=lambda each: each["time"])[-MOST_POINTS:]


def extended_trend(runs: Sequence[CurveRun], run: str, values: Mapping[str, float]) -> list[CurveRun]:
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    if finite := {name: value for name, value in values.items() if math.isfinite(value)}:
        runs = [*(each for each in runs if each["run"] != run), {"run": run, "time": now, "values": finite}]
    return list(runs[-MOST_POINTS:])


def record_curve_run(file: Path, run: str, values: Mapping[str, float]) -> list[CurveRun]:
    """Add a run to the file that a curve's `history` names, and return all its runs."""
    with files.locked(cache.folder("locks") / f"history-{files.digest(file.resolve())}"):
        try:
            earlier = as_trend(files.read_json(file, FORMAT).get("runs")) if file.exists() else []
        except ValueError:
            raise CitasksError(f"{file} does not hold a list of runs.", "Restore it, or delete it.") from None
        if (runs := extended_trend(earlier, run, values)) != earlier:
            files.write_json(file, FORMAT, {"runs": runs})
    return runs


def _is_run(run: object) -> bool:
    if not isinstance(run, dict) or not isinstance(run.get("values"), dict):
        return False
    is_named = all(isinstance(run.get(key), str) for key in ("run", "time"))
    return is_named and all(type(v) in (int, float) and math.isfinite(v) for v in run["values"].values())
