"""`Stage`, which a noxfile's own steps and sessions are given. It imports late, to keep listings quick."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from citasks.core.base import process
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import EnvironmentRecord, SuiteResult
from citasks.core.part import require_part

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun


class Output(str):
    """A program's standard output, which also tells how the program ended."""

    returncode: int
    stderr: str
    ok: bool


class Stage:
    """A cell's proven environment."""

    def __init__(self, run: "CellRun") -> None:
        self.cell = run.cell
        self._run = run
        self._own_results: dict[str, SuiteResult] = {}

    @property
    def python(self) -> Path:
        return self._run.environment().python

    @property
    def environment(self) -> EnvironmentRecord:
        return self._run.environment().record

    @cached_property
    def variables(self) -> dict[str, str]:
        from citasks.core.runner.job import guarded

        cell, environment = self.cell, self._run.environment()
        return guarded(environment.for_commands, cell.root, cell.settings.package or "", environment.provides)

    @property
    def results(self) -> dict[str, SuiteResult]:
        """The suites that have run so far, by name."""
        run = self._run
        of_cell = run.recording.result.suites if run.recording else ()
        configured = {suite.name: suite for suite in of_cell if suite.name in run.project.suites}
        return configured | self._own_results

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
        require_part("data", "stage.data")
        from citasks.parts.data.providing import provide_table

        return provide_table(self._run, name)

    def mount(self, name: str) -> Path:
        """Mount `[tool.citasks.mounts.NAME]`, and return its target."""
        require_part("mounts", "stage.mount")
        from citasks.parts.mounts.providing import Mounts

        return self._run.shared(Mounts).provide(name)

    def run_suite(self, name: str, *arguments: str, check: bool = True) -> SuiteResult:
        """Run one of the cell's suites, with `arguments` for pytest. With `check`, a failure raises.

        In a session, that is a partial run of the cell. In a step, it is a further suite of the running cell.
        """
        result = self._own_results[name] = self._run_and_record(name, arguments)
        if check and not result.ok:
            raise CitasksError(
                f"The suite {name} failed in {self.cell.id}.", "Its failures are listed above."
            )
        return result

    def _run_and_record(self, name: str, arguments: tuple[str, ...]) -> SuiteResult:
        from citasks.core.arguments import share_arguments
        from citasks.core.recording import blank_result, record
        from citasks.core.reports.store import STEPS
        from citasks.core.run import run_suite

        run, cell = self._run, self.cell
        selection = replace(run.selection, names=(name,), shard=None, arguments=arguments)
        (suite,) = selection.suites(cell)
        share = share_arguments(cell, [suite], arguments, run.environment())[name]
        if run.recording:
            suite = replace(suite, name=f"{STEPS}.{name}.{len(run.recording.result.suites)}")
            run_suite(run, run.recording, suite, share)
            return run.recording.result.suites[-1]
        blank = replace(blank_result(cell, selection, [suite]), narrowed=share.may_leave_out_tests)
        try:
            with record(run.project, blank, selection.rerun(cell)) as run.recording:
                run.recording.update(environment=self.environment)
                run_suite(run, run.recording, suite, share)
            return run.recording.result.suites[-1]
        finally:
            run.recording = None


OwnStep = Callable[[Stage], object]
