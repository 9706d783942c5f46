"""Remembers runs in a folder, a file for each, and finds in them the last green run and the latest figures.

A run writes its file into its own report, and each merge copies the files that it finds into the history.
No file is ever changed, so jobs need no lock, and gathering a run twice adds nothing.
"""

import functools
import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from citasks.core.base import cache, console, files, masking, ownership
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import CellResult, Counts, Shard, SuiteResult
from citasks.core.reports.completeness import JobReport, gaps
from citasks.parts.history import old_stores, run_file
from citasks.parts.history.cached_folder import cached_history
from citasks.parts.history.run_file import (
    NEEDS,
    SECONDS,
    TREND,
    Content,
    Origin,
    Run,
    as_amounts,
    as_gpu_peaks,
)
from citasks.parts.history.trends import CurveRun, as_trend, joined_trend

VARIABLE = "CITASKS_HISTORY"
RUNS = "runs"
MOST_RUNS = 100  # of a cell
MOST_FILES = 5_000
MOST_BYTES = 256 << 20
KEPT_DAYS = 365  # the last green runs of a cell that no longer runs
RECENT = 3  # whole runs, whose figures are laid over each other


def history_folder(root: Path) -> Path:
    given = os.environ.get(VARIABLE)
    if not given or masking.is_unexpanded(given):
        return cached_history(root)
    return Path(os.path.expanduser(given)).absolute()  # noqa: PTH111


def existing_history(root: Path) -> Path | None:
    """Return the history's folder, if it has runs."""
    with suppress(CitasksError):
        folder = history_folder(root)
        if run_file.in_folder(folder / RUNS):
            return folder
    return None


class History:
    """A project's history, as it was when first asked. Only `take` writes, and no fault in it is an error."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._runs: dict[str, list[Run]] = {}  # by the digest of the cell's name

    def runs(self, cell: str, suite: str = "") -> list[Run]:
        """List the runs of a cell, or those that had this suite, newest first. Each shard is one."""
        return [run for run in self._runs_of(files.digest(cell)) if not suite or suite in run.suites]

    def last_pass(self, cell: str, suite: str, test: str, before: Origin | None = None) -> Run | None:
        """Find the last run in which a test passed. `test` is a case's title."""
        return next(
            (run for run in self._runs_before(cell, suite, before) if run.passed(suite, [test])), None
        )

    def last_green(
        self, cell: str, suite: str, known: Collection[str] = (), before: Origin | None = None
    ) -> Run | None:
        """Find the last run in which the whole suite passed, but for `known` failures."""
        shards = self.last_green_shards(cell, suite, known, before)
        return shards[0] if shards else None

    def last_green_shards(
        self, cell: str, suite: str, known: Collection[str], before: Origin | None
    ) -> list[Run]:
        return _find_green_shards(self._runs_before(cell, suite, before), suite, known)

    def durations(self, cell: str, suite: str) -> dict[str, float]:
        found = self._read_recent(cell, suite, SECONDS, as_amounts)
        return {test: seconds for by_test in found for test, seconds in by_test.items()}

    def gpu_peaks(self, cell: str, suite: str) -> dict[str, float]:
        found = [
            old_stores.gpu_peaks(self.root, cell, suite),
            *self._read_recent(cell, suite, NEEDS, as_gpu_peaks),
        ]
        return {test: peak for peaks in found for test, peak in peaks.items()}

    def trend(self, cell: str, suite: str) -> list[CurveRun]:
        """Return a curve's final values. Each run stores all that it knew, so they outlast eviction."""
        stored = filter(None, (run.read(suite, TREND, as_trend) for run in self.runs(cell, suite)))
        found = [old_stores.trend(self.root, cell, suite), *reversed(list(islice(stored, RECENT)))]
        return joined_trend(run for trend in found for run in trend)

    def take(self, cell_folders: Iterable[Path]) -> None:
        """Add the runs in these folders of a report. They count here even if they cannot be saved."""
        offered = (folder / name for folder in cell_folders for name in run_file.in_folder(folder))
        unknown = (path for path in offered if path.name not in self._files)
        new = {path.name: path for path in unknown if run_file.load(path, thorough=True)}
        self._files.update(new)
        self._runs.clear()
        if not new or os.environ.get("CITASKS_CONTAINER"):  # its host takes them
            return
        try:
            folder = history_folder(self.root) / RUNS
            for name, path in new.items():
                with files.replacing(folder / name) as file:
                    file.write(path.read_bytes())
            ownership.hide_from_git(folder)
            self._evict(folder)
        except (CitasksError, OSError) as error:
            _warn_once(error.cause if isinstance(error, CitasksError) else f"{folder}: {error.strerror}.")

    @functools.cached_property
    def _files(self) -> dict[str, Path]:
        with suppress(CitasksError, OSError):  # `take` says so
            folder = history_folder(self.root) / RUNS
            return {name: folder / name for name in run_file.in_folder(folder)}
        return {}

    def _runs_before(self, cell: str, suite: str, before: Origin | None) -> list[Run]:
        return [run for run in self.runs(cell, suite) if before is None or run.origin.time < before.time]

    def _runs_of(self, digest: str) -> list[Run]:
        if digest not in self._runs:
            names = sorted((name for name in self._files if name.split("-")[2] == digest), reverse=True)
            self._runs[digest] = list(filter(None, (run_file.load(self._files[name]) for name in names)))
        return self._runs[digest]

    def _read_recent(
        self, cell: str, suite: str, member: str, convert: Callable[[Any], Content]
    ) -> list[Content]:
        """Read a member from the last few runs of all tests, and from those in between, oldest first."""
        found, covered = [], 0.0
        for run in self.runs(cell, suite):
            if covered > RECENT - 1e-6:
                break
            content = run.read(suite, member, convert)
            if content:
                found.append(content)
                covered += 0 if run.suites[suite].narrowed else 1 / run.share_of(suite).total
        return found[::-1]

    def _evict(self, folder: Path) -> None:
        """Remove the oldest files that are past a limit, except those that a cell cannot do without."""
        stored = run_file.in_folder(folder)
        sizes = {name: (files.signature(folder / name) or [0])[0] for name in stored}
        count, size = len(stored), sum(sizes.values())
        runs: dict[str, dict[str, int]] = {}  # by cell and run, how many runs are newer
        for match in reversed(stored.values()):
            of_cell = runs.setdefault(match["cell"], {})
            of_cell.setdefault(match["run"], len(of_cell))
        self._files.update({name: folder / name for name in stored})  # with what other jobs have just added
        self._runs.clear()
        needed = functools.cache(lambda digest: _name_needed_files(self._runs_of(digest)))
        for name, match in stored.items():
            is_over = (
                count > MOST_FILES or size > MOST_BYTES or runs[match["cell"]][match["run"]] >= MOST_RUNS
            )
            if is_over and name not in needed(match["cell"]):
                (folder / name).unlink(missing_ok=True)
                count, size = count - 1, size - sizes[name]
        for draft in folder.glob(".run-*.tmp"):  # of a job that was killed
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > cache.DAY:
                    draft.unlink()


