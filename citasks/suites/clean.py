"""Deletes what a suite's `clean` names, before the suite runs."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from citasks import cache, console, mount_table, ownership
from citasks.errors import CitasksError
from citasks.suites.job import SuiteJob
from citasks.suites.output_files import matches

NARROW = "Narrow the pattern."


def clean(job: SuiteJob) -> None:
    """Delete what `clean` matches, except fetched data. Nothing goes unless all of it may."""
    matched = sorted({path for pattern in job.suite.clean for path in matches(job, pattern)})
    if not matched:
        return
    provided = list(_provided_folders(job))
    for path in matched:
        _check(job, path, provided)
    tracked = ownership.held_by_git(matched)
    if tracked:
        name = os.path.relpath(min(tracked), job.root)
        raise CitasksError(f"`clean` would delete {name}, which git tracks.", NARROW)
    with ExitStack() as locks:
        fetched = _fetched_paths(job, matched, locks)
        spared = fetched | {folder for path in fetched for folder in path.parents}
        if not spared.isdisjoint(matched):
            console.say("`clean` matches fetched data, which stays.")
        for path in matched:
            _delete(path, spared)


def _check(job: SuiteJob, path: Path, provided: Collection[tuple[Path, str]]) -> None:
    if job.root not in path.parents or ".git" in path.relative_to(job.root).parts:
        raise CitasksError(
            f"`clean` matches {path}, which is not a file or folder of the project's own.",
            "Name only what the suite makes, inside the project.",
        )
    for folder, title in provided:
        if path.is_relative_to(folder) or folder.is_relative_to(path):
            raise CitasksError(f"`clean` matches {path}, and so would delete from {title}.", NARROW)
    if path.is_dir() and not path.is_symlink():
        if mount_table.has_mount_in(path):
            raise CitasksError(f"`clean` matches {path}, which holds a mount.", "Mount the data elsewhere.")
        for parent, subfolders, names in os.walk(path):
            if ".git" in subfolders or ".git" in names:
                raise CitasksError(f"`clean` would delete the git repository {parent}.", NARROW)


def _provided_folders(job: SuiteJob) -> Iterator[tuple[Path, str]]:
    """Yield the folders in the project that citasks provides to the suite, each with a title."""
    from citasks.data import mounts

    folders = [(cache.root().resolve(), "citasks' cache")]
    for mount in job.mounts:
        with suppress(CitasksError):  # its variables are not set, so it is not mounted
            target = mounts.target_of(mount.required(f"mounts.{mount.name}", "target"), job.root)
            folders.append((target, f"the mount {mount.name}"))
            if target.is_symlink():
                folders.append((target.resolve(), f"the mount {mount.name}"))
    for folder, title in folders:
        if job.root in folder.parents and os.path.lexists(folder):
            yield folder, title


def _fetched_paths(job: SuiteJob, matched: Collection[Path], locks: ExitStack) -> set[Path]:
    """List the data of all the cell's suites. `locks` keeps other runs from unpacking more of it."""
    if not job.data:
        return set()
    from citasks.data.fetch import fetched_paths

    return fetched_paths(job.data, job.root, matched, locks)


def _delete(path: Path, spared: Collection[Path]) -> None:
    if path.is_symlink() or not path.is_dir():
        if path not in spared and ownership.original_of(path) not in spared:
            path.unlink(missing_ok=True)
    elif path in spared:
        for child in list(path.iterdir()):
            _delete(child, spared)
    else:
        shutil.rmtree(path)
