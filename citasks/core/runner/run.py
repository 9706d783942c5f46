"""Runs one suite. Whatever happens, it leaves a report."""

import time
from dataclasses import replace

from citasks.core.base import console, files, masking
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import SuiteResult
from citasks.core.base.temporary import sweep_temporary_folders
from citasks.core.reports import store
from citasks.core.reports.skips import LIMIT_ADVICE
from citasks.core.reports.text import counted
from citasks.core.runner import identity
from citasks.core.runner.arguments import Share, from_outside
from citasks.core.runner.artifacts import keep_artifacts
from citasks.core.runner.clean import clean
from citasks.core.runner.command import run_commands
from citasks.core.runner.jit_locks import remove_dead_locks
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.journal import FILE, Journal, remove_working_files, salvage
from citasks.core.runner.pytest_files import complete_last_failed, complete_own_junit
from citasks.core.runner.pytest_process import collect, find_hidden_tests
from citasks.core.runner.scratch import open_scratch
from citasks.core.runner.shared_process import run_in_shared_process
from citasks.core.runner.tracker import ResultTracker
from citasks.core.runner.worker_resources import list_workers, make_worker_variables


def run_job(job: SuiteJob) -> SuiteResult:
    """Run a suite. An interrupt leaves the journal open, for the cell to make the report from."""
    masking.add_variables(job.variables)  # an SDK's script or a noxfile may have set more
    (job.folder / FILE).unlink(missing_ok=True)  # a killed run's, which this one must not continue
    tracker = ResultTracker(job, Journal(job.folder))
    try:
        _clear_leftovers(job)
        _run_tests(tracker)
        _check_outcome(tracker)
        complete_own_junit(tracker)
        complete_last_failed(tracker)
    except (CitasksError, OSError) as error:
        message, _, detail = str(error).partition("\n")
        salvage(job.folder, tracker.journal, "the suite could not go on")
        tracker.add(job.problem("setup", message, detail), show=True)
        tracker.is_narrowed = _is_narrowed(tracker)
        tracker.may_lack_cases = True
    except BaseException:
        tracker.journal.close()  # the cell opens it again, and Windows deletes no open file
        raise
    finally:
        remove_dead_locks(job)  # after an interrupt, or else even a build outside citasks would wait
        keep_artifacts(job)
        job.debugger_flag.unlink(missing_ok=True)
    result = _write_result(tracker)
    try:
        for listener in job.additions.listeners:
            result = listener.end(tracker, result)
    finally:
        remove_working_files(job.folder, tracker.journal)
    return result


def _check_outcome(tracker: ResultTracker) -> None:
    """Add a case for whatever is wrong beyond the single tests."""
    job = tracker.job
    tracker.say_gpu_peak()
    tracker.is_narrowed = _is_narrowed(tracker)
    _require_tests(tracker)
    _limit_skips(tracker)
    try:
        if job.environment:
            job.environment.watch.check()
    except CitasksError as error:
        message, _, detail = str(error).partition("\n")
        tracker.add(job.problem("environment", message, detail), show=True)
    for listener in job.additions.listeners:
        for case in listener.check(tracker):
            tracker.add(case, show=True)


def _write_result(tracker: ResultTracker) -> SuiteResult:
    job = tracker.job
    seconds = time.monotonic() - job.started
    cases, properties = tracker.journal.cases(), tracker.journal.suite_properties
    result = store.write_suite(job.folder.parent, job.folder.name, cases, seconds, properties)
    result = replace(
        result, narrowed=tracker.is_narrowed, ranks=job.suite.ranks or 0, max_skipped=job.suite.max_skipped
    )
    if tracker.collection:
        result = replace(
            result,
            collected=identity.digest_collection(tracker.collection, tracker.trial_collection),
            durations=files.digest(job.split_by),
            idle=job.is_split and result.counts.ok and not (tracker.executed or job.suite.allow_empty),
        )
    return result


def _clear_leftovers(job: SuiteJob) -> None:
    open_scratch(job.folder)
    job.debugger_flag.unlink(missing_ok=True)
    sweep_temporary_folders()
    for lock in remove_dead_locks(job):
        console.warn(f"torch will wait for {lock}. Delete it if nothing is building that extension.")
    clean(job)


def _run_tests(tracker: ResultTracker) -> None:
    job = tracker.job
    if not job.cwd.is_dir():
        raise CitasksError(f"The suite's `cwd`, {job.cwd}, is no folder.", "Give it relative to the project.")
    workers = job.additions.workers = list_workers(job)  # "auto" is counted once
    variables = make_worker_variables(workers[0], job)
    if job.suite.programs:
        run_commands(tracker, variables)
        return
    hidden = find_hidden_tests(job)
    # The extra collections come first, as a session may empty the folders and reports that the tests write.
    if job.share.effect.may_narrow and not job.share.effect.narrows:
        outside = from_outside(job.variables)
        configured = {name: value for name, value in variables.items() if name not in outside}
        plain = replace(job, share=Share(), variables=configured)
        tracker.plain_collection, _ = collect(plain, find_hidden_tests(plain))
    if job.is_split:
        tracker.trial_collection, _ = collect(replace(job, variables=variables), hidden)
    if job.suite.has_workers:
        from citasks.core.runner.pool import Pool

        with Pool(tracker, workers) as pool:
            pool.run(hidden)
    else:
        run_in_shared_process(tracker, hidden, variables)
    if tracker.collection and tracker.trial_collection:
        for problem in identity.compare_collections(job, tracker.collection, tracker.trial_collection):
            tracker.add(problem, show=True)


def _is_narrowed(tracker: ResultTracker) -> bool:
    """Say whether the arguments left out tests. Where nothing shows that they did not, they did."""
    effect = tracker.job.share.effect
    ours, plain = tracker.collection, tracker.plain_collection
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
    if collection is None or job.suite.allow_empty or job.share.may_be_empty or tracker.journal.is_red:
        return
    if not collection.size:
        advice = (
            "Name the suite that has them with --suite"
            if job.share.arguments
            else "Correct `pytest` or `select`"
        )
        detail = f"The selection found none. {advice}, or set allow-empty = true."
        tracker.add(job.problem("no tests", "no test was selected", detail), show=True)
    elif not (tracker.executed or job.is_split or tracker.journal.stop):  # the merge judges shards together
        detail = "A suite that runs nothing proves nothing. Set allow-empty = true if that is expected here."
        tracker.add(job.problem("no tests", "every test was skipped", detail), show=True)


def _limit_skips(tracker: ResultTracker) -> None:
    """Fail a suite, or a shard, that is past `max-skipped` by itself. The merge adds up the shards."""
    limit = tracker.job.suite.max_skipped
    if limit is None:
        return
    skips = sum(case.is_skip for case in tracker.journal.cases())
    if skips > limit:
        message = f"the suite has {counted(skips, 'skip')}, and `max-skipped` is {limit}"
        tracker.add(tracker.job.problem("max-skipped", message, LIMIT_ADVICE), show=True)
