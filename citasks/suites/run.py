"""Runs one suite. Whatever happens, it leaves a report."""

import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from citasks import console, files, masking
from citasks.errors import CitasksError
from citasks.reports.junit import JUnitSuite
from citasks.reports.junit.write import writing
from citasks.results import Case, SuiteResult
from citasks.suites import coverage, identity, known_failures
from citasks.suites.arguments import Effect, from_outside
from citasks.suites.artifacts import keep_artifacts
from citasks.suites.clean import clean
from citasks.suites.command import run_command
from citasks.suites.jit_locks import remove_dead_locks
from citasks.suites.job import SuiteJob, suite_variables
from citasks.suites.journal import FILE, Journal, salvage, write_report
from citasks.suites.pytest_process import collect, find_hidden_tests
from citasks.suites.resuming import Resumption
from citasks.suites.scratch import open_scratch, process_folder
from citasks.suites.seats import take_seats
from citasks.suites.shared_process import run_in_shared_process
from citasks.suites.tracker import ResultTracker
from citasks.temporary import sweep_temporary_folders


def run_suite(
    job: SuiteJob, afterwards: Callable[[], Iterable[Case]] = tuple, resumption: Resumption | None = None
) -> SuiteResult:
    """Run a suite.

    `afterwards` gives further cases once the tests have run. An interrupt leaves the journal open, for the
    cell to make the report from.
    """
    resumption = resumption or Resumption(job)
    if kept := resumption.keep_whole():
        return kept
    job = replace(job, variables=suite_variables(job), passed=resumption.passes())
    masking.add_variables(job.variables)  # an SDK's script or a noxfile may have set more
    (job.folder / FILE).unlink(missing_ok=True)  # a killed run's, which this one must not continue
    tracker = ResultTracker(
        coverage.measured(job) if job.suite.coverage else job, Journal(job.folder), resumption
    )
    has_coverage = False
    try:
        open_scratch(job.folder)
        job.debugger_flag.unlink(missing_ok=True)
        _clear_leftovers(job)
        _run_tests(tracker)
        tracker.say_gpu_peak()
        _require_tests(tracker)
        for case in afterwards():
            tracker.add(case, show=True)
        has_coverage = job.suite.coverage and coverage.combine(tracker)
        _complete_own_junit(tracker)
    except (CitasksError, OSError) as error:
        message, _, detail = str(error).partition("\n")
        salvage(job.folder, tracker.journal, "the suite could not go on")
        tracker.add(job.problem("setup", message, detail), show=True)
    finally:
        remove_dead_locks(job)  # after an interrupt, or else even a build outside citasks would wait
        keep_artifacts(job)
        job.debugger_flag.unlink(missing_ok=True)
    narrowed = _is_narrowed(tracker)
    known = known_failures.with_states(job, tracker.journal.cases(), tracker.collection, is_narrowed=narrowed)
    result = write_report(job.folder, tracker.journal, time.monotonic() - job.started)
    result = replace(
        result, narrowed=narrowed, known=known, has_coverage=has_coverage, ranks=job.suite.ranks or 0
    )
    resumption.end()
    if tracker.collection is None:
        return result
    idle = job.is_split and result.counts.ok and not (tracker.executed or job.suite.allow_empty)
    collected = identity.digest(tracker.collection, tracker.trial_collection)
    return replace(result, collected=collected, durations=files.digest(job.split_by), idle=idle)


def _clear_leftovers(job: SuiteJob) -> None:
    sweep_temporary_folders()
    for lock in remove_dead_locks(job):
        console.warn(f"torch will wait for {lock}. Delete it if nothing is building that extension.")
    clean(job)


def _run_tests(tracker: ResultTracker) -> None:
    job = tracker.job
    if not job.cwd.is_dir():
        raise CitasksError(f"The suite's `cwd`, {job.cwd}, is no folder.", "Give it relative to the project.")
    with take_seats(job) as (seats, locks):
        tracker.job = replace(job, locks=locks)
        if job.suite.command:
            run_command(tracker, seats[0].variables)
            return
        hidden = find_hidden_tests(job)
        # These come first, as a session may empty the folders and reports that the tests write.
        first_worker = replace(tracker.job, variables=seats[0].variables)
        if job.effect.may_narrow and not job.effect.narrows:
            outside = from_outside(job.variables)
            variables = {name: value for name, value in seats[0].variables.items() if name not in outside}
            plain = replace(first_worker, arguments=(), effect=Effect(), variables=variables)
            tracker.plain_collection, _ = collect(plain, find_hidden_tests(plain))
        if job.is_split:
            tracker.trial_collection, _ = collect(first_worker, hidden)
        if job.suite.has_workers:
            from citasks.suites.pool import Pool

            with Pool(tracker, seats) as pool:
                pool.run(hidden)
        else:
            run_in_shared_process(tracker, hidden, seats[0].variables)
    if tracker.collection and tracker.trial_collection:
        for problem in identity.compare(job, tracker.collection, tracker.trial_collection):
            tracker.add(problem, show=True)


def _complete_own_junit(tracker: ResultTracker) -> None:
    """Write the file that the suite asks pytest for, if no one pytest has seen all of its results."""
    job, collection = tracker.job, tracker.collection
    if tracker.is_one_session or not (collection and collection.junit_file):
        return
    draft, target = process_folder(job.folder) / "junit.xml", job.cwd / collection.junit_file
    with writing(draft, "pytest tests") as writer:
        writer.add(
            JUnitSuite(job.suite.name, seconds=time.monotonic() - job.started), tracker.journal.cases()
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(draft, target)  # through a link or into a device, as pytest writes


def _is_narrowed(tracker: ResultTracker) -> bool:
    """Say whether the arguments left out tests. Where nothing shows that they did not, they did."""
    effect, ours, plain = tracker.job.effect, tracker.collection, tracker.plain_collection
    if effect.narrows or not effect.may_narrow:
        return effect.narrows
    if ours and not plain:
        console.say("This run counts as narrowed: without its arguments, the suite cannot be collected.")
    if not (ours and plain):
        return True
    newly_skipped = set(ours.marked_skip).intersection(plain.parameters).difference(plain.marked_skip)
    return bool(newly_skipped or plain.missing_from(ours))


def _require_tests(tracker: ResultTracker) -> None:
    job, collection = tracker.job, tracker.collection
    if collection is None or job.suite.allow_empty or job.may_be_empty or tracker.journal.is_red:
        return
    if not collection.size:
        narrowed = (
            "Name the suite that has them with --suite, or set" if job.arguments else "Correct it, or set"
        )
        detail = f"The selection found none. {narrowed} allow-empty = true."
        tracker.add(job.problem("no tests", "no test was selected", detail), show=True)
    elif not (tracker.executed or job.is_split or tracker.journal.stop):  # the merge judges shards together
        detail = "A suite that runs nothing proves nothing. Set allow-empty = true if that is expected here."
        tracker.add(job.problem("no tests", "every test was skipped", detail), show=True)
