"""Begins, records and publishes a cell's result, however its run ends."""

import os
import shutil
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from citasks.core import summary
from citasks.core.base import console, files, host, process
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import (
    EDITABLE,
    SETUP,
    Case,
    CaseKind,
    CellResult,
    EnvironmentRecord,
    Outcome,
    Request,
    Step,
    SuiteResult,
)
from citasks.core.base.temporary import temporary_folder
from citasks.core.config.model import Cell, Project
from citasks.core.config.suites import Suite
from citasks.core.environment.checkout import Checkout, checkout_fingerprint
from citasks.core.part import parts
from citasks.core.publishing import announce, merge_ended_runs
from citasks.core.recovery import recover_cell, salvage_suites
from citasks.core.reports import reruns, store
from citasks.core.reports.findings import CellSummary
from citasks.core.reports.masked_folder import mask_reports
from citasks.core.reports.publish import write_unfinished
from citasks.core.runner.arguments import from_outside
from citasks.core.selection import Selection

Flags = Mapping[str, str]  # see `Selection.flags`
NO_FLAGS: Flags = {}
LONGEST_INSIDE = 130  # characters, about, of the path of a test's log within its cell's folder


class Recording:
    """A cell's result while it runs. Every change is saved at once, in case the process is killed."""

    def __init__(
        self,
        project: Project,
        folder: Path,
        result: CellResult,
        rerun: Sequence[str],
        flags: Flags = NO_FLAGS,
    ) -> None:
        self.project = project
        self.result = result
        self.rerun = tuple(rerun)
        self.passed_over: set[str] = set()  # suites that an earlier failure kept from running
        self.own_steps: list[Case] = []
        self.folder = folder
        self.checkout = Checkout()  # as it was before the tests
        self.was_interrupted = False
        self.follow_ups: list[Callable[[], None]] = []  # a cell's session calls them after its merge
        self.fails_merge = False  # a part has failed the merge that followed it
        self.is_discarded = False  # it turned out to be a listing, and leaves no report
        self.selects_all = False  # its arguments can at most stop it early
        self.awaits_summary = False  # which then tells its errors, outside any fold of the log
        self.held_errors: dict[tuple[str, str], str] = {}  # for that summary, by suite and case
        self._flags = flags

    @property
    def passed(self) -> bool:
        return not (self.result.fails_the_run or self.fails_merge)

    def update(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)
        store.save_cell(self.folder, self.result)

    def settle(self, *, narrowed: bool) -> None:
        """Move the run to its folder among the reports, in place of the results that it is asked for."""
        reports, result = self.project.reports, replace(self.result, narrowed=narrowed)
        folder = store.folder_of(reports, result)
        try:
            recover_cell(folder)
            carried = [
                name for part in parts().values() for name in part.carry_over(reports, result, self._flags)
            ]
            reruns.begin_cell(reports, result, carried)
            for suite in result.suites:
                files.remove_tree(folder / suite.name, ignore_errors=True)
                shutil.move(self.folder / suite.name, folder / suite.name)
            for lock in self.folder.glob("pylock*.toml"):
                shutil.copyfile(lock, folder / lock.name)
            self.folder = folder
            self._flags = NO_FLAGS  # nothing is carried over twice
            self.update(narrowed=narrowed)
            reruns.replace_other_splits(reports, result)
            write_unfinished(reports, result)
        except PermissionError as error:
            raise _not_ours(folder, error) from None

    def has_proven_whole(self) -> bool:
        """Say whether arguments that might have narrowed the run have left out no test after all."""
        result = self.result
        suites = [suite for suite in result.suites if suite.name in result.request.planned]
        if not result.narrowed or result.request.editable or any(suite.narrowed for suite in suites):
            return False
        for suite in suites:
            cases = store.read_suite(self.folder / suite.name, result, suite.name).cases
            if any(case.kind is CaseKind.NOT_RUN for case in cases):
                return False
            skipped = reruns.find_newly_skipped(self.project.reports, result, suite.name, cases)
            if skipped and not self.selects_all:
                console.say(f"This run counts as narrowed: it skipped {skipped}, which ran last time.")
                return False
        return self.selects_all or any(suite.collected for suite in suites)

    def add(self, suite: SuiteResult) -> None:
        others = (other for other in self.result.suites if other.name != suite.name)
        self.update(suites=(*others, suite))

    def add_cases(self, suite: str, cases: Sequence[Case]) -> None:
        cases = [replace(case, rerun=case.rerun or process.show(self.rerun)) for case in cases]
        result = store.write_suite(self.folder, suite, cases, sum(case.seconds for case in cases))
        self.add(replace(result, narrowed=self.result.narrowed and suite in self.result.request.required))

    def add_error(self, suite: str, name: str, error: BaseException) -> None:
        self.tell_error(suite, name, error)
        self.add_cases(suite, [replace(Case.of_error(suite, name, error), kind=CaseKind.PROBLEM)])

    def tell_error(self, suite: str, name: str, error: BaseException) -> None:
        """Have the log say a case's error once: in the run's summary, or at once if none will follow."""
        if self.is_discarded or not self.awaits_summary:
            console.error(str(error))
            return
        self.held_errors[suite, name] = str(error)
        if suite != SETUP:
            console.say(f"The summary below has the error of {suite}.")

    def add_excuse(self, suite: str, reason: str) -> None:
        case = Case(suite, suite, Outcome.SKIPPED, message=reason, kind=CaseKind.EXCUSED)
        self.add(replace(store.write_suite(self.folder, suite, [case], 0.0), excuse=reason))

    def note_environment(self, environment: EnvironmentRecord) -> None:
        self.update(environment=environment)
        summary.show_environment(environment)

    def has_failed(self, suite: str) -> bool:
        return any(result.name == suite and not result.ok for result in self.result.suites)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        started, ok = time.monotonic(), False
        try:
            with console.fold(name):
                yield
            ok = not self.has_failed(name)
        finally:
            mask_reports(self.project.reports, [self.folder])  # now, as the run may yet be killed
            self.update(steps=(*self.result.steps, Step(name, time.monotonic() - started, ok)))


