"""Holds one run of a cell while it lasts: what was asked, its environment, and what parts keep for it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from citasks.core.config.model import Cell, Project
from citasks.core.config.suites import Suite
from citasks.core.environment.prepare import Environment, prepare_environment
from citasks.core.environment.recipe import Options
from citasks.core.part import parts
from citasks.core.recording import Recording
from citasks.core.runner.arguments import Share
from citasks.core.selection import Selection

T = TypeVar("T")


@dataclass(frozen=True)
class Absence:
    """Why a suite that was asked for does not run."""

    reason: str
    next_step: str = ""  # one that has it fails the run

    @property
    def is_excused(self) -> bool:
        return not self.next_step


class CellRun(ExitStack):
    """Leaving it gives up the environment, and all that parts hold."""

    def __init__(
        self,
        project: Project,
        cell: Cell,
        selection: Selection,
        suites: Sequence[Suite] = (),
        environment: Environment | None = None,
    ) -> None:
        super().__init__()
        self.project = project
        self.cell = cell
        self.selection = selection
        self.suites = list(suites)  # those that are to run
        self.shares: dict[str, Share] = {}  # of the arguments, by suite, once pytest has been asked
        self.recording: Recording | None = None  # absent where nothing is reported
        # Steps by name, which follow the environment's proof.
        self.preparations: dict[str, Callable[[Environment], None]] = {}
        # Each waits for a suite's files, which may hold the requirements of its own environment.
        self.providers: list[Callable[[Suite], None]] = []
        self.replayed = selection.replayed_results(cell.name)  # the last one counts most
        self._options = selection.options(cell.root, cell.name)
        self._environment = environment
        self._shared: dict[object, Any] = {}

    @property
    def options(self) -> Options:
        return replace(self._options, report=self.recording.folder) if self.recording else self._options

    def environment(self) -> Environment:
        """Make or reuse the cell's environment, the first time that it is asked for."""
        if self._environment is None and self.recording:
            with self.recording.step("environment"):
                self._environment = self.enter_context(prepare_environment(self.cell, self.options))
                self.recording.note_environment(self._environment.record)
        if self._environment is None:
            self._environment = self.enter_context(prepare_environment(self.cell, self.options))
        return self._environment

    def prepare_parts(self) -> None:
        for part in parts().values():
            part.prepare_cell(self)

    def provide(self, suite: Suite) -> None:
        for provide in self.providers:
            provide(suite)

    def shared(self, make: Callable[[Cell], AbstractContextManager[T]]) -> T:
        """Return the one object that `make` gives for this run. It is closed when the run ends."""
        if make not in self._shared:
            self._shared[make] = self.enter_context(make(self.cell))
        found: T = self._shared[make]
        return found
