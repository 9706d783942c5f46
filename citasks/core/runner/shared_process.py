"""Runs a suite whose tests share a process. After a crash, the rest go on in a new one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from citasks.core.base import console, masking
from citasks.core.base.cores import usable_cores
from citasks.core.base.results import Case, CaseKind, Outcome
from citasks.core.runner import identity
from citasks.core.runner.events import PROCESS_FAULTS, Events, joined
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.process_exit import AFTER_NO_REPORT, AFTER_WRONG_CODE
from citasks.core.runner.pytest_process import NO_TESTS_COLLECTED, PytestProcess, start_pytest
from citasks.core.runner.tracker import ResultTracker, report_leaks
from citasks.core.runner.worker_resources import THREAD_VARIABLES

INTERRUPTED = 2  # pytest's exit code when the plugin ends the session after a fault of CUDA
NOT_RETRIED = (
    "It is not retried, as the process that tests share ended before its teardowns and thresholds. "
    "To retry a crash or a timeout, give the suite `isolate = true`."
)


def run_in_shared_process(
    tracker: ResultTracker, extra_test_ids: Sequence[str], variables: Mapping[str, str]
) -> None:
    pending: list[str] | None = None
    while pending is None or (pending and not tracker.should_stop()):
        if pending:
            console.say(f"Going on in a new process, with {len(pending)} left.")
        with start_pytest(
            tracker.job,
            "run",
            variables=variables,
            extra_test_ids=extra_test_ids,
            only=pending,
            retries=tracker.job.suite.retries,
            xdist_threads=_order_xdist_threads(tracker.job, variables),
        ) as pytest:
            results = _follow_process(pytest, tracker)
            crashed = _account_for_ending(pytest, tracker, results)
        if (pytest.events.has_lost_a_test or pytest.killed_pids) and not results.bad:
            tracker.add_lost_verdict()
        if tracker.collection is None:
            return
        again = pytest.events.collection
        if pending and again and not again.halted:
            lost = [test for test in pending if test not in again.targets]
            if lost:
                tracker.add(identity.blame_random_ids(tracker.job, lost), show=True)
                tracker.journal.halt(identity.MISSING)
        pending = [test for test in tracker.collection.targets if not tracker.journal.tries(test)]
        if tracker.collection.halted:
            tracker.journal.halt("collection failed")
        elif pending and not (crashed or tracker.should_stop()):
            tracker.journal.halt(
                "pytest stopped before it", Outcome.SKIPPED if results.bad else Outcome.ERROR
            )


def _order_xdist_threads(job: SuiteJob, variables: Mapping[str, str]) -> dict[str, object] | None:
    """Say what guest/xdist_threads.py may share out, unless the user has chosen a number of threads."""
    if any(name in job.variables for name in THREAD_VARIABLES):
        return None
    defaults = {name: variables.get(name) for name in THREAD_VARIABLES if name not in job.suite.unset}
    return {"cores": usable_cores(), "defaults": defaults}


class _ProcessResults:
    """What one process has reported."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self.tests: dict[str, Outcome] = {}
        self.bad = 0

    def add(self, case: Case, tracker: ResultTracker, *, show: bool) -> None:
        if case.outcome.is_bad and self._events.shared_teardowns[case.test_id]:
            case = tracker.blame_shared_teardown(case)
        if case.test_id in self._events.retried:
            namesake = self.tests.get(case.test_id)  # the outcome of another test with the same id
            if namesake and not namesake.is_bad:
                del self.tests[case.test_id]
            tracker.add(case, show=True, shown=self._events.shown)
            return
        if case.test_id:
            show |= tracker.wants_retry(case.test_id)
            tracker.final.add(case.test_id)
            # pytest lets tests share an id. The second is no retry, and makes up for no failure of the first.
            earlier = self.tests.get(case.test_id)
            if earlier and (earlier.is_bad or case.outcome is Outcome.SKIPPED):
                return
            self.tests[case.test_id] = case.outcome
        # Only what pytest's exit code reflects is counted. It takes a tolerated failure for an expected one.
        is_known_to_pytest = case.kind not in (CaseKind.WRONG_IMPORT, CaseKind.PROBLEM)
        if is_known_to_pytest and tracker.judge(case).outcome.is_bad:
            self.bad += 1
        checked = identity.check_case(case, tracker.collection, self._events)
        tracker.add(checked, show=show or checked is not case, shown=self._events.shown)


