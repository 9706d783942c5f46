"""Turns a suite of a cell into a job for the runner, with its environment and all that parts provide."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from citasks.core.base import console
from citasks.core.base.errors import CitasksError
from citasks.core.cell_run import CellRun
from citasks.core.config.suites import ONE, Suite
from citasks.core.environment.prepare import Environment, suite_environment
from citasks.core.part import parts
from citasks.core.reports.durations import DURATIONS, pinned_durations, read_durations
from citasks.core.runner.arguments import Share
from citasks.core.runner.job import SuiteJob, suite_variables


@contextmanager
def open_job(
    run: CellRun, suite: Suite, share: Share, folder: Path, *, for_commands: bool = False
) -> Iterator[SuiteJob]:
    """Yield the job. With `for_commands`, its variables are those of a command, whatever the suite is."""
    run.provide(suite)
    with ExitStack() as held:
        environment = held.enter_context(suite_environment(run.cell, suite, run.environment(), run.options))
        environment.watch.check()
        job = _plain_job(run, suite, share, environment, folder, for_commands or bool(suite.programs))
        if run.recording:
            job = _with_durations(job, run, run.recording.result.name)
        for part in parts().values():
            if job.additions.result is None:
                job = held.enter_context(part.around_suite(run, job))
        yield replace(job, started=time.monotonic())


def _plain_job(
    run: CellRun, suite: Suite, share: Share, environment: Environment, folder: Path, for_commands: bool
) -> SuiteJob:
    cell, terminal = run.cell, console.terminal_device()
    if share.effect.debugs and terminal:
        suite = replace(suite, timeout=None, test_timeout=None, workers=ONE, retries=0)
    elif share.effect.debugs:
        console.warn("the debugger needs a terminal, and this run has none")
    is_split = not suite.programs and suite.name == suite.configured_name  # a step runs all of a suite
    of_cell = environment.for_commands if for_commands else environment.variables
    job = SuiteJob(
        suite=suite,
        root=cell.root,
        folder=folder,
        python=environment.python,
        variables=suite_variables(
            suite, of_cell, cell.root, cell.settings.package or "", environment.provides
        ),
        rerun=run.selection.rerun(cell, suite.configured_name),
        environment=environment,
        share=share,
        shard=run.selection.shard if is_split else None,
        terminal=terminal,
    )
    device = next(iter(environment.record.devices), "cpu")
    return job.filled({"gpu": re.sub(r"[^a-z0-9]+", "-", device.lower()).strip("-")})


def _with_durations(job: SuiteJob, run: CellRun, cell_name: str) -> SuiteJob:
    project, suite_name = run.project, job.suite.name
    split_by = pinned_durations(project.reports, cell_name, suite_name) if job.shard else {}
    split_by |= read_durations(project.root / project.durations, cell_name, suite_name)
    order_by = dict(split_by)
    if job.suite.has_workers:
        with suppress(CitasksError):  # the merge replaces a damaged file
            order_by |= read_durations(project.reports / DURATIONS, cell_name, suite_name)
        order_by |= project.recent_durations(cell_name, suite_name)
    return replace(job, split_by=split_by, order_by=order_by)
