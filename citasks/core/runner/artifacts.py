"""Copies what a suite's `artifacts` names into its report, after the suite has run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from citasks.core.base import console, files, masking
from citasks.core.config.model import REPORTS
from citasks.core.reports.masked_copy import Unmaskable
from citasks.core.reports.masked_folder import ARTIFACTS, copy_in
from citasks.core.runner import artifact_names
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.output_files import find_matches

RENAMED = "renamed-artifacts.json"


def keep_artifacts(job: SuiteJob) -> None:
    """Copy the artifacts. One that cannot be kept is a warning, and must not cost the suite its report."""
    tops: dict[Path, Path] = {}
    for pattern in job.suite.artifacts:
        found = find_matches(job, pattern)
        if not found:
            console.warn(f"suite {job.suite.name}: `artifacts` has {pattern!r}, which matches nothing")
        for path in sorted(found):
            top = job.root if job.relative(str(path)) else path.parent
            for file in _list_files(job, path):
                tops.setdefault(file, top)
    renamed = {}
    for source, name in artifact_names.place_copies(tops).items():
        with _warn_on_error(job, source):
            target = job.folder / ARTIFACTS / name
            target.parent.mkdir(parents=True, exist_ok=True)
            copy_in(source, target)
            if name != source.relative_to(tops[source]).as_posix():
                renamed[name] = masking.mask(job.relative(str(source)) or str(source))
    if renamed:
        with _warn_on_error(job, job.folder / RENAMED):
            files.write_text(job.folder / RENAMED, json.dumps(renamed, indent=1))
            console.say(f"{len(renamed)} artifact(s) got another name: see {job.folder / RENAMED}")


def _list_files(job: SuiteJob, source: Path) -> Iterator[Path]:
    with _warn_on_error(job, source):
        if source.is_dir():
            for path in sorted(source.iterdir()):
                leads_away = path.is_symlink() and path.is_dir()  # into a loop, or a data set
                if path.name != REPORTS and not leads_away:
                    yield from _list_files(job, path)
        elif source.is_file():
            yield source


@contextmanager
def _warn_on_error(job: SuiteJob, source: Path) -> Iterator[None]:
    try:
        yield
    except Unmaskable as reason:
        console.warn(f"suite {job.suite.name}: the artifact {source} is left out: {reason}")
    except OSError as error:
        console.warn(f"suite {job.suite.name}: the artifact {source} was not kept: {error.strerror}")
