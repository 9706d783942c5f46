"""Parses what the command line asks of a cell: suites, a shard, and arguments for pytest."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from citasks.config.model import Cell
from citasks.config.profiles import Profile
from citasks.config.suites import Suite, in_every_shard
from citasks.environment import saved_lock
from citasks.environment.recipe import Options
from citasks.errors import UsageError, did_you_mean
from citasks.results import Shard
from citasks.suites.arguments import Effect, from_outside

LAUNCHER = ("python3", "-m", "citasks")
REPLAY, RESUME, EDITABLE, CHANGED = "--replay-report", "--resume-report", "--editable", "--changed-since"

_VALUES = {"--suite": "NAME", "--shard": "I/N", REPLAY: "DIR", RESUME: "DIR", CHANGED: "REF"}


@dataclass(frozen=True)
class Selection:
    names: tuple[str, ...] = ()  # of suites; none means all
    shard: Shard | None = None
    refresh: bool = False
    arguments: tuple[str, ...] = ()  # for pytest
    effect: Effect = field(default_factory=Effect)  # of those on one suite, once pytest has been asked
    in_place: Path | None = None  # the interpreter to install into, under --no-venv
    replay: str = ""  # a copy of the reports, whose packages are to be installed
    resume: str = ""  # one whose passes are to be kept
    editable: bool = False
    changed_since: str = ""  # a git ref
    profile: Profile | None = None
    is_shared: bool = False  # the paths among the arguments go to other suites too
    follows_another: bool = False  # one of those comes before this suite
    by_default: bool = False  # the command named no session
    exactly: tuple[str, ...] | None = None  # see `SuiteJob`

    @classmethod
    def parse(cls, words: Sequence[str], in_place: Path | None = None) -> "Selection":
        ours: dict[str, list[str]] = {flag: [] for flag in _VALUES}
        arguments = []
        rest = iter(word for word in words if word not in ("--refresh", EDITABLE))
        for word in rest:
            flag, equals, value = word.partition("=")
            if flag not in ours:
                arguments.append(word)
                continue
            given = value if equals else next(rest, None)
            may_be_empty = flag == CHANGED  # as it is outside pull requests
            if given is None or not (given or may_be_empty) or (given.startswith("--") and not equals):
                raise UsageError(f"{flag} lacks its value.", f"Write {flag} {_VALUES[flag]}.")
            ours[flag].append(given)
        last = {flag: values[-1] if values else "" for flag, values in ours.items()}
        return cls(
            names=tuple(ours["--suite"]),
            shard=Shard.parse(last["--shard"]) if last["--shard"] else None,
            refresh="--refresh" in words,
            arguments=tuple(arguments),
            in_place=in_place,
            replay=last[REPLAY],
            resume=last[RESUME],
            editable=EDITABLE in words,
            changed_since=last[CHANGED],
        )

    def within(self, profile: Profile | None, cell: Cell) -> "Selection":
        """Take the profile's suites, unless the command line names its own."""
        names = profile.suites_of(cell) if profile else ()
        is_all = len(names) == len(cell.suites)
        return replace(self, profile=profile, names=self.names or (() if is_all else names))

    def options(self, root: Path, name: str) -> Options:
        """Say how to make the environments of the cell `name`.

        Call this before the run begins its report, which may be the one to replay.
        """
        replayed = saved_lock.in_report(Path(self.replay), name, self.shard, root) if self.replay else None
        return Options(self.refresh, self.in_place, replayed, editable=self.editable)

    @property
    def has_arguments(self) -> bool:
        """Whether pytest gets anything beyond the configuration, on the command line or by a variable."""
        return bool(self.arguments or from_outside(os.environ))

    @property
    def may_narrow(self) -> bool:
        return self.editable or self.effect.narrows or self.effect.may_narrow or self.effect.may_stop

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
        if "CITASKS_CONTAINER" in os.environ:
            return (
                *LAUNCHER,
                "run-container",
                "--cell",
                cell.name,
                *(("--suite", suite, "--") if suite else ()),
            )
        flags = ("--no-venv",) if self.in_place else ()
        ours = (
            *[EDITABLE] * self.editable,
            *((REPLAY, self.replay) if self.replay else ()),
            *(("--suite", suite) if suite else ()),
        )
        return (*LAUNCHER, "nox", *flags, "-s", cell.name, *(("--", *ours) if ours else ()))

    def _is_in_shard(self, suite: Suite, cell: Cell) -> bool:
        """Say whether this shard runs the suite.

        Commands that no pytest suite needs are dealt out whole. Those that `needs` ties together all go to
        the first shard.
        """
        if self.shard is None or suite.name in in_every_shard(cell.suites):
            return True
        needed = {name for each in cell.suites for name in each.needs}
        free = [each for each in cell.suites if each.command and not each.needs and each.name not in needed]
        return self.shard.number - 1 == (free.index(suite) % self.shard.total if suite in free else 0)


def python_on_path(named: str = "") -> Path:
    """Find an interpreter on PATH. A link is not followed, since a virtual environment's python is one."""
    found = shutil.which(named) if named else shutil.which("python") or shutil.which("python3")
    if not found:
        raise UsageError(
            f"There is no {named or 'python on PATH'}.", "Activate the environment, or check the path."
        )
    return Path(found).absolute()