@functools.cache
def _warn_once(why: str) -> None:
    console.warn(f"this run is not remembered. {why}\nSet {VARIABLE} to a folder that you can write to.")


def _name_needed_files(runs: Sequence[Run]) -> set[str]:
    """Name the files of a cell's latest run, and of the last green run of each suite."""
    long_ago = time.strftime("%F", time.gmtime(time.time() - KEPT_DAYS * cache.DAY))
    if not runs or runs[0].origin.time < long_ago:
        return set()
    needed = list({run.shard: run for run in reversed(runs) if run.origin.run == runs[0].origin.run}.values())
    for suite in {suite for run in runs for suite in run.suites}:
        having = [run for run in runs if suite in run.suites]
        known = {test for run in having for test in run.suites[suite].known}
        needed += [*_find_green_shards(having, suite, ()), *_find_green_shards(having, suite, known)]
    return {run.path.name for run in needed}


def _find_green_shards(runs: Sequence[Run], suite: str, known: Collection[str]) -> list[Run]:
    """Find the latest run, or shards on the same sources and packages, that passed all of the suite."""
    groups: dict[object, dict[Shard, Run]] = {}
    for run in runs:
        result, shard = run.suites[suite], run.share_of(suite)
        if result.is_whole and all(test in result.known and test in known for test in result.failed):
            group = groups.setdefault(
                (run.sources, result.versions, shard.total, result.collected, result.durations), {}
            )
            group.setdefault(shard, run)
            shards = list(group.values())
            is_complete = len(shards) == shard.total and any(member.suites[suite].passed for member in shards)
            if is_complete and not any(gaps([_as_job_report(member, suite) for member in shards], {})):
                return shards
            if is_complete:  # they fail together, which says nothing against earlier shards
                group.clear()
    return []


def _as_job_report(run: Run, suite: str) -> JobReport:
    result = run.suites[suite]
    totals = SuiteResult(
        suite, Counts(), 0.0, idle=result.idle, lacks=("curve",) if result.lacks_curve else ()
    )
    totals = replace(totals, skip_reasons={"": result.skips}, max_skipped=result.max_skipped)
    return JobReport.of(
        CellResult(run.cell, run.cell, run.origin.run, shard=run.share_of(suite), suites=(totals,))
    )
