"""Finds the two ends of a search: the sources and packages of the failed run, and those of a good one."""

import datetime
import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from citasks.core.base import files, torch_releases
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.git import commit_of
from citasks.core.base.results import EDITABLE
from citasks.core.base.temporary import temporary_folder
from citasks.core.base.torch_releases import TorchKind
from citasks.core.config.model import Cell, Project
from citasks.core.config.settings import Settings
from citasks.core.environment import saved_lock
from citasks.core.environment.checkout import checkout_fingerprint
from citasks.core.environment.lock import Lock
from citasks.core.environment.make import locked
from citasks.core.environment.recipe import Options, Recipe, builds_against_torch, make_recipe
from citasks.core.environment.resolve import resolve
from citasks.core.environment.resolver import resolver_for
from citasks.core.environment.torch_index import nightly_date
from citasks.core.reports import store
from citasks.parts.bisect.failure import Failure
from citasks.parts.bisect.trials import Point, Trials, fetched_folders
from citasks.parts.history import run_file
from citasks.parts.history.history import History
from citasks.parts.history.run_file import Run

NAME_ONE = "Name a good run with --good: a report's folder, a git ref, or a date such as 2026-03-01."


@dataclass(frozen=True)
class End:
    point: Point
    title: str
    remark: str = ""  # on how it falls short of the run that it stands for


def bad_end(project: Project, trials: Trials) -> End:
    """Take the checkout as it is, unless the report is of another commit that the repository has."""
    failure, clone = trials.failure, trials.clone
    title, run = f"run {failure.result.run}", _load_latest_run(failure.folder)
    is_checkout = failure.result.sources == checkout_fingerprint(project)
    committed = run.origin.commit if run and not run.origin.dirty else ""
    commit = commit_of(project.root, committed) if committed and not is_checkout else ""
    if commit:
        remark = "The checkout differs from that run, whose commit is used."
        return End(_make_bad_point(trials, commit), title, remark)
    remark = ""
    if not (is_checkout or failure.result.request.editable):
        remark = "The checkout differs from that run, and is used as it is."
    snapshot = clone.snapshot(fetched_folders(failure.cell, clone.source))
    return End(_make_bad_point(trials, snapshot), title, remark)


def complete_lock(bad: End, good: End) -> End:
    """Give a run whose wheel did not build the good end's packages, besides those that its build had."""
    packages = {package.name: package for end in (good, bad) for package in end.point.lock.packages}
    return replace(bad, point=replace(bad.point, lock=Lock(tuple(sorted(packages.values())))))


def _make_bad_point(trials: Trials, commit: str) -> Point:
    """Take the report's lock. Without one, only a build against torch had packages of the cell's."""
    failure = trials.failure
    if failure.has_lock:
        return Point(commit, saved_lock.in_folder(failure.folder, trials.root)[failure.lock_file].lock)
    with trials.quietly("resolving what the build had"), ExitStack() as held:
        _, cell = trials.project_at(commit)
        recipe = make_recipe(cell, held, "", Options())
        if recipe.uses_existing_packages or not builds_against_torch(cell, cell.root):
            return Point(commit, Lock(()))
        recipe = replace(recipe, torch_builds=(cell.root,))
        return Point(commit, resolve(recipe, recipe.request()))


def good_end(trials: Trials, bad: Point, good: str) -> End | None:
    """Find the end that `--good` names, or else the last good run of the history."""
    failure = trials.failure
    root = failure.cell.root
    if not good:
        run = _find_last_good_run(failure)
        return _find_end_of_run(trials, bad, run) if run else None
    if re.fullmatch(r"\d{4}-\d\d-\d\d", good):
        try:
            day = datetime.date.fromisoformat(good)
        except ValueError as error:
            raise UsageError(f"--good {good} is no date: {error}.", NAME_ONE) from None
        return _find_end_of_day(trials, bad, day)
    folder = Path(os.path.expanduser(good))  # noqa: PTH111
    if store.cell_folders(folder):
        return _find_end_of_report(trials, bad, folder)
    commit = commit_of(root, good)
    if commit:
        return _find_end_of_commit(trials, bad, commit)
    raise UsageError(f"--good {good} is no folder with a report, no git ref and no date.", NAME_ONE)


def _find_end_of_day(trials: Trials, bad: Point, day: datetime.date) -> End:
    def listed(*options: str) -> str:
        return trials.clone.git("rev-list", "-1", "--first-parent", *options, bad.commit).strip()

    found, remark = listed(f"--before={day}T23:59:59Z"), ""
    if not found:
        remark = "No commit is that old, so the first is used. If the clone is shallow, fetch the rest."
    # A snapshot has the date of its parent, but its changes may be from today.
    commit = trials.clone.without_snapshot(found) if found else listed("--max-parents=0")
    lock = lock_as_of(trials, found or bad.commit, day)
    return End(Point(commit, lock, day=day), f"the sources and packages of {day}", remark)


