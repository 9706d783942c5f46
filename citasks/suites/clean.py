"""Deletes what a suite's `clean` names, before the suite runs."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from citasks.errors import CitasksError
from citasks.git import git
from citasks.suites.job import SuiteJob
from citasks.suites.output_files import matches


def clean(job: SuiteJob) -> None:
    """Delete what `clean` matches. Nothing goes unless all of it may."""
    doomed = [path for pattern in job.suite.clean for path in matches(job, pattern)]
    for path in doomed:
        if job.root not in path.parents or path.is_relative_to(job.root / ".git"):
            raise CitasksError(
                f"`clean` matches {path}, which is not a file or folder of the project's own.",
                "Name only what the suite makes, inside the project.",
            )
        if path.is_dir() and not path.is_symlink() and any(map(os.path.ismount, _folders(path))):
            raise CitasksError(f"`clean` matches {path}, which holds a mount.", "Mount the data elsewhere.")
    _refuse_tracked(job, doomed)
    for path in doomed:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _folders(top: Path) -> Iterator[str]:
    return (folder for folder, _, _ in os.walk(top))


def _refuse_tracked(job: SuiteJob, doomed: list[Path]) -> None:
    if doomed:
        listing = git(job.root, "ls-files", "-z")
        targets = set(doomed)
        for name in filter(None, listing.split("\0")):
            if targets.intersection([job.root / name, *(job.root / name).parents]):
                raise CitasksError(f"`clean` would delete {name}, which git tracks.", "Narrow the pattern.")