def _follow_process(pytest: PytestProcess, tracker: ResultTracker) -> _ProcessResults:
    results = _ProcessResults(pytest.events)
    while not pytest.supervised.ending:
        pytest.supervised.wait()
        pytest.supervised.show_output()
        for case in pytest.read():
            if pytest.events.collection:
                tracker.plan(pytest.events.collection)
            results.add(case, tracker, show=case.kind in PROCESS_FAULTS)
        if pytest.events.collection:
            tracker.plan(pytest.events.collection)
        pytest.enforce_timeouts()
    tracker.executed += pytest.events.expected_failures
    return results


def _account_for_ending(pytest: PytestProcess, tracker: ResultTracker, results: _ProcessResults) -> bool:
    """Hold the process's end against its results. Says whether a test has cut its life short."""
    ending, job = pytest.supervised.ending, pytest.job
    assert ending
    output = pytest.supervised.take_output()
    with (job.folder / "pytest.log").open("a", encoding="utf-8") as log:
        log.write(masking.mask(output + report_leaks(f"suite {job.suite.name}", ending.leaks)))
    if pytest.events.running or pytest.events.is_spoiled or ending.code < 0:
        tracker.is_one_session = False
    if pytest.events.running or (pytest.killed_pids and ending.code < 0):
        xdist_went_on = ending.code >= 0 and tracker.collection and tracker.collection.has_xdist
        how = "its xdist worker crashed" if xdist_went_on else f"{ending} during the test"
        for test, running in list(pytest.events.running.items()):
            if test in pytest.killed or running.pid not in pytest.killed_pids:  # else it got another's kill
                case = pytest.abandon(test, how)
                if job.suite.retries:
                    case = replace(case, detail=joined(case.detail, NOT_RETRIED))
                if not case.output:  # the report gets the process's, which the terminal has had
                    case = replace(case, output=output[-4000:])
                    pytest.events.shown.append(replace(case, detail=""))
                results.add(case, tracker, show=True)
        return True
    if pytest.events.is_spoiled:
        console.say("CUDA does not recover from that error.")
        if ending.code not in (0, INTERRUPTED) and not results.bad:
            message = f"after a fault of CUDA, {ending}, although no test failed"
            tracker.add(job.problem("exit code", message, output[-20_000:]), show=False)
        return True
    leftovers = pytest.events.take_leftovers()
    if leftovers:
        console.say(leftovers)
    detail = joined(leftovers, output[-20_000:])
    why = pytest.explain_ending(ending)
    is_green_exit = ending.code == 0 or (ending.code == NO_TESTS_COLLECTED and not results.tests)

    def add_problem(name: str, message: str, usual_next_step: str = "") -> None:
        next_step = pytest.advise_on_ending(usual_next_step)
        if next_step:  # the case itself is not shown, as pytest's output has just been
            console.error(f"{message}.\n{next_step}")
        tracker.add(job.problem(name, message, joined(next_step, detail)), show=False)

    if pytest.events.stuck:
        add_problem("exit", why)
    elif pytest.events.collection is None and not results.bad:
        add_problem("pytest", f"pytest reported nothing: {why}", AFTER_NO_REPORT)
    elif ending.code < 0 and not pytest.process_killed and results.bad:
        add_problem("exit code", f"{why} outside any test")
    elif is_green_exit == bool(results.bad):
        verdict = "some tests failed" if results.bad else "no test failed"
        add_problem("exit code", f"{why}, although {verdict}", AFTER_WRONG_CODE)
    return False
