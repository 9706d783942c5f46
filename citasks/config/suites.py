"""The keys of `[tool.citasks.suites.NAME]`, with its `select` and `curve`, and of `checks.NAME`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from citasks.config.schema import GIVEN, Arguments, Command, Count, GpuMemory, Invalid, Seconds, Version

ONE = Count(1)
MOST_RANKS = 128
PYTHON_FORM = (r"3\.([6-9]|[1-9]\d)(\.\d+)?", 'Write "3.6" or newer, such as "3.10".')


@dataclass(frozen=True)
class Curve:
    actual: str
    baseline: str
    tolerance: float = 0.0
    relative: bool = False
    better: Literal["lower", "higher"] | None = None  # makes the tolerance one-sided
    tail: Count | None = None
    series: tuple[str, ...] = ()  # left out: all that the baseline has
    step: str = ""  # the column that points are matched by, where its name is not a usual one
    min_speed: float | None = None
    speed: str = ""  # the throughput's column or key, likewise
    history: str = ""  # left out: a file in the cache


@dataclass(frozen=True)
class Select:
    """A test is selected when any of these finds it."""

    marker: tuple[str, ...] = ()
    skipif_keyword: tuple[str, ...] = ()
    skipif_reason: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (self.marker or self.skipif_keyword or self.skipif_reason):
            raise Invalid("", "it selects nothing.", "Give a marker, a skipif-keyword or a skipif-reason.")


@dataclass(frozen=True)
class Suite:
    name: str = field(metadata=GIVEN)
    pytest: Arguments | None = None
    command: Command | None = None
    select: Select | None = None
    skip: tuple[str, ...] = ()
    isolate: bool = False
    start: Literal["auto", "fresh"] = "auto"
    workers: Count = ONE
    ranks: Count | None = None
    devices: int = 0
    gpu_memory: GpuMemory | None = None
    test_timeout: Seconds | None = None
    timeout: Seconds | None = None
    retries: int = 0
    allow_empty: bool = False
    coverage: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    cwd: str = "."
    clean: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    data: tuple[str, ...] | None = None  # left out: all data that no suite names
    mounts: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    artifacts: tuple[str, ...] = ()
    curve: Curve | None = None
    when_changed: tuple[str, ...] | None = None
    secrets: tuple[str, ...] = ()
    optional_on_forks: bool = False

    def __post_init__(self) -> None:
        if (self.pytest is None) == (self.command is None):
            raise Invalid(
                "", "a suite has either `pytest` or `command`.", 'Give one, such as pytest = ["tests"].'
            )
        if self.command is not None:
            for key in ("select", "skip", "isolate", "ranks"):
                if getattr(self, key):
                    raise Invalid(key, "a command is one test, so this has no meaning.", "Remove it.")
        if self.workers > 1 and not self.isolate:
            raise Invalid(
                "workers", "only isolated tests have workers.", "Add isolate = true, or use xdist's -n."
            )
        if self.gpu_memory and not (self.isolate and self.devices):
            raise Invalid(
                "gpu-memory",
                "it lets the workers of an isolated suite share their leased GPUs.",
                "Add isolate = true, `devices` and `workers`.",
            )
        if self.when_changed is not None and all(each.startswith("!") for each in self.when_changed):
            raise Invalid("when-changed", "no path could match.", 'Begin with a pattern such as "**".')
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in self.secrets):
            # The entry is not shown, as a secret's value is what people put here by mistake.
            raise Invalid("secrets", "an entry is not a variable's name.", "Use only letters, digits and _.")
        if (self.ranks or 0) > MOST_RANKS:
            raise Invalid("ranks", f"all ranks run on one host, so {MOST_RANKS} is the most.", "Lower it.")

    @property
    def gpus_per_worker(self) -> int:
        """How many to lease, where it has `devices`: at least one for each rank."""
        return max(self.devices, self.ranks or 1)

    @property
    def has_own_environment(self) -> bool:
        return bool(self.requirements or self.extras or self.groups)

    def without_own_environment(self) -> "Suite":
        return replace(self, requirements=(), extras=(), groups=())

    @property
    def has_workers(self) -> bool:
        """Whether citasks hands out its tests one at a time."""
        return bool(self.isolate or self.ranks)


def with_needs(suites: Sequence[Suite], names: Iterable[str]) -> set[str]:
    """Add to `names` all that those suites need. Each of `suites` stands after those that it needs."""
    needed = set(names)
    for suite in reversed(suites):
        needed.update(suite.needs if suite.name in needed else ())
    return needed


def in_every_shard(suites: Sequence[Suite]) -> set[str]:
    """Name the pytest suites, of which each shard has a part, and all that they need."""
    return with_needs(suites, [suite.name for suite in suites if not suite.command])


@dataclass(frozen=True)
class Check:
    name: str = field(metadata=GIVEN)
    command: Command
    requires: tuple[str, ...] = ()
    advisory: bool = False
    timeout: Seconds | None = None
    python: Version | None = None  # left out: the one that runs citasks

    def __post_init__(self) -> None:
        form, next_step = PYTHON_FORM
        if self.python is not None and not re.fullmatch(form, self.python):
            raise Invalid("python", f"{self.python!r} is not valid here.", next_step)
