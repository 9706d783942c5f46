"""Runs a noxfile's own steps, and gives them and its own sessions a cell to work with."""

import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from citasks import console, process
from citasks.config.model import Cell, Project
from citasks.environment.prepare import Environment
from citasks.environment.recipe import Options
from citasks.errors import CitasksError
from citasks.pipeline.arguments import plan_runs
from citasks.pipeline.recording import Recording, blank_result, record
from citasks.pipeline.selection import Selection
from citasks.pipeline.suite import SuiteStep
from citasks.pipeline.suite_data import SuiteData
from citasks.reports.store import STEPS
from citasks.results import Case, Outcome, SuiteResult
from citasks.suites.job import guarded


class Output(str):
    """A program's standard output, which also tells how the program ended."""

    returncode: int
    stderr: str
    ok: bool


class CellContext:
    """A cell's proven environment, for a noxfile's own steps and sessions. Its public name is `Stage`."""

    def __init__(
        self,
        project: Project,
        cell: Cell,
        environment: Environment,
        selection: Selection,
        options: Options,
        suite_data: SuiteData,
        recording: Recording | None = None,
    ) -> None:
        self.cell = cell
        self.python = environment.python
        self.variables = guarded(
            environment.for_commands, cell.root, cell.settings.package or "", environment.provides
        )
        self.environment = environment.record
        self._project = project
        self._environment = environment
        self._selection = selection
        self._options = options
        self._suite_data = suite_data
        self._recording = recording
        self._own_results: dict[str, SuiteResult] = {}

    @property
    def results(self) -> dict[str, SuiteResult]:
        """The suites that have run so far, by name."""
        of_cell = self._recording.result.suites if self._recording else ()
        return {
            suite.name: suite for suite in of_cell if suite.name in self._project.suites
        } | self._own_results

    def run(
        self,
        *arguments: str | Path,
        timeout: float | None = None,
        env: Mapping[str, str | None] | None = None,
        cwd: str | Path = ".",
        check: bool = True,
    ) -> Output:
        """Run a program in the environment, and return its standard output.

        `env` adds variables, and None removes one. `cwd` is relative to the project. Unless `check` is
        false, a failure or a timeout raises.
        """
        variables = {
            name: value for name, value in {**self.variables, **(env or {})}.items() if value is not None
        }
        completed = process.run(
            arguments, timeout=timeout, cwd=self.cell.root / cwd, env=variables, check=check, echo=True
        )
        output = Output(completed.stdout)
        output.returncode, output.stderr, output.ok = completed.returncode, completed.stderr, completed.ok
        return output

    def data(self, name: str) -> Path:
        """Fetch `[tool.citasks.data.NAME]` unless it is up to date, and return its folder."""
        return self._suite_data.data(name)

    def mount(self, name: str) -> Path:
        """Mount `[tool.citasks.mounts.NAME]`, and return its target."""
        return self._suite_data.mount(name)

    def run_suite(self, name: str, *arguments: str, check: bool = True) -> SuiteResult:
        """Run one of the cell's suites, with `arguments` for pytest. With `check`, a failure raises.

        In a session, that is a partial run of the cell. In a step, it is a further suite of the running cell.
        """
        cell, selection = self.cell, replace(self._selection, names=(name,), shard=None, arguments=arguments)
        (suite,) = selection.suites(cell)
        ((_, selection),) = plan_runs(cell, [suite], selection, self._environment)
        with ExitStack() as held:
            if recording := self._recording:
                suite = replace(suite, name=f"{STEPS}.{name}.{len(recording.result.suites)}")
            else:
                blank = replace(blank_result(cell, selection, [suite]), narrowed=selection.may_narrow)
                recording = held.enter_context(record(self._project, blank, selection.rerun(cell)))
                recording.update(environment=self.environment)
            SuiteStep(recording, cell, suite, selection, selection.rerun(cell, name)).run(
                self._environment, self._suite_data, self._options
            )
        result = self._own_results[name] = recording.result.suites[-1]
        if check and not result.ok:
            raise CitasksError(f"The suite {name} failed in {cell.id}.", "Its failures are listed above.")
        return result

    def check_environment(self) -> None:
        """Raise if something has been installed over the packages that were proven."""
        self._environment.watch.check()


OwnStep = Callable[[CellContext], object]


def run_own_steps(recording: Recording, steps: Sequence[OwnStep], stage: CellContext) -> None:
    """Run each step as a case in the suite `steps`, which fails if the step raises."""
    for step in steps:
        name = getattr(step, "__name__", repr(step))
        with recording.step(name):
            recording.own_steps.append(_as_case(name, step, stage))
            recording.add_cases(STEPS, recording.own_steps)


def _as_case(name: str, step: OwnStep, stage: CellContext) -> Case:
    started = time.monotonic()
    try:
        step(stage)
        stage.check_environment()
    except (Exception, SystemExit) as error:
        in_the_step = error.__traceback__ and error.__traceback__.tb_next
        stack = "".join(traceback.format_exception(type(error), error, in_the_step))
        detail = str(error) if isinstance(error, CitasksError) else stack
        console.error(detail)
        message = (str(error) or repr(error)).splitlines()[0]
        return Case(STEPS, name, Outcome.FAILED, time.monotonic() - started, message, detail)
    return Case(STEPS, name, Outcome.PASSED, time.monotonic() - started)
