"""Runs a suite as a step of a cell: gives it its data, requirements and durations, and checks its curve."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from citasks import console, files
from citasks.config import placeholders
from citasks.config.model import Cell
from citasks.config.suites import ONE, Suite, in_every_shard
from citasks.environment.prepare import Environment, suite_environment
from citasks.environment.recipe import Options
from citasks.errors import CitasksError
from citasks.pipeline import resume
from citasks.pipeline.known_failures import entries_for
from citasks.pipeline.recording import Recording
from citasks.pipeline.selection import Selection
from citasks.pipeline.suite_data import SuiteData
from citasks.reports import store
from citasks.reports.durations import DURATIONS, pinned_durations, read_durations
from citasks.reports.history import History
from citasks.results import Case, Outcome, SuiteResult
from citasks.suites.job import SuiteJob
from citasks.suites.resuming import Resumption
from citasks.suites.run import run_suite


def job_for(
    cell: Cell,
    suite: Suite,
    environment: Environment,
    paths: Mapping[str, str],
    selection: Selection,
    folder: Path,
) -> SuiteJob:
    """Describe a run of the suite. `paths` has the values of its placeholders for data and mounts."""
    gpu = re.sub(r"[^a-z0-9]+", "-", next(iter(environment.record.devices), "cpu").lower()).strip("-")
    terminal = console.terminal_device()
    if selection.effect.debugs and terminal:
        suite = replace(suite, timeout=None, test_timeout=None, workers=ONE, retries=0)
    elif selection.effect.debugs:
        console.warn("the debugger needs a terminal, and this run has none")
    return SuiteJob(
        suite=placeholders.fill(suite, {**paths, "gpu": gpu}),
        root=cell.root,
        folder=folder,
        python=environment.python,
        variables=environment.for_commands if suite.command else environment.variables,
        rerun=selection.rerun(cell, suite.name),
        arguments=selection.arguments,
        effect=selection.effect,
        may_be_empty=selection.is_shared,
        follows_another=selection.follows_another,
        provides=environment.provides,
        data=tuple(cell.data.values()),
        mounts=tuple(cell.mounts.values()),
        package=cell.settings.package or "",
        shard=None if suite.command else selection.shard,
        terminal=terminal,
        exactly=selection.exactly,
    )


@dataclass(frozen=True)
class SuiteStep:
    recording: Recording
    cell: Cell
    suite: Suite
    selection: Selection
    rerun: tuple[str, ...]

    def run(self, base: Environment, suite_data: SuiteData, options: Options) -> None:
        """Run the suite. What goes wrong here is this suite's error, and the other suites still run."""
        cell, name = self.cell, self.suite.name
        with self.recording.step(name):
            if why := self._reason_to_pass_over():
                console.say(f"Not run: {why}.")
                self.recording.add_cases(name, [Case.not_run(name, name, Outcome.SKIPPED, why)])
                self.recording.passed_over.add(name)
                return
            try:
                paths = suite_data.provide(self.suite)
                with suite_environment(
                    cell, self.suite, base, replace(options, report=self.recording.folder)
                ) as own:
                    own.watch.check()
                    self.recording.add(self._run(self._job(own, paths), own))
            except (CitasksError, OSError) as error:
                self.recording.add_error(name, "setup", error)

    def _run(self, job: SuiteJob, environment: Environment) -> SuiteResult:
        """Run the suite, then check its environment and its curve.

        A part of a pytest suite need not have the test that writes the curve. The merge checks that one did.
        """
        actual = job.cwd / job.suite.curve.actual if job.suite.curve else None
        before, started, lacks_curve = actual and files.signature(actual), time.time(), False

        def afterwards() -> Iterator[Case]:
            nonlocal lacks_curve
            try:
                environment.watch.check()
            except CitasksError as error:
                yield job.problem("environment", *str(error).partition("\n")[::2])
            is_part = job.suite.pytest is not None and (
                job.is_split or job.effect.may_narrow or job.effect.narrows
            )
            lacks_curve = bool(actual and is_part and files.signature(actual) == before)
            yield from () if lacks_curve else self._check_curve(job, started)

        cell, recording = self.cell, self.recording
        conditions = resume.conditions(cell, self.suite, job, environment, recording.result)
        planned = [suite for suite in cell.suites if suite.name in recording.result.planned]
        must_run = resume.reason_to_run(self.suite, planned, recording.folder)
        result = run_suite(job, afterwards, Resumption(job, conditions, must_run))
        lacks_curve |= result.lacks_curve  # as it did in the run that it is kept from
        if lacks_curve and not (job.is_split or result.narrowed):  # its arguments left out no test after all
            self.recording.add_cases(job.suite.name + store.CURVE, list(self._check_curve(job, started)))
        in_one_shard = self.suite.name not in in_every_shard(cell.suites)
        return replace(result, lacks_curve=lacks_curve, in_one_shard=in_one_shard)

    def _reason_to_pass_over(self) -> str:
        recording = self.recording
        for name in self.suite.needs:
            if recording.has_failed(name) or name in recording.passed_over:
                return f"it needs the suite {name}, which did not pass"
        if recording.has_failed("steps"):
            return "a step of the noxfile failed"
        has_failure = not all(suite.ok for suite in recording.result.suites)
        if has_failure and self.selection.effect.stops_at_failure:
            return "-x stopped the cell at its first failure"
        return ""

    def _job(self, environment: Environment, paths: Mapping[str, str]) -> SuiteJob:
        project, cell_name, name = self.recording.project, self.recording.result.name, self.suite.name
        split_by = pinned_durations(project.reports, cell_name, name) if self.selection.shard else {}
        split_by |= read_durations(project.root / project.durations, cell_name, name)
        job = job_for(self.cell, self.suite, environment, paths, self.selection, self.recording.folder / name)
        if not self.selection.effect.debugs:  # pytest would not stop at a known failure
            job = replace(job, known=entries_for(project, self.cell))
        if self.suite.isolate:
            history, order_by = History(project.root), dict(split_by)
            with suppress(CitasksError):  # the merge replaces a damaged file
                order_by |= read_durations(project.reports / DURATIONS, cell_name, name)
            order_by |= history.durations(cell_name, name)
            job = replace(job, order_by=order_by, needs=history.needs(cell_name, name))
        return replace(job, rerun=self.rerun, split_by=split_by)

    def _check_curve(self, job: SuiteJob, started: float) -> Iterable[Case]:
        curve, result = job.suite.curve, self.recording.result
        if curve is None:
            return ()
        from citasks.curves.check import check_curve

        history = (
            job.root / curve.history
            if curve.history
            else History(job.root).trend(result.name, job.suite.name)
        )
        return check_curve(
            curve, job.cwd, not_before=started, suite_folder=job.folder, history=history, run=result.run
        )
