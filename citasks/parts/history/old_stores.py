"""Opens what citasks 0.1 and 0.2 remembered in the cache. The history falls back on it, and only reads."""

from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from citasks.core.base import cache, files
from citasks.core.base.errors import CitasksError
from citasks.parts.history.cached_folder import cached_history
from citasks.parts.history.run_file import Content, Origin, as_gpu_peaks, pass_over
from citasks.parts.history.trends import CurveRun, as_trend
from citasks.parts.history.versions import as_versions

FORMAT = 1


def last_green(root: Path, cell: str) -> tuple[Origin, dict[str, str]] | None:
    def convert(stored: dict[str, Any], file: Path) -> tuple[Origin, dict[str, str]]:
        time = datetime.fromtimestamp(file.stat().st_mtime, timezone.utc).isoformat()
        return Origin(time, ""), as_versions(stored["packages"])

    return _read(lambda: cached_history(root) / cell / "last-green.json", convert)


def gpu_peaks(root: Path, cell: str, suite: str) -> Mapping[str, float]:
    found = _read(
        lambda: cached_history(root) / cell / f"{suite}.needs", lambda stored, _: as_gpu_peaks(stored)
    )
    return found or {}


def trend(root: Path, cell: str, suite: str) -> list[CurveRun]:
    def place() -> Path:
        if cell.startswith("curve-"):  # of `compare-curve`
            return cache.lasting_folder("curves") / f"{cell}-{files.digest(root)}.json"
        return cached_history(root) / cell / f"{suite}.json"

    return _read(place, lambda stored, _: as_trend(stored["runs"])) or []


def _read(place: Callable[[], Path], convert: Callable[[dict[str, Any], Path], Content]) -> Content | None:
    try:
        file = place()
    except CitasksError:  # there is no cache to speak of
        return None
    try:
        return convert(files.read_json(file, FORMAT), file) if file.exists() else None
    except (CitasksError, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        pass_over(file, str(error).partition("\n")[0])
        return None
