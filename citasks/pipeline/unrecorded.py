"""Runs what is no test run in a cell, and leaves the reports alone: `exec`, and pytest's listings."""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

from citasks import cache, console, process
from citasks.config.model import Cell, Project
from citasks.config.schema import Arguments
from citasks.config.suites import ONE, Suite
from citasks.environment import uv
from citasks.environment.prepare import Environment, prepare_environment, suite_environment
from citasks.environment.recipe import Options
from citasks.errors import UsageError
from citasks.pipeline.arguments import Runs
from citasks.pipeline.selection import Selection
from citasks.pipeline.suite import job_for
from citasks.pipeline.suite_data import SuiteData
from citasks.suites.job import SuiteJob, suite_variables
from citasks.suites.pytest_process import NO_TESTS_COLLECTED, collect, find_hidden_tests, start_pytest
from citasks.suites.scratch import open_scratch, remove_scratch
from citasks.suites.seats import take_seats
from citasks.temporary import temporary_folder

# A shell's start-up files often put another Python first on PATH.
WITHOUT_START_UP_FILES = {"bash": "--norc", "zsh": "--no-rcs", "fish": "--no-config"}


def execute(
    project: Project, cell_name: str, suite_name: str, command: Sequence[str], *, editable: bool
) -> int:
    """Run a command, or else a shell, as a suite's tests would run. Returns its exit code."""
    cell = _only_cell(project, cell_name)
    suites = Selection((suite_name,)).suites(cell) if suite_name else cell.suites
    suite = suites[0] if len(suites) == 1 else Suite("exec", pytest=Arguments(()))
    options = Options(editable=editable)
    with ExitStack() as held:
        with redirect_stdout(sys.stderr):  # standard output is the command's alone
            if len(suites) > 1:
                console.say("No suite's variables, data or devices are set. Name one with --suite for those.")
            base = held.enter_context(prepare_environment(cell, options))
            job = held.enter_context(_job(cell, replace(suite, workers=ONE), base, Selection(), options))
            (seat, *_), locks = held.enter_context(take_seats(job))
        variables = {**seat.variables, cache.HELD: str(job.python.parent.parent)}
        if not (job.python.parent / "pip").exists():  # or `pip` would be that of some other Python
            for name in ("pip", "pip3"):
                (job.folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(uv.program())} pip "$@"\n')
                (job.folder / name).chmod(0o755)
            variables["PATH"] = os.pathsep.join([str(job.folder), variables["PATH"]])
        if not command:
            shell = os.environ.get("SHELL") or "/bin/sh"
            command = [shell, *filter(None, [WITHOUT_START_UP_FILES.get(Path(shell).name)])]
            variables["PS1"] = f"({cell.name}) $ "
        return process.run_attached(command, variables, locks)


def show_listings(cell: Cell, runs: Runs, base: Environment, options: Options) -> bool:
    """Have pytest print what the arguments ask for, such as its tests or fixtures. Says whether it could."""
    codes = []
    for suite, own in runs:
        if suite.pytest is not None:
            console.say(f"==> {suite.name}")
            plain = replace(suite, isolate=False, ranks=None, workers=ONE, gpu_memory=None)
            with _job(cell, plain, base, own, options) as job:
                codes.append(_listing(job))
    return all(code in (0, NO_TESTS_COLLECTED) for code in codes)


def list_files(cell: Cell, suite: Suite, base: Environment, selection: Selection) -> list[str]:
    """List the files in which pytest finds the suite's tests, from its `cwd` and in its order."""
    with _job(cell, suite, base, selection, Options()) as job:
        collection, _ = collect(job, find_hidden_tests(job))
    targets = collection.targets.values() if collection else ()
    return list(dict.fromkeys(target.partition("::")[0] for target in targets))


def _listing(job: SuiteJob) -> int:
    with start_pytest(job, "run", extra_test_ids=find_hidden_tests(job)) as pytest:
        while not pytest.supervised.ending:
            pytest.supervised.wait()
            pytest.supervised.show_output()
        return pytest.supervised.ending.code


@contextmanager
def _job(
    cell: Cell, suite: Suite, base: Environment, selection: Selection, options: Options
) -> Iterator[SuiteJob]:
    with (
        SuiteData(cell, [suite]) as suite_data,
        suite_environment(cell, suite, base, options) as environment,
        temporary_folder() as folder,
    ):
        job = job_for(cell, suite, environment, suite_data.provide(suite), selection, folder)
        if not selection.arguments:  # `uv run` must stay in the environment, as in a suite's command
            job = replace(job, variables=environment.for_commands)
        open_scratch(folder)
        try:
            yield replace(job, variables=suite_variables(job))
        finally:
            remove_scratch(folder)


def _only_cell(project: Project, name: str) -> Cell:
    cells = project.select_cell_first(name) if name else project.default_cells or project.cells
    if len(cells) > 1:
        names = ", ".join(cell.name for cell in cells[:10])
        raise UsageError("Several cells fit.", f"Name one with --cell: {names}.")
    return cells[0]
