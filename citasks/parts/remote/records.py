"""Keeps the reports of jobs that run out of sight, and publishes them however the jobs end."""

import functools
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from citasks.core import publishing, recording
from citasks.core.absences import has_work
from citasks.core.base import version
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.results import Case, CellResult
from citasks.core.cell_run import CellRun
from citasks.core.checks import run_checks
from citasks.core.config.model import Project
from citasks.core.config.profiles import Profile
from citasks.core.recovery import recover
from citasks.core.reports import store
from citasks.core.reports.masked_folder import mask_reports
from citasks.core.run import run_cell
from citasks.core.selection import Selection
from citasks.parts.pipelines.jobs import RemoteJob, share_durations


@dataclass(frozen=True)
class Plan:
    jobs: list[RemoteJob]
    profile: Profile | None = None
    has_checks: bool = False  # they run on this machine
    is_whole: bool = False  # it is all that the profile asks for


class JobRecord:
    """The report of a job that runs out of sight. It is begun here, and the job then writes over it."""

    def __init__(self, project: Project, job: RemoteJob) -> None:
        self.job = job
        blank = recording.blank_result(job.cell, job.selection)
        with recording.begin(project, blank, flags=job.selection.flags) as begun:
            self._recording = begun  # its lock is let go, as the job needs it

    @property
    def folder(self) -> Path:
        """Where the job reports. With arguments, it decides for itself whether it is narrowed."""
        return store.latest_folder(self._recording.project.reports, self.job.cell.name, self.job.shard)

    def result(self) -> CellResult:
        """Read what the job has reported so far."""
        self._recording.folder = self.folder
        with suppress(CitasksError):  # the job died just as it emptied the folder
            self._recording.result = store.load_cell(self.folder)
        return self._recording.result

    def add_error(self, where: str, error: Exception) -> None:
        """Close the record with an error, beside whatever the job did report."""
        self.result()
        # No suite's name has a dot, so these cases replace none of the job's.
        self._recording.add_cases(f"{where}.job", [Case.of_error(where, self.job.name, error)])
        self._recording.update(finished=True)


def run_recorded(
    project: Project, plan: Plan, run: Callable[[list[JobRecord]], None], *, merges: bool
) -> bool:
    """Have `run` run the jobs, and publish their reports however it ends. Returns whether all passed.

    The checks run here, and so do the jobs that leave out all their suites. Unless this `merges` the run,
    other jobs may still be running, and what those owe is pending.
    """
    if merges and any(job.shard for job in plan.jobs):
        share_durations(project, [job.cell for job in plan.jobs])
    held = ExitStack()
    passed = True
    jobs = _copy_earlier_reports(project, plan.jobs, held)
    idle = [job for job in jobs if not has_work(_run_of(project, job))]
    records = [JobRecord(project, job) for job in jobs if job not in idle]
    try:
        with held:
            for job in idle:
                passed &= run_cell(_run_of(project, job))
            if plan.has_checks:
                passed &= run_checks(project, Selection(profile=plan.profile)).ok
            if records:
                run(records)
    finally:
        recover(project.reports)
        mask_reports(project.reports, [record.folder for record in records])  # a job may have been killed
        results = [record.result() for record in records]
        passed &= not any(result.fails_the_run for result in results)
        if merges and any(result.narrowed for result in results):
            passed &= publishing.publish(project, results)
            passed &= publishing.publish_narrowed(project)
        elif merges:
            profile = plan.profile.name if plan.profile else ""
            passed &= publishing.publish_final(project, expect_all=plan.is_whole, profile=profile)
        else:
            passed &= publishing.publish(project, results)
    return passed


def _run_of(project: Project, job: RemoteJob) -> CellRun:
    selection = replace(job.selection, replay="")  # the job itself reads that report, and says what is wrong
    return CellRun(project, job.cell, selection, selection.suites(job.cell) if job.cell.suites else ())


def _copy_earlier_reports(project: Project, jobs: Sequence[RemoteJob], held: ExitStack) -> list[RemoteJob]:
    """Have the jobs read a copy of any earlier report that their own records are about to replace."""

    @functools.cache
    def keep_folder(folder: Path) -> Path:
        reports = project.reports.resolve()
        if not (folder.is_dir() and reports in (folder, folder.parent)):
            return folder
        shared = project.root / ".nox"  # other machines do not see this one's temporary folder
        shared.mkdir(exist_ok=True)
        copy = held.enter_context(tempfile.TemporaryDirectory(prefix="earlier-", dir=shared))
        return shutil.copytree(folder, Path(copy, folder.name), symlinks=True)

    front = front_folder(project)
    return [job.reading([keep_folder(folder) for folder in job.earlier_reports(front)]) for job in jobs]


def front_folder(project: Project) -> Path:
    """Find the folder that has noxfile.py and citasks, which may be above the project."""
    for folder in (version.HOME.parent, project.root, *project.root.parents):
        has_citasks = (folder / "citasks").is_dir() or (folder / "citasks.py").is_file()
        if has_citasks and (folder / "noxfile.py").is_file():
            return folder.resolve()
    raise UsageError(
        f"A job starts the vendored citasks, and there is none beside a noxfile.py in {project.root}.",
        "Run `citasks init` to vendor it.",
    )
