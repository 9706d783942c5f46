"""The keys of `[tool.citasks.suites.NAME]`, with its `select`, and of `checks.NAME`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from citasks.core.config.keys import GIVEN, WithKeys
from citasks.core.config.profiles import selects
from citasks.core.config.programs import Program, Programs
from citasks.core.config.schema import (
    Arguments,
    Command,
    Count,
    Invalid,
    Seconds,
    Version,
    Workers,
    is_variable,
)

if TYPE_CHECKING:
    from citasks.core.config.axes import Axes

ONE = Workers(1)
MOST_RANKS = 128
PYTHON_FORM = (
    r"3\.([6-9]|[1-9]\d)(\.\d+)?|3\.(1[3-9]|[2-9]\d)(\.\d+)?t",
    'Write "3.6" or newer, such as "3.10". Free-threaded builds begin with "3.13t".',
)


@dataclass(frozen=True)
class Select:
    """A test is selected when any of these finds it."""

    marker: tuple[str, ...] = ()
    """Keep tests with this marker."""
    skipif_keyword: tuple[str, ...] = ()
    """Keep tests whose `skipif` has this keyword argument."""
    skipif_reason: tuple[str, ...] = ()
    """Keep tests whose `skipif` reason holds this text."""

    def __post_init__(self) -> None:
        if not (self.marker or self.skipif_keyword or self.skipif_reason):
            raise Invalid("", "it selects nothing.", "Give a marker, a skipif-keyword or a skipif-reason.")


@dataclass(frozen=True)
class Suite(WithKeys):
    name: str = field(metadata=GIVEN)
    pytest: Arguments | None = None
    """pytest's arguments: `"tests -v"`."""
    command: Command | None = None
    """A program, which counts as one test."""
    commands: Programs | None = None
    """Several programs: `["make test", { command = "tool --bad", exit-code = 2 }]`."""
    cells: tuple[str, ...] | None = None
    """The cells that run it. Default: all."""
    select: Select | None = None
    """Keep only the tests that any of its keys finds."""
    skip: tuple[str, ...] = ()
    """Tests to report as skipped: `["test_nvtx", "tests/flaky"]`."""
    isolate: bool = False
    """Give each test its own process."""
    start: Literal["auto", "fresh"] = "auto"
    """`"fresh"` never forks a test's process."""
    workers: Workers = ONE
    """How many tests run at a time, or `"auto"`."""
    ranks: Count | None = None
    """Run every test on this many ranks, up to 128."""
    test_timeout: Seconds | None = None
    """Seconds for one test, with its fixtures. Collecting and ending each get 300 more."""
    timeout: Seconds | None = None
    """Seconds for the whole suite."""
    retries: int = 0
    """Further tries for a failed test, which is flaky if it then passes."""
    allow_empty: bool = False
    """Pass even if no test was selected, or all were skipped."""
    max_skipped: int | None = None
    """Fail with more skips than this."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables to add."""
    unset: tuple[str, ...] = ()
    """Variables to remove."""
    cwd: str = "."
    """The folder in which it runs."""
    clean: tuple[str, ...] = ()
    """Files and folders to delete first: `["logs", "**/*.ckpt"]`."""
    requirements: tuple[str, ...] = ()
    """Requirement files for this suite alone."""
    extras: tuple[str, ...] = ()
    """Extras for this suite alone."""
    groups: tuple[str, ...] = ()
    """Dependency groups for this suite alone."""
    needs: tuple[str, ...] = ()
    """Suites that must pass first, or it is skipped."""
    artifacts: tuple[str, ...] = ()
    """Files and folders to copy into the report: `["*.prof"]`."""
    secrets: tuple[str, ...] = ()
    """Variables that must be set, and are masked."""

    def __post_init__(self) -> None:
        if sum(given is not None for given in (self.pytest, self.command, self.commands)) != 1:
            problem = "a suite has either `pytest`, `command` or `commands`."
            raise Invalid("", problem, 'Give one, such as pytest = ["tests"].')
        if self.programs:
            for key in ("select", "skip", "isolate", "ranks"):
                if getattr(self, key):
                    raise Invalid(key, "a command is one test, so this has no meaning.", "Remove it.")
            if self.workers != ONE:
                raise Invalid("workers", "a command is one test, so this has no meaning.", "Remove it.")
            if self.max_skipped is not None:
                raise Invalid("max-skipped", "a command cannot skip, so this has no meaning.", "Remove it.")
        if self.cells == ():
            raise Invalid(
                "cells", "with an empty list it would never run.", "Name a cell, or remove the key."
            )
        if not all(map(is_variable, self.secrets)):
            # The entry is not shown, as a secret's value is what people put here by mistake.
            raise Invalid("secrets", "an entry is not a variable's name.", "Use only letters, digits and _.")
        if (self.ranks or 0) > MOST_RANKS:
            raise Invalid("ranks", f"all ranks run on one host, so {MOST_RANKS} is the most.", "Lower it.")

    def is_for(self, cell: "Axes") -> bool:
        return self.cells is None or any(selects(selector, cell) for selector in self.cells)

    @property
    def programs(self) -> tuple[Program, ...]:
        """What it runs, whether it has `command` or `commands`. A pytest suite has none."""
        return (Program(self.command),) if self.command else self.commands or ()

    @property
    def configured_name(self) -> str:
        """Its name in the configuration. A noxfile's step runs it as steps.NAME.N."""
        return self.name.split(".")[1] if "." in self.name else self.name

    @property
    def has_own_environment(self) -> bool:
        return bool(self.requirements or self.extras or self.groups)

    def without_own_environment(self) -> "Suite":
        return replace(self, requirements=(), extras=(), groups=())

    @property
    def has_workers(self) -> bool:
        """Whether citasks hands out its tests one at a time."""
        return bool(self.isolate or self.ranks or self.workers != ONE)

    @property
    def retries_in_place(self) -> bool:
        """Whether a failed test is tried again in the process that it shares with others."""
        return not (self.isolate or self.ranks)


def with_needs(suites: Sequence[Suite], names: Iterable[str]) -> set[str]:
    """Add to `names` all that those suites need. Each of `suites` stands after those that it needs."""
    needed = set(names)
    for suite in reversed(suites):
        needed.update(suite.needs if suite.name in needed else ())
    return needed


def in_every_shard(suites: Sequence[Suite]) -> set[str]:
    """Name the pytest suites, of which each shard has a part, and all that they need."""
    return with_needs(suites, [suite.name for suite in suites if not suite.programs])


@dataclass(frozen=True)
class Check:
    name: str = field(metadata=GIVEN)
    command: Command
    """The program to run."""
    requires: tuple[str, ...] = ()
    """What to install for it."""
    advisory: bool = False
    """It never fails the run."""
    timeout: Seconds | None = None
    """Seconds that it may take."""
    python: Version | None = None
    """Its Python version. Default: the running one."""
    cell: str | None = None  # a selector; once it is loaded, that cell's name
    """The cell whose environment it gets, with `requires` added."""

    def __post_init__(self) -> None:
        if self.cell is not None and self.python is not None:
            raise Invalid("python", "the check has the Python of its `cell`.", "Remove one of the two.")
        form, next_step = PYTHON_FORM
        if self.python is not None and not re.fullmatch(form, self.python):
            raise Invalid("python", f"{self.python!r} is not valid here.", next_step)
