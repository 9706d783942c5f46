"""Parses what the command line asks of a cell: suites, a shard, and arguments for pytest."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from citasks.core.base import host
from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.base.results import CellResult, Shard
from citasks.core.config.model import Cell
from citasks.core.config.profiles import Profile
from citasks.core.config.suites import Suite, in_every_shard
from citasks.core.environment import saved_lock
from citasks.core.environment.recipe import Options
from citasks.core.part import Flag, missing_owners, missing_part, part_flags
from citasks.core.runner.arguments import from_outside

LAUNCHER = (host.PYTHON, "-m", "citasks")
SUITE, SHARD, REPLAY = "--suite", "--shard", "--replay-report"
REFRESH, EDITABLE = "--refresh", "--editable"
FLAGS = (Flag(SUITE, "NAME"), Flag(SHARD, "I/N"), Flag(REPLAY, "DIR"))
RERUN_TASK = "CITASKS_RERUN_TASK"  # names the task that has started this run, where a rerun needs it too


@dataclass(frozen=True)
class Selection:
    names: tuple[str, ...] = ()  # of suites; none means all
    shard: Shard | None = None
    profile: Profile | None = None
    by_default: bool = False  # the command named no session
    arguments: tuple[str, ...] = ()  # for pytest
    flags: Mapping[str, str] = field(default_factory=dict)  # the parts' own, with their values
    refresh: bool = False
    in_place: Path | None = None  # the interpreter to install into, under --no-venv
    replay: str = ""  # a copy of the reports, whose packages are to be installed
    editable: bool = False
    command: tuple[str, ...] = ()  # that has asked for one suite, if it is no session of nox

    @classmethod
    def parse(cls, words: Sequence[str], in_place: Path | None = None) -> "Selection":
        values, arguments = _split_off_flags(word for word in words if word not in (REFRESH, EDITABLE))
        last = {flag: given[-1] for flag, given in values.items()}
        return cls(
            names=tuple(values.get(SUITE, ())),
            shard=Shard.parse(last[SHARD]) if SHARD in last else None,
            arguments=tuple(arguments),
            flags={flag.name: last[flag.name] for flag in part_flags() if last.get(flag.name)},
            refresh=REFRESH in words,
            in_place=in_place,
            replay=last.get(REPLAY, ""),
            editable=EDITABLE in words,
        )

    def within(self, profile: Profile | None, cell: Cell) -> "Selection":
        """Take the profile's suites, unless the command line names its own."""
        names = profile.suites_of(cell) if profile else ()
        is_all = len(names) == len(cell.suites)
        return replace(self, profile=profile, names=self.names or (() if is_all else names))

    def covers(self, profile: Profile, cell: Cell) -> bool:
        """Say whether it asks for just the profile's suites of the cell."""
        return self.names == replace(self, names=()).within(profile, cell).names

    def options(self, root: Path, name: str) -> Options:
        """Say how to make the environments of the cell `name`.

        Call this before the run begins its report, which may be the one to replay.
        """
        replayed = saved_lock.in_report(Path(self.replay), name, self.shard, root) if self.replay else None
        return Options(self.refresh, self.in_place, replayed, editable=self.editable)

    def replayed_results(self, name: str) -> list[CellResult]:
        """Read the records of the runs to replay. As with `options`, call this before the run begins."""
        if not self.replay:
            return []
        return list(saved_lock.replayed_runs(Path(self.replay), name, self.shard).values())

    @property
    def has_arguments(self) -> bool:
        """Whether pytest gets anything beyond the configuration, on the command line or by a variable."""
        return bool(self.arguments or from_outside(os.environ))

    def suites(self, cell: Cell) -> tuple[Suite, ...]:
        known = [suite.name for suite in cell.suites]
        if not known:
            raise UsageError(
                "No suite is configured.", 'Add [tool.citasks.suites.standard] with pytest = ["tests"].'
            )
        for name in self.names:
            if name not in known:
                raise UsageError(f"{cell.id} has no suite {name!r}.", did_you_mean(name, known))
        chosen = [suite for suite in cell.suites if suite.name in (self.names or known)]
        return tuple(suite for suite in chosen if self._is_in_shard(suite, cell))

    def rerun(self, cell: Cell, suite: str = "") -> tuple[str, ...]:
        """Spell the command that runs the cell again, or one suite of it. pytest's arguments may follow."""
        if self.command:
            return (*self.command, "--") if suite else self.command
        if task := os.environ.get(RERUN_TASK):
            of_task = (*LAUNCHER, task, "--cell", cell.name)
            return (*of_task, SUITE, suite, "--") if suite else of_task
        ours = []
        if self.editable:
            ours.append(EDITABLE)
        if self.replay:
            ours += [REPLAY, self.replay]
        if suite:
            ours += [SUITE, suite]
        nox = ("nox", "--no-venv") if self.in_place else ("nox",)
        command = (*LAUNCHER, *nox, "-s", cell.name)
        return (*command, "--", *ours) if ours else command

    def _is_in_shard(self, suite: Suite, cell: Cell) -> bool:
        """Say whether this shard runs the suite.

        Commands that no pytest suite needs are dealt out whole. Those that `needs` ties together all go to
        the first shard.
        """
        if self.shard is None or suite.name in in_every_shard(cell.suites):
            return True
        needed = {name for other in cell.suites for name in other.needs}
        free = [
            other for other in cell.suites if other.programs and not other.needs and other.name not in needed
        ]
        return self.shard.number - 1 == (free.index(suite) % self.shard.total if suite in free else 0)


def _split_off_flags(words: Iterator[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Return the values of each of citasks' flags that is given, and the words that are for pytest."""
    known = {flag.name: flag for flag in (*FLAGS, *part_flags())}
    missing = missing_owners("flags")
    values: dict[str, list[str]] = {}
    arguments = []
    for word in words:
        name, equals, value = word.partition("=")
        if name in missing:
            raise missing_part(missing[name], name)
        if name not in known:
            arguments.append(word)
            continue
        given = value if equals else next(words, None)
        if (
            given is None
            or not (given or known[name].may_be_empty)
            or (given.startswith("--") and not equals)
        ):
            raise UsageError(f"{name} lacks its value.", f"Write {name} {known[name].value}.")
        values.setdefault(name, []).append(given)
    return values, arguments


def python_on_path(named: str = "") -> Path:
    """Find an interpreter on PATH. A link is not followed, since a virtual environment's python is one."""
    found = shutil.which(named) if named else shutil.which("python") or shutil.which("python3")
    if not found:
        raise UsageError(
            f"There is no {named or 'python on PATH'}.", "Activate the environment, or check the path."
        )
    return Path(found).absolute()
