"""Plans jobs. A job is a cell, or one shard of it, that a container or another machine runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.base.providers import run_name
from citasks.core.base.results import Shard
from citasks.core.config import profiles
from citasks.core.config.model import Cell, Project
from citasks.core.config.profiles import Profile
from citasks.core.config.suites import Suite
from citasks.core.part import part_flags
from citasks.core.reports.durations import pin_durations
from citasks.core.selection import FLAGS, Selection
from citasks.parts.pipelines import triggers

MOST_JOBS = 10_000
REPORT_FLAGS = [flag.name for flag in (*FLAGS, *part_flags()) if flag.value == "DIR"]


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
        options = [f"--shard={self.shard}"] if self.shard else []
        options += [f"--suite={name}" for name in self.only_suites]
        return [*nox, "--", *options, *self.pytest_arguments]

    def earlier_reports(self, front: Path) -> list[Path]:
        """Find the reports that its flags name. nox runs in `front`."""
        words = self.pytest_arguments
        return [(front / words[index].removeprefix(flag)).resolve() for index, flag in self._report_words()]

    def reading(self, reports: Sequence[Path]) -> "RemoteJob":
        """Return the job with these in place of its `earlier_reports`."""
        words = list(self.pytest_arguments)
        for (index, flag), folder in zip(self._report_words(), reports, strict=True):
            words[index] = f"{flag}{folder}"
        return replace(self, pytest_arguments=tuple(words))

    def _report_words(self) -> Iterator[tuple[int, str]]:
        """Yield the position of each word that names a report, with the `--flag=` that it starts with."""
        for index, (before, word) in enumerate(pairwise(("", *self.pytest_arguments))):
            flag, equals, value = word.partition("=")
            if before in REPORT_FLAGS and word:
                yield index, ""
            elif flag in REPORT_FLAGS and value:
                yield index, flag + equals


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
        chosen = tuple(suite.name for suite in cell.suites if suite.name in suites)
        if chosen or not suites:
            jobs += [RemoteJob(cell, shard, chosen, tuple(pytest_arguments), profile) for shard in shards]
    return jobs


def share_durations(project: Project, cells: Iterable[Cell]) -> None:
    """Fix the durations by which this run's shards split. Call it once, before any of them starts."""
    durations = {
        cell.name: {
            suite.name: dict(project.recent_durations(cell.name, suite.name))
            for suite in cell.suites
            if not suite.programs
        }
        for cell in cells
    }
    pin_durations(project.reports, durations)