def _find_last_good_run(failure: Failure, commit: str = "") -> Run | None:
    """Find the last run that passed the test, or else the whole suite. With `commit`, it is of that one."""
    history, name = History(failure.cell.root), failure.cell.name
    suite = (failure.suite or failure.cell.suites[0]).name
    failed_run = _load_latest_run(failure.folder)
    ended = failed_run.origin if failed_run else None
    if commit:
        passed = (run for run in history.runs(name, suite) if not run.suites[suite].failed)
        return next((run for run in passed if run.origin.commit == commit and run.lock(suite)), None)
    found = history.last_pass(name, suite, failure.case.title, before=ended)
    return found or history.last_green(name, suite, before=ended)


def _find_end_of_run(trials: Trials, bad: Point, run: Run) -> End:
    with temporary_folder() as folder:
        for name, text in run.locks().items():
            files.write_text(folder / name, text)
        locks = saved_lock.in_folder(folder, trials.root)
    return _make_end(trials, bad, str(run.origin), locks, run.origin.commit, run)


def _find_end_of_report(trials: Trials, bad: Point, reports: Path) -> End:
    result = trials.failure.result
    locks = saved_lock.in_report(reports, result.name, result.shard, trials.root)
    runs = (_load_latest_run(folder) for folder in store.cell_folders(reports))
    run = next((run for run in runs if run and run.cell == result.name), None)
    commit = next((saved.origin.get("commit", "") for saved in locks.values()), "")
    return _make_end(trials, bad, f"the report in {reports}", locks, commit, run)


def _make_end(
    trials: Trials,
    bad: Point,
    title: str,
    locks: Mapping[str, saved_lock.SavedLock],
    commit: str,
    run: Run | None,
) -> End:
    failure, remarks = trials.failure, []
    if failure.lock_file not in locks:
        remarks.append("It has no lock, so only the sources are compared.")
    lock = locks[failure.lock_file].lock if failure.lock_file in locks else bad.lock
    if run and run.sources == failure.result.sources != EDITABLE:
        commit = bad.commit
    elif not (commit := commit_of(failure.cell.root, commit)):
        remarks.append("This repository lacks its commit, so only the packages are compared.")
    elif run and run.origin.dirty:
        remarks.append("It had changes that were not committed, which are left out.")
    day = None
    with suppress(KeyError, ValueError):
        # A build tool that came out later on the run's own day must not count as good.
        day = datetime.date.fromisoformat(locks[failure.lock_file].origin["date"]) - datetime.timedelta(1)
    return End(Point(commit or bad.commit, lock, day=day), title, " ".join(remarks))


def _find_end_of_commit(trials: Trials, bad: Point, commit: str) -> End:
    """Take the packages of a good run of the commit, or else those of its day."""
    run = _find_last_good_run(trials.failure, commit)
    if run:
        return _find_end_of_run(trials, bad, run)
    title, day = trials.clone.describe(commit), trials.clone.day(commit)
    try:
        point = Point(commit, lock_as_of(trials, commit, day), day=day)
        return End(point, f"{title}, with the packages of {day}")
    except CitasksError as error:
        why = " ".join(error.cause.split())[:300]
        return End(Point(commit, bad.lock), title, f"Only the sources are compared. {why}")


def lock_as_of(trials: Trials, commit: str, day: datetime.date) -> Lock:
    if trials.failure.cell.torch_kind is TorchKind.INSTALLED:
        raise UsageError(
            f"{trials.failure.cell.id} runs on an image's packages, which have no date.", NAME_ONE
        )
    return lock_of(
        trials, commit, lambda settings: replace(settings, as_of=min(day, settings.cutoff_date or day))
    )


def lock_of(trials: Trials, commit: str, changed: Callable[[Settings], Settings]) -> Lock:
    """Resolve what a commit asks for, with a change to the cell's settings."""
    with trials.quietly(f"resolving for {commit}"), ExitStack() as held:
        _, cell = trials.project_at(commit)
        cell = replace(cell, settings=changed(cell.settings))
        recipe, day = make_recipe(cell, held, "", Options()), cell.settings.cutoff_date
        if recipe.uses_existing_packages:
            return Lock(())
        return locked(replace(recipe, torch=_torch_as_of(cell, recipe, day, held) if day else ""), held)[2]


def _torch_as_of(cell: Cell, recipe: Recipe, day: datetime.date, held: ExitStack) -> str:
    """Choose the newest torch of that day, where it comes from an index whose dates cannot be trusted."""
    if cell.torch_kind not in (TorchKind.NIGHTLY, TorchKind.LATEST):
        return ""
    index = resolver_for(cell, recipe.uv(), held, update=not recipe.offline).index
    if not index:
        return ""
    if cell.torch_kind is TorchKind.LATEST:
        known = {release.version: release.date for release in torch_releases.releases()}
        dates = {version: known[version] for version in index.releases() if version in known}
    else:
        dates = {version: date for version in index.versions["torch"] if (date := nightly_date(version))}
    in_time = [version for version, date in dates.items() if date <= str(day)]
    if in_time:
        return max(in_time, key=dates.__getitem__)
    raise UsageError(f"The index of {cell.id} no longer has a torch as old as {day}.", NAME_ONE)


def _load_latest_run(folder: Path) -> Run | None:
    with suppress(ValueError):
        return run_file.load(folder / max(run_file.in_folder(folder)))
    return None
