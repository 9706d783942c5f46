"""Remembers between runs a cell's last green packages, its curves' final values, and its tests' needs."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from citasks import cache, console, files
from citasks.errors import CitasksError
from citasks.reports import store
from citasks.reports.completeness import Part, gaps
from citasks.results import CellResult, EnvironmentRecord

FORMAT = 1
LAST_GREEN = "last-green.json"

MOST_RUNS = 200

CurveRun = dict[str, Any]  # run, time, and the values by series


class Needs(NamedTuple):
    """What an isolated suite's tests have needed. It only saves time, so a damaged file counts as none."""

    imports: Mapping[str, Mapping[str, float]]  # seconds, by test file and module
    gpu_mib: Mapping[str, int]  # peaks, by test


def history_folder(root: Path, cell_name: str) -> Path:
    return cache.folder("history", f"{root.name[:40]}-{files.digest(root)}", cell_name)


def standalone_curve_history(root: Path, name: str) -> Path:
    """Name the history of a curve that `compare-curve` compares outside any cell."""
    return cache.folder("curves") / f"{name}-{files.digest(root)}.json"


def remember_if_green(reports: Path, root: Path, result: CellResult) -> None:
    """Remember the packages if the whole cell has passed on them, alone or with the shards beside it."""
    parts = [result]
    for folder in reports.glob(f"{result.name}-shard-*-of-{result.shard.total}") if result.shard else ():
        with suppress(CitasksError):
            parts += [each for each in [store.load_cell(folder)] if each.shard != result.shard]
    if result.environment is None or any(gaps(list(map(Part.of, parts)), {result.name: result.required})):
        return
    ours = _versions(result.environment)
    alike = (
        part.environment and _versions(part.environment) == ours and part.sources == result.sources
        for part in parts
    )
    if all(part.ok and not part.is_partial for part in parts) and all(alike):
        try:
            files.write_json(history_folder(root, result.name) / LAST_GREEN, FORMAT, {"packages": ours})
        except (CitasksError, OSError) as error:  # the run has passed all the same
            console.warn(f"this green run is not remembered. {error}")


def changes_since_green(root: Path, result: CellResult) -> dict[str, tuple[str, str]]:
    """Return each package of a failed run that differs from the last green run's, with both versions."""
    if result.environment is None or result.ok:
        return {}
    ours = _versions(result.environment)
    with suppress(CitasksError, KeyError):  # there was no green run yet
        file = history_folder(root, result.name) / LAST_GREEN
        green: Mapping[str, str] = files.read_json(file, FORMAT)["packages"]
        pairs = {name: (green.get(name, ""), ours.get(name, "")) for name in sorted({*green, *ours})}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    return {}


def _versions(record: EnvironmentRecord) -> dict[str, str]:
    commits = {
        name: f"{record.packages.get(name, '')} at {commit[:12]}" for name, commit in record.commits.items()
    }
    return {**record.packages, **commits}


def read_needs(file: Path | None) -> Needs:
    with suppress(CitasksError, KeyError, AttributeError, TypeError):
        stored = files.read_json(file, FORMAT) if file else {}
        needs = Needs(stored["imports"], stored["gpu_mib"])
        tables = (needs.gpu_mib, *needs.imports.values())
        if all(0 <= figure < math.inf for table in tables for figure in table.values()):
            return needs
    return Needs({}, {})


def remember_needs(file: Path | None, newer: Needs) -> None:
    """Lay a run's figures over the earlier ones, which may be of tests that it left out."""
    older = read_needs(file)
    merged = Needs({**older.imports, **newer.imports}, {**older.gpu_mib, **newer.gpu_mib})
    if file and merged != older:
        with suppress(CitasksError, OSError):
            files.write_json(file, FORMAT, merged._asdict())


def record_curve_run(file: Path, run: str, values: Mapping[str, float]) -> list[CurveRun]:
    """Add a run to a curve's history, and return all runs, oldest first. A retry of a run replaces it."""
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    finite = {name: value for name, value in values.items() if math.isfinite(value)}
    with files.locked(cache.folder("locks") / f"history-{files.digest(file.resolve())}"):
        runs = _load_curve_runs(file)
        if finite:
            runs = [earlier for earlier in runs if earlier["run"] != run]
            runs = [*runs, {"run": run, "time": now, "values": finite}][-MOST_RUNS:]
            files.write_json(file, FORMAT, {"runs": runs})
    return runs


def _load_curve_runs(file: Path) -> list[CurveRun]:
    runs = files.read_json(file, FORMAT).get("runs") if file.exists() else []
    if not isinstance(runs, list) or not all(map(_is_run, runs)):
        raise CitasksError(f"{file} does not hold a list of runs.", "Restore it, or delete it.")
    return runs


def _is_run(run: object) -> bool:
    if not isinstance(run, dict) or not isinstance(run.get("values"), dict):
        return False
    is_named = all(isinstance(run.get(key), str) for key in ("run", "time"))
    return is_named and all(type(v) in (int, float) and math.isfinite(v) for v in run["values"].values())
