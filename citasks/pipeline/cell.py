"""A cell, as a list of its steps."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from citasks.config import matrix
from citasks.config.model import Axes, Cell, Project
from citasks.environment.model import Environment
from citasks.environment.prepare import existing_environment, prepare_environment
from citasks.pipeline.recording import LAUNCHER, Recording, record
from citasks.pipeline.selection import Selection
from citasks.pipeline.stage import OwnStep, Stage, run_own_steps
from citasks.pipeline.suite import SuiteData, SuiteStep
from citasks.pipeline.summary import show_environment
from citasks.results import CellResult


def run_cell(
    project: Project,
    cell: Cell,
    selection: Selection,
    before: Sequence[OwnStep] = (),
    after: Sequence[OwnStep] = (),
) -> CellResult:
    suites = selection.suites(cell)
    with record(project, _blank(cell, selection), _rerun(cell, selection)) as recording, ExitStack() as held:
        suite_data = SuiteData(cell, suites)
        with recording.step("environment"):
            environment = held.enter_context(
                prepare_environment(cell, refresh=selection.refresh, in_place=selection.in_place)
            )
            _note_environment(recording, environment)
        _reset_devices(recording, cell, environment)
        stage = Stage(cell, environment.python, environment.variables)
        run_own_steps(recording, before, stage)
        for suite in suites:
            SuiteStep(recording, cell, suite, selection, _rerun(cell, selection, suite.name)).run(
                environment, suite_data
            )
        run_own_steps(recording, after, stage)
    return recording.result


def install_cell(cell: Cell, selection: Selection) -> None:
    """nox's --install-only."""
    with prepare_environment(cell, refresh=selection.refresh, in_place=selection.in_place) as environment:
        show_environment(environment.record)


def run_in_existing(project: Project, python: Path, selection: Selection) -> CellResult:
    """`run-suite`: nothing is installed or reset. The placeholders describe what the environment has."""
    (name,), settings = selection.names, replace(project.settings, only_suites=None)
    cell = matrix.make_cell(project, Axes(matrix.driver_python()), settings)
    blank = replace(_blank(cell, selection), id=f"run-suite {name}", name=f"suite-{name}")
    rerun = (*LAUNCHER, "run-suite", name, "--python", str(python))
    with record(project, blank, rerun) as recording:
        with recording.step("environment"):
            environment = existing_environment(cell, python)
            _note_environment(recording, environment)
        found = environment.record
        cell = matrix.make_cell(project, Axes.of_installed(found.python, found.torch, found.build), settings)
        recording.update(python=cell.python, torch=cell.torch, cuda=cell.cuda)
        for suite in selection.suites(cell):
            step = SuiteStep(recording, cell, replace(suite, requirements=()), selection, (*rerun, "--"))
            step.run(environment, SuiteData(cell, [suite]))
    return recording.result


def _blank(cell: Cell, selection: Selection) -> CellResult:
    return CellResult(
        id=cell.id,
        name=cell.name,
        python=cell.python,
        torch=cell.torch,
        cuda=cell.cuda,
        variant=cell.variant,
        shard=(selection.shard.index, selection.shard.total) if selection.shard else None,
        planned=tuple(suite.name for suite in selection.suites(cell)),
    )


def _rerun(cell: Cell, selection: Selection, suite: str = "") -> tuple[str, ...]:
    """The command that runs the cell again, or one suite of it; pytest's arguments may follow that."""
    if "CITASKS_CONTAINER" in os.environ:
        return (*LAUNCHER, "run-container", "--cell", cell.name, *(("--suite", suite, "--") if suite else ()))
    flags = ("--no-venv",) if selection.in_place else ()
    return (*LAUNCHER, "nox", *flags, "-s", cell.name, *(("--", "--suite", suite) if suite else ()))


def _note_environment(recording: Recording, environment: Environment) -> None:
    recording.update(environment=environment.record)
    show_environment(environment.record)


def _reset_devices(recording: Recording, cell: Cell, environment: Environment) -> None:
    if cell.settings.reset:
        from citasks.hardware.reset import reset_for_cell

        with recording.step("reset"):
            reset_for_cell(cell.settings.reset, cell.hardware, environment.variables)
