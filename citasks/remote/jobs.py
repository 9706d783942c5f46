"""Plans and records jobs. A job is a cell, or one shard of it, that a container or another machine runs."""

import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from citasks import triggers, version
from citasks.config import profiles
from citasks.config.model import Cell, Project
from citasks.config.profiles import Profile
from citasks.config.suites import Suite
from citasks.errors import CitasksError, UsageError, did_you_mean
from citasks.pipeline import recording
from citasks.pipeline.cell import has_work, run_cell
from citasks.pipeline.checks import run_checks
from citasks.pipeline.recovery import recover
from citasks.pipeline.remember import share_durations
from citasks.pipeline.selection import REPLAY, RESUME, Selection
from citasks.providers import run_name
from citasks.reports import store
from citasks.reports.masked_folder import mask_reports
from citasks.results import Case, CellResult, Shard

MOST_JOBS = 10_000
REPORT_FLAGS = (REPLAY, RESUME)


@dataclass(frozen=True)
class RemoteJob:
    cell: Cell
    shard: Shard | None = None
    only_suites: tuple[str, ...] = ()
    pytest_arguments: tuple[str, ...] = ()
    profile: Profile | None = None

    @property
    def name(self) -> str:
        """The name, which is safe in a shell and as an artifact's: `py3.8-torch1.11-2of4`."""
        return f"{self.cell.name}-{self.shard.number}of{self.shard.total}" if self.shard else self.cell.name

    @property
    def selection(self) -> Selection:
        """What the job's own nox will make of its command and its variables."""
        asked = replace(Selection.parse(self.pytest_arguments), names=self.only_suites, shard=self.shard)
        return asked.within(self.profile, self.cell)

    @property
    def suites(self) -> list[Suite]:
        names = self.selection.names
        return [suite for suite in self.cell.suites if not names or suite.name in names]

    @property
    def variables(self) -> dict[str, str]:
        """What the job must be told of its pipeline, since it does not get the provider's own variables."""
        profile = {profiles.VARIABLE: self.profile.name} if self.profile else {}
        return {
            "CITASKS_RUN": run_name(),
            "CITASKS_HOST_MERGES": "1",
            **triggers.current().variables,
            **profile,
        }

    def command(self, python: str, *, venv: bool) -> list[str]:
        """Spell the command that runs this job, in the `front_folder`."""
        nox = [python, "-m", "citasks", "nox", *([] if venv else ["--no-venv"]), "-s", self.cell.name]
        ours = [f"--shard={self.shard}"] if self.shard else []
        ours += [f"--suite={name}" for name in self.only_suites]
        return [*nox, "--", *ours, *self.pytest_arguments]

    def earlier_reports(self, front: Path) -> list[Path]:
        """Find the reports that it is told to resume or replay. nox runs in `front`."""
        words = self.pytest_arguments
        return [(front / words[at].removeprefix(flag)).resolve() for at, flag in self._report_words()]

    def reading(self, reports: Sequence[Path]) -> "RemoteJob":
        """Return the job with these in place of its `earlier_reports`."""
        words = list(self.pytest_arguments)
        for (at, flag), folder in zip(self._report_words(), reports, strict=True):
            words[at] = f"{flag}{folder}"
        return replace(self, pytest_arguments=tuple(words))

    def _report_words(self) -> Iterator[tuple[int, str]]:
        """Yield the position of each word that names a report, with the `--flag=` that it starts with."""
        for at, (before, word) in enumerate(pairwise(("", *self.pytest_arguments))):
            flag, equals, value = word.partition("=")
            if before in REPORT_FLAGS and word:
                yield at, ""
            elif flag in REPORT_FLAGS and value:
                yield at, flag + equals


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
        with recording.begin(project, blank, resume=job.selection.resume) as begun:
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
        # No suite has a dot.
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
    held, passed = ExitStack(), True
    jobs = _with_copied_reports(project, plan.jobs, held)
    idle = [job for job in jobs if not has_work(project, job.cell, job.selection)]
    records = [JobRecord(project, job) for job in jobs if job not in idle]
    try:
        with held:
            for job in idle:
                passed &= run_cell(project, job.cell, job.selection)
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
            passed &= recording.publish(project, results)
            passed &= recording.publish_narrowed(project)
        elif merges:
            profile = plan.profile.name if plan.profile else ""
            passed &= recording.publish_final(project, expect_all=plan.is_whole, profile=profile)
        else:
            passed &= recording.publish(project, results)
    return passed


def _with_copied_reports(project: Project, jobs: Sequence[RemoteJob], held: ExitStack) -> list[RemoteJob]:
    """Have the jobs read a copy of any earlier report that their own records are about to replace."""

    @functools.cache
    def kept(folder: Path) -> Path:
        reports = project.reports.resolve()
        if not (folder.is_dir() and reports in (folder, folder.parent)):
            return folder
        shared = project.root / ".nox"  # other machines do not see this one's temporary folder
        shared.mkdir(exist_ok=True)
        copy = held.enter_context(tempfile.TemporaryDirectory(prefix="earlier-", dir=shared))
        return shutil.copytree(folder, Path(copy, folder.name), symlinks=True)

    front = front_folder(project)
    return [job.reading([kept(folder) for folder in job.earlier_reports(front)]) for job in jobs]


def choose_cells(project: Project, selectors: Sequence[str] | None, otherwise: Sequence[Cell]) -> list[Cell]:
    chosen = {cell.name: cell for selector in selectors or () for cell in project.select(selector)}
    if project.cells and not (chosen or otherwise):
        raise UsageError("Every cell has `default = false`.", "Name one with --cell.")
    return list(chosen.values() or otherwise)


def shards_of(profile: Profile | None, total: int) -> list[Shard | None]:
    """List a cell's shards: the profile's, or without one as many as --shards asks for."""
    if profile and total not in (1, profile.shards):
        raise UsageError(
            f"--shards {total} differs from the profile {profile.name}, which the merge goes by.",
            f"Set `shards = {total}` in a profile, and leave --shards out.",
        )
    total = profile.shards if profile else total
    if total > MOST_JOBS:
        raise UsageError(f"{total} shards are more than {MOST_JOBS}.", "Ask for fewer.")
    return [Shard(index, total) for index in range(1, total + 1)] if total > 1 else [None]


def plan_jobs(
    cells: Sequence[Cell],
    shards: Sequence[Shard | None],
    suites: Sequence[str] = (),
    pytest_arguments: Sequence[str] = (),
    profile: Profile | None = None,
) -> list[RemoteJob]:
    """Make a job for each cell and shard, leaving out the cells that have none of `suites`."""
    known = {suite.name for cell in cells for suite in cell.suites}
    for name in suites:
        if name not in known:
            raise UsageError(f"No chosen cell has a suite {name!r}.", did_you_mean(name, known))
    jobs = []
    for cell in cells:
        own = tuple(suite.name for suite in cell.suites if suite.name in suites)
        if own or not suites:
            jobs += [RemoteJob(cell, shard, own, tuple(pytest_arguments), profile) for shard in shards]
    return jobs


def front_folder(project: Project) -> Path:
    """Find the folder that has noxfile.py and citasks, which may be above the project."""
    for folder in (Path(version.__file__).parent.parent, project.root, *project.root.parents):
        has_citasks = (folder / "citasks").is_dir() or (folder / "citasks.py").is_file()
        if has_citasks and (folder / "noxfile.py").is_file():
            return folder.resolve()
    raise UsageError(
        f"A job starts the vendored citasks, and there is none beside a noxfile.py in {project.root}.",
        "Run `citasks init` to vendor it.",
    )