def blank_result(cell: Cell, selection: Selection, planned: Iterable[Suite] = ()) -> CellResult:
    """Return what is known of a cell's result before it starts: above all, what it is asked for."""
    profile = selection.profile
    request = Request(
        planned=tuple(suite.name for suite in planned),
        required=tuple(suite.name for suite in cell.suites),
        only=selection.names,
        selection=files.digest(selection.arguments, from_outside(os.environ), selection.editable)[:8],
        editable=selection.editable,
        by_default=selection.by_default,
        profile=profile.name if profile and selection.covers(profile, cell) else "",
    )
    return CellResult(
        cell.id,
        cell.name,
        axes=cell.axes,
        shard=selection.shard,
        advisory=cell.settings.advisory,
        request=request,
        narrowed=selection.has_arguments or selection.editable,
    )


@contextmanager
def begin(
    project: Project,
    result: CellResult,
    rerun: Sequence[str] = (),
    flags: Flags = NO_FLAGS,
    *,
    waits: bool = False,
) -> Iterator[Recording]:
    """Replace what the run is asked for with an unfinished report, and keep other runs of the cell out.

    A run that `waits` for pytest's word on its arguments replaces nothing until it is settled.
    """
    folder = store.cell_folder(project.reports, result.name, result.shard)
    host.check_path_room(folder, LONGEST_INSIDE)
    console.announce_secrets()
    sources = (
        EDITABLE
        if result.request.editable
        else checkout_fingerprint(project)
        if result.request.required
        else ""
    )
    result = replace(result, sources=sources)
    with ExitStack() as held:
        try:
            held.enter_context(files.locked(store.run_lock(folder), waiting_for=f"running {result.id}"))
        except PermissionError as error:
            raise _not_ours(folder, error) from None
        recording = Recording(project, held.enter_context(temporary_folder()), result, rerun, flags)
        if not waits:
            recording.settle(narrowed=result.narrowed)
        yield recording


@contextmanager
def record(
    project: Project,
    result: CellResult,
    rerun: Sequence[str] = (),
    *,
    summarize: bool = True,
    merges: bool = True,
    flags: Flags = NO_FLAGS,
    waits: bool = False,
) -> Iterator[Recording]:
    """Begin a cell's report, and finish and publish it however the block ends.

    An expected error becomes a case in the report, and is not raised. Unless this `merges`, the caller
    must call `merge_ended_runs`, which it may put off until its last cell.
    """
    with ExitStack() as held:
        # This comes once the cell's lock is free, or two runs that end together would leave it to each other.
        folders = [store.folder_of(project.reports, replace(result, narrowed=kind)) for kind in (False, True)]
        held.callback(mask_reports, project.reports, folders)
        recording = held.enter_context(begin(project, result, rerun, flags, waits=waits))
        recording.awaits_summary = summarize
        recording.checkout = Checkout.of(project.root)
        try:
            yield recording
            if recording.has_proven_whole():
                recording.settle(narrowed=False)
        except (CitasksError, OSError) as error:
            _cut_short(recording, error)
        except KeyboardInterrupt as interrupt:
            recording.was_interrupted = True
            name = signal.Signals(getattr(interrupt, "signal_number", signal.SIGINT)).name
            _cut_short(recording, CitasksError(f"the run was interrupted by {name}"))
            raise
        except BaseException as error:
            _cut_short(recording, CitasksError(f"citasks itself failed: {error!r}"))
            raise
        finally:
            if not recording.is_discarded:
                recording.awaits_summary = False
                _finish(recording)
                announce(CellSummary(project, recording.result, recording), summarize=summarize)
                if merges:
                    recording.fails_merge = not merge_ended_runs(project)


def _not_ours(folder: Path, error: PermissionError) -> CitasksError:
    return CitasksError(
        f"Cannot replace the last report of {folder.name} in {folder.parent}: {error}.",
        "Another user, or a container that ran as root, wrote it. Delete that folder.",
    )


def _finish(recording: Recording) -> None:
    reports = recording.project.reports
    if recording.folder.parent != reports:  # it ended before pytest could be asked
        recording.settle(narrowed=True)
    reruns.replace_other_splits(reports, recording.result)  # those that were still running
    recording.update(finished=True)


def _cut_short(recording: Recording, error: BaseException) -> None:
    salvaged = salvage_suites(recording.folder, str(error).partition("\n")[0])
    for suite in salvaged:
        recording.add(suite)
    if all(suite.counts.ok for suite in salvaged):
        steps = recording.result.steps
        recording.add_error(SETUP, steps[-1].name if steps and not steps[-1].ok else "run", error)
