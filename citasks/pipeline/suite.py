"""Runs a suite as a step of a cell: gives it its data, requirements and durations, and checks its curve."""

import re
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from citasks import console
from citasks.config import placeholders
from citasks.config.model import Cell
from citasks.config.suites import Suite
from citasks.environment.prepare import Environment, suite_environment
from citasks.errors import CitasksError, UsageError, did_you_mean
from citasks.pipeline.recording import Recording
from citasks.pipeline.selection import Selection
from citasks.reports.durations import DURATIONS, read_durations
from citasks.reports.history import history_folder
from citasks.results import Case, Outcome
from citasks.suites.job import SuiteJob
from citasks.suites.run import run_suite


class SuiteData:
    """The data and mounts of a cell. What `suites` need is downloaded while the environment is made."""

    def __init__(self, cell: Cell, suites: Sequence[Suite]) -> None:
        self._cell = cell
        self._fetches: dict[str, Future[Path]] = {}
        for name in (name for suite in suites for name in suite.data or ()):
            self._start(name)

    def provide(self, suite: Suite) -> dict[str, str]:
        """Wait for the suite's data and mount its mounts. Returns the values of their placeholders."""
        data = {f"data.{name}": str(self.data(name)) for name in suite.data or ()}
        return data | {f"mounts.{name}": str(self.mount(name)) for name in suite.mounts}

    def data(self, name: str) -> Path:
        _check_name("data", name, self._cell.data)
        fetch = self._start(name)
        if not fetch.done():
            console.say(f"Waiting for the data {name!r}")
        return fetch.result()

    def mount(self, name: str) -> Path:
        from citasks.data.mounts import mount

        _check_name("mounts", name, self._cell.mounts)
        return mount(self._cell.mounts[name], self._cell.root)

    def _start(self, name: str) -> Future[Path]:
        if name not in self._fetches:
            self._fetches[name] = Future()
            # A daemon, so that an interrupt does not wait for a download.
            threading.Thread(target=self._fetch, args=[name], daemon=True).start()
        return self._fetches[name]

    def _fetch(self, name: str) -> None:
        try:
            from citasks.data.fetch import fetch

            self._fetches[name].set_result(fetch(self._cell.data[name], self._cell.root, quiet=True))
        except BaseException as error:
            self._fetches[name].set_exception(error)


def _check_name(table: str, name: str, known: Mapping[str, object]) -> None:
    if name not in known:
        raise UsageError(f"There is no [tool.citasks.{table}.{name}].", did_you_mean(name, known))


@dataclass(frozen=True)
class SuiteStep:
    recording: Recording
    cell: Cell
    suite: Suite
    selection: Selection
    rerun: tuple[str, ...]

    def run(self, base: Environment, suite_data: SuiteData) -> None:
        """Run the suite. What goes wrong here is this suite's error, and the other suites still run."""
        cell, name = self.cell, self.suite.name
        refresh, in_place = self.selection.refresh, self.selection.in_place
        with self.recording.step(name):
            if why := self._reason_to_pass_over():
                console.say(f"Not run: {why}.")
                self.recording.add_cases(name, [Case.not_run(name, name, Outcome.SKIPPED, why)])
                self.recording.passed_over.add(name)
                return
            try:
                paths = suite_data.provide(self.suite)
                with suite_environment(cell, self.suite, base, refresh=refresh, in_place=in_place) as own:
                    job, started = self._job(own, paths), time.time()
                    self.recording.add(run_suite(job, lambda: self._check_curve(job, started)))
            except (CitasksError, OSError) as error:
                self.recording.add_error(name, "setup", error)

    def _reason_to_pass_over(self) -> str:
        recording = self.recording
        for name in self.suite.needs:
            if recording.has_failed(name) or name in recording.passed_over:
                return f"it needs the suite {name}, which did not pass"
        if recording.has_failed("steps"):
            return "a step of the noxfile failed"
        if self.selection.stops_at_failure and not all(each.counts.ok for each in recording.result.suites):
            return "-x stopped the cell at its first failure"
        return ""

    def _job(self, environment: Environment, paths: Mapping[str, str]) -> SuiteJob:
        project, cell_name, name = self.recording.project, self.recording.result.name, self.suite.name
        gpu = re.sub(r"[^a-z0-9]+", "-", next(iter(environment.record.devices), "cpu").lower()).strip("-")
        committed = order_by = read_durations(project.root / project.durations, cell_name, name)
        if self.suite.isolate:
            with suppress(CitasksError):  # the merge replaces a damaged file
                order_by = {**committed, **read_durations(project.reports / DURATIONS, cell_name, name)}
        return SuiteJob(
            suite=placeholders.fill(self.suite, {**paths, "gpu": gpu}),
            root=project.root,
            folder=self.recording.folder / name,
            python=environment.python,
            variables=environment.variables,
            rerun=self.rerun,
            arguments=self.selection.arguments,
            package=self.cell.settings.package or "",
            shard=None if self.suite.command else self.selection.shard,
            split_by=committed,
            order_by=order_by,
        )

    def _check_curve(self, job: SuiteJob, started: float) -> Iterable[Case]:
        curve, result = job.suite.curve, self.recording.result
        if curve is None:
            return ()
        from citasks.curves.check import check_curve

        in_cache = history_folder(job.root, result.name) / f"{job.suite.name}.json"
        history = job.root / curve.history if curve.history else in_cache
        return check_curve(
            curve, job.cwd, not_before=started, suite_folder=job.folder, history=history, run=result.run
        )
