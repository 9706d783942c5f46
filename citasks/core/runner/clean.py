"""Deletes what a suite's `clean` names, before the suite runs."""

import os
import shutil
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from citasks.core.base import cache, host, mount_table, ownership
from citasks.core.base.errors import CitasksError
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.output_files import find_matches

NARROW = "Narrow the pattern."


def clean(job: SuiteJob) -> None:
    """Delete what `clean` matches, except what parts protect. Nothing goes unless all of it may."""
    matched = sorted({path for pattern in job.suite.clean for path in find_matches(job, pattern)})
    if not matched:
        return
    with ExitStack() as locks:
        kept = {path for protect in job.additions.protectors for path in protect(matched, locks)}
        for path in matched:
            _refuse_foreign_path(job, path)
        tracked = ownership.held_by_git(matched)
        if tracked:
            name = host.relative_path(min(tracked), job.root)
            raise CitasksError(f"`clean` would delete {name}, which git tracks.", NARROW)
        spared = kept | {folder for path in kept for folder in path.parents}
        for path in matched:
            _delete_path(path, spared)


def refuse_overlap(path: Path, root: Path, folder: Path, title: str) -> None:
    """Raise if deleting the path would delete from a folder in the project that citasks provides."""
    overlaps = path.is_relative_to(folder) or folder.is_relative_to(path)
    if overlaps and root in folder.parents and os.path.lexists(folder):
        raise CitasksError(f"`clean` matches {path}, and so would delete from {title}.", NARROW)


def _refuse_foreign_path(job: SuiteJob, path: Path) -> None:
    if job.root not in path.parents or ".git" in map(str.lower, path.relative_to(job.root).parts):
        raise CitasksError(
            f"`clean` matches {path}, which is not a file or folder of the project's own.",
            "Name only what the suite makes, inside the project.",
        )
    refuse_overlap(path, job.root, cache.root().resolve(), "citasks' cache")
    if path.is_dir() and not path.is_symlink():
        if mount_table.has_mount_in(path):
            raise CitasksError(f"`clean` matches {path}, which holds a mount.", "Mount the data elsewhere.")
        for parent, subfolders, names in os.walk(path):
            if ".git" in subfolders or ".git" in names:
                raise CitasksError(f"`clean` would delete the git repository {parent}.", NARROW)


def _delete_path(path: Path, spared: Collection[Path]) -> None:
    if path.is_symlink() or not path.is_dir():
        if path not in spared and ownership.original_of(path) not in spared:
            path.unlink(missing_ok=True)
    elif path in spared:
        for child in list(path.iterdir()):
            _delete_path(child, spared)
    else:
        shutil.rmtree(path)
