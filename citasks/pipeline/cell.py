"""Runs a cell, step by step. Start reading here."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from citasks import console
from citasks.config import matrix
from citasks.config.model import Axes, Cell, Project
from citasks.config.suites import Suite
from citasks.environment.prepare import (
    Environment,
    each_environment,
    existing_environment,
    prepare_environment,
)
from citasks.environment.recipe import Options
from citasks.errors import CitasksError
from citasks.pipeline import absences
from citasks.pipeline.arguments import Runs, plan_runs
from citasks.pipeline.cell_context import CellContext, OwnStep, run_own_steps
from citasks.pipeline.recording import Recording, blank_result, record
from citasks.pipeline.selection import LAUNCHER, Selection
from citasks.pipeline.suite import SuiteStep
from citasks.pipeline.suite_data import SuiteData
from citasks.pipeline.summary import show_environment
from citasks.pipeline.unrecorded import show_listings
from citasks.results import SETUP


def run_cell(
    project: Project,
    cell: Cell,
    selection: Selection,
    before: Sequence[OwnStep] = (),
    after: Sequence[OwnStep] = (),
) -> bool:
    """Run the cell's suites, and say whether all went well. The caller merges the reports."""
    suites, options = selection.suites(cell), selection.options(cell.root, cell.name)
    runs = [(suite, selection) for suite in suites]
    blank, absent = blank_result(cell, selection, suites), absences.find(project, cell, suites, selection)
    excused = [absence for absence in absent.values() if absence.is_excused]
    asks_pytest = selection.has_arguments and len(excused) < len(suites)
    blank = replace(blank, narrowed=asks_pytest or selection.editable)
    with (
        record(
            project, blank, selection.rerun(cell), merges=False, resume=selection.resume, waits=asks_pytest
        ) as recording,
        ExitStack() as held,
    ):
        environment = None
        if asks_pytest:
            environment = _prepare(recording, cell, options, held)
            runs = plan_runs(cell, suites, selection, environment)
            if _is_listing(recording, runs):
                return show_listings(cell, runs, environment, options)
            _settle(recording, runs)
        for name in recording.result.planned:
            if name in absent:
                recording.leave_out(name, absent[name])
        runs = [(suite, own) for suite, own in runs if suite.name not in absent]
        if absent and not runs:
            return not replace(recording.result, finished=True).fails_the_run
        suite_data = held.enter_context(SuiteData(cell, [suite for suite, _ in runs]))
        environment = environment or _prepare(recording, cell, options, held)
        _reset_devices(recording, cell, environment)
        stage = CellContext(project, cell, environment, selection, options, suite_data, recording)
        run_own_steps(recording, before, stage)
        for suite, own in runs:
            step = SuiteStep(recording, cell, suite, own, selection.rerun(cell, suite.name))
            step.run(environment, suite_data, options)
        _require_a_test(recording, [suite for suite, own in runs if own.is_shared and not suite.command])
        run_own_steps(recording, after, stage)
    return recording.passed


def has_work(project: Project, cell: Cell, selection: Selection) -> bool:
    """Say whether the run needs the cell's environment, which it does unless it leaves out all its suites."""
    suites = selection.suites(cell) if cell.suites else ()
    return not suites or len(absences.find(project, cell, suites, selection)) < len(suites)


def install_cell(cell: Cell, selection: Selection) -> None:
    """Make the cell's environments, fetch its data and stop, for nox's --install-only."""
    suites = selection.suites(cell) if cell.suites else ()
    options = selection.options(cell.root, cell.name)
    try:
        with SuiteData(cell, suites) as suite_data:
            for environment in each_environment(cell, suites, options):
                show_environment(environment.record)
            for name in (name for suite in suites for name in suite.data or ()):
                suite_data.data(name)
    except (CitasksError, OSError) as error:
        if not cell.settings.advisory:
            raise
        console.warn(f"the advisory cell {cell.name} was not installed: {error}")


def run_in_existing(project: Project, python: Path, selection: Selection) -> bool:
    """Run a suite for `run-suite`, which installs and resets nothing.

    The placeholders describe what is there.
    """
    (name,), settings = selection.names, replace(project.settings, only_suites=None)
    cell = matrix.make_cell(project, Axes(matrix.driver_python()), settings)
    blank = blank_result(cell, selection, selection.suites(cell))
    blank = replace(blank, id=f"run-suite {name}", name=f"suite-{name}", required=(name,))
    rerun = (*LAUNCHER, "run-suite", name, "--python", str(python))
    with record(project, blank, rerun, waits=selection.has_arguments) as recording:
        with recording.step("environment"):
            environment = existing_environment(cell, python)
            _note_environment(recording, environment)
        found = environment.record
        cell = matrix.make_cell(project, Axes.of_installed(found.python, found.torch, found.build), settings)
        recording.update(**cell.axes)
        suites = [suite.without_own_environment() for suite in selection.suites(cell)]
        runs = plan_runs(cell, suites, selection, environment)
        if _is_listing(recording, runs):
            return show_listings(cell, runs, environment, Options())
        if selection.has_arguments:
            _settle(recording, runs)
        for name, absence in (absent := absences.find(project, cell, suites, selection)).items():
            recording.leave_out(name, absence)
        for suite, own in (run for run in runs if run[0].name not in absent):
            step = SuiteStep(recording, cell, suite, own, (*rerun, "--"))
            with SuiteData(cell, [suite]) as suite_data:
                step.run(environment, suite_data, Options())
    return recording.passed


def _prepare(recording: Recording, cell: Cell, options: Options, held: ExitStack) -> Environment:
    with recording.step("environment"):
        environment = held.enter_context(prepare_environment(cell, replace(options, report=recording.folder)))
        _note_environment(recording, environment)
    return environment


def _is_listing(recording: Recording, runs: Runs) -> bool:
    recording.is_discarded = any(own.effect.lists for _, own in runs)
    return recording.is_discarded


def _settle(recording: Recording, runs: Runs) -> None:
    """Put the run among the reports, now that pytest has said what its arguments do."""
    names = tuple(suite.name for suite, _ in runs)
    if names != recording.result.planned:  # the other suites do not hold its paths
        recording.update(planned=names, only=names)
    recording.selects_all = not any(own.effect.narrows or own.effect.may_narrow for _, own in runs)
    recording.settle(narrowed=any(own.may_narrow for _, own in runs))


def _require_a_test(recording: Recording, sharing: Sequence[Suite]) -> None:
    """Fail a run whose paths went to several suites, if none of them ran a test."""
    names = [suite.name for suite in sharing]
    counts = [each.counts for each in recording.result.suites if each.name in names]
    is_excused = recording.result.shard or all(suite.allow_empty for suite in sharing)
    if is_excused or any(each.total > each.skipped for each in counts):
        return
    error = CitasksError(
        f"no test ran in {' or '.join(names)}", "Check the path, and what selects tests in it."
    )
    recording.add_error(SETUP, "no tests", error)


def _note_environment(recording: Recording, environment: Environment) -> None:
    recording.update(environment=environment.record)
    show_environment(environment.record)


def _reset_devices(recording: Recording, cell: Cell, environment: Environment) -> None:
    if cell.settings.reset:
        from citasks.hardware.reset import reset_for_cell

        with recording.step("reset"):
            reset_for_cell(cell.settings.reset, cell.hardware, environment.variables)
