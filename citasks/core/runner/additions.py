"""What parts may add to a suite's job, in `Part.around_suite`."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from citasks.core.base.results import Case, SuiteResult

if TYPE_CHECKING:
    from citasks.core.runner.tracker import ResultTracker

# Given what `clean` matches, it names the paths that must stay, or raises. It may hold locks on the stack.
Protector = Callable[[Collection[Path], ExitStack], set[Path]]


class SuiteListener:
    """Follows one run of a suite. The methods stand in the order of their calls."""

    def begin(self, tracker: "ResultTracker") -> None:
        """Act once the suite knows its tests, before the first of them runs."""

    def judge(self, tracker: "ResultTracker", case: Case) -> Case:
        """Return the case as it is to be recorded. It may be asked twice for one case."""
        return case

    def check(self, tracker: "ResultTracker") -> Iterable[Case]:
        """Give further cases, once the tests have run."""
        return ()

    def end(self, tracker: "ResultTracker", result: SuiteResult) -> SuiteResult:
        """Return the result as it is to be stored. The journal still has its cases."""
        return result


@dataclass(frozen=True)
class WorkerResources:
    """The share of the host that one worker has."""

    variables: Mapping[str, str | None] = field(default_factory=dict)  # None removes one
    gpu_models: tuple[object, ...] = ()  # workers in which these differ must each collect for themselves
    shares_gpu: bool = False  # with other workers, so it must not keep memory between tests

    def take_turn(
        self, test: str, cancel: threading.Event, *, is_retry: bool
    ) -> AbstractContextManager[Callable[[Case], Case]]:
        """Wait until the test may start. What this yields gets the test's case, and may amend it."""
        return nullcontext(lambda case: case)


@dataclass
class Additions:
    listeners: list[SuiteListener] = field(default_factory=list)
    # Modules below `citasks`, with their orders. Each pytest calls their `register(config, orders)`.
    plugins: dict[str, object] = field(default_factory=dict)
    protectors: list[Protector] = field(default_factory=list)
    workers: list[WorkerResources] = field(default_factory=list)  # in place of plain ones
    locks: list[int] = field(default_factory=list)  # supervisors hold them too, until the last test is dead
    inputs: dict[str, object] = field(default_factory=dict)  # what the results rest on, by a name for people
    gpu_peaks: dict[str, float] = field(default_factory=dict)  # MiB by test, in earlier runs
    waited_seconds: float = 0.0  # for the host, before the job began; the suite's `timeout` counts them
    # The tests that need not run, each with the positions that its parameters had when it passed.
    kept_passes: dict[str, list[str | int]] = field(default_factory=dict)
    result: SuiteResult | None = None  # it stands for the whole suite, which then does not run
