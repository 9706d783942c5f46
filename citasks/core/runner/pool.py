"""Runs a suite that has `isolate` or `ranks`: workers take its tests from a queue."""

import math
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from itertools import zip_longest

from citasks.core.base import console
from citasks.core.base.results import Outcome
from citasks.core.runner import identity
from citasks.core.runner.additions import WorkerResources
from citasks.core.runner.events import PROCESS_FAULTS, Collection, Events, joined
from citasks.core.runner.group import Group
from citasks.core.runner.preloads import COLLECTION
from citasks.core.runner.pytest_process import NO_TESTS_COLLECTED
from citasks.core.runner.tracker import ResultTracker, report_leaks
from citasks.core.runner.worker import Attempt, SharedState, TestOrder, Worker

_COVERAGE_TABLE = re.compile(r"(?ms)^\S+ coverage: platform .*?(?=^[^\n]* in [\d.]+s\b|\Z)")


class Pool(ExitStack):
    def __init__(self, tracker: ResultTracker, resources: Sequence[WorkerResources]) -> None:
        super().__init__()
        self._tracker, self._job = tracker, tracker.job
        self._shared = SharedState(tracker.job)
        self._workers = [self.enter_context(Worker(self._shared, share)) for share in resources]
        self._times: list[tuple[float, float]] = []  # each attempt's seconds, and its overhead
        self._places: dict[str, int] = {}  # in pytest's order
        # The tests that wait are kept twice: in the order that we prefer, and in pytest's with their places.
        self._queue: OrderedDict[str, None] = OrderedDict()
        self._waiting: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, extra_test_ids: Sequence[str]) -> None:
        suite, first = self._job.suite, self._workers[0]
        if not suite.isolate:
            role = "follow"
        elif suite.start == "fresh":
            role = "collect"
        else:
            role = "serve"
        # Only the first worker may erase pytest-cov's old data: no test runs until it has collected.
        first.start_server(role, extra_test_ids=extra_test_ids)
        if role != "collect":
            for worker in self._workers[1:]:
                worker.start_server(role, extra_test_ids=extra_test_ids, is_continued=True)
        collection = self._collect(first)
        if collection is None or not collection.targets:
            self._check_end(first.stop_server())
            return
        self._places = {test: place for place, test in enumerate(collection.targets)}
        self._waiting.update(self._places)
        tests = list(collection.targets)
        if suite.isolate:
            self._choose_start_method()
            if len(self._workers) > 1:
                tests = _interleave_files(tests)
            tests.sort(key=lambda test: -self._job.order_by.get(test, math.inf))
        elif suite.retries:
            console.say("No test is retried: a suite with `ranks` needs `isolate` for that.")
        self._queue = OrderedDict.fromkeys(tests)
        self._run_queue(collection)
        if collection.has_pytest_cov and not self._job.is_overdue:
            self._report_coverage(first)
        if suite.isolate:
            self._say_overhead()

    def _run_queue(self, collection: Collection) -> None:
        with ExitStack() as bar, ThreadPoolExecutor(len(self._workers)) as threads:
            self._tracker.advance = bar.enter_context(
                console.progress(self._job.suite.name, len(self._queue))
            )
            try:
                work = {threads.submit(self._run_worker, worker, collection) for worker in self._workers}
                while work:
                    finished, work = wait(work, 0.1, FIRST_EXCEPTION)
                    for done in finished:
                        done.result()
                    if self._job.was_debugged:
                        bar.close()
            except BaseException:
                self._shared.cancel.set()
                raise

    def _collect(self, worker: Worker) -> Collection | None:
        tracker, server = self._tracker, worker.server
        assert server
        worker.ready_message()
        for rank in server.ranks:
            for case in rank.cases:
                tracker.add(case, show=case.outcome.is_bad)
        collection = server.ranks[0].events.collection
        self._learn_imports([rank.events for rank in server.ranks], COLLECTION)
        collections = [rank.events.collection for rank in server.ranks if rank.events.collection]
        if collection:
            tracker.plan(collection)
            lost = [test for other in collections[1:] for test in other.missing_from(collection)]
            if lost:
                tracker.add(identity.blame_random_ids(self._job, lost), show=True)
        silent = [rank for rank in server.ranks if not rank.events.collection]
        if silent and not tracker.journal.is_red:
            rank = min(silent, key=lambda rank: bool(rank.process_killed))
            message = f"pytest reported nothing: {rank.explain_ending(rank.supervised.ending)}"
            detail = joined(rank.events.take_leftovers(), rank.supervised.take_output())
            tracker.add(self._job.problem("pytest", message, detail), show=True)
        if collection and (silent or any(collected.halted for collected in collections)):
            tracker.journal.halt("collection failed")
            return None
        return collection

    def _choose_start_method(self) -> None:
        """Keep the servers that it is safe to fork from, and say which those are."""
        ready = self._workers[0].ready_message()
        why = f"after collection, {ready['obstacle']}"
        if not ready["obstacle"]:
            console.say("Each test is forked from a process that has collected the suite.")
            for file, obstacle in ready["spoilers"].items():
                console.say(f"Each test of {file} imports that module itself: after its import, {obstacle}.")
            return
        if self._job.suite.start == "fresh":
            why = 'the suite has start = "fresh"'
        else:
            for worker in self._workers:
                worker.stop_server()
                worker.start_server("preload")
            obstacle = self._workers[0].ready_message()["obstacle"]
            if not obstacle:
                console.say(f"Each test is forked from a process that has only imported libraries: {why}.")
                return
            why += f"; and after importing pytest, {obstacle}"
        for worker in self._workers:
            worker.use_new_interpreters()
        console.say(f"Each test starts a new interpreter: {why}.")

    def _run_worker(self, worker: Worker, collection: Collection) -> None:
        tracker = self._tracker
        while not tracker.should_stop():
            order = self._take_next_test()
            if order is None:
                break
            test = order.test
            if not self._job.suite.isolate:  # a failure ends its ranks, and new ones lack what broke the test
                tracker.final.add(test)
            self._record_attempt(worker.run(order, collection))
            while tracker.wants_retry(test) and not tracker.should_stop():
                self._record_attempt(worker.run(replace(order, is_retry=True), collection))
        self._check_end(worker.stop_server())

    def _record_attempt(self, attempt: Attempt) -> None:
        case, tracker = attempt.case, self._tracker
        self._learn_imports(attempt.events, self._places[case.test_id])
        if case.outcome.is_bad and attempt.failed_shared_teardown and not self._job.suite.isolate:
            case = tracker.blame_shared_teardown(case)
        self._times.append((case.seconds, attempt.overhead))
        if any(events.expected_failures for events in attempt.events):
            tracker.executed += 1
        tracker.add(case, show=True)
        for problem in attempt.problems:
            tracker.add(problem, show=True)
        has_failed = tracker.journal.outcome(case.test_id) in (Outcome.FAILED, Outcome.ERROR)
        is_tolerated = case.outcome.is_bad and not has_failed
        has_lost_a_rank = not attempt.stopped or any(rank.why_ended for rank in attempt.stopped.ranks)
        if is_tolerated and has_lost_a_rank and not self._job.suite.isolate:
            tracker.add_lost_verdict()
        is_spoiled = any(events.is_spoiled for events in attempt.events)
        if not (is_spoiled and has_failed):  # or its teardowns fail for that reason
            self._check_end(attempt.stopped, after=case.test_id)

    def _learn_imports(self, ranks: Sequence[Events], place: int) -> None:
        """Note the libraries that every rank has imported, while it collected or in the test at `place`."""
        for found, when in (
            ([events.imports for events in ranks], COLLECTION),
            ([events.imports_by_test for events in ranks], place),
        ):
            common = [library for library in found[0] if all(library in theirs for theirs in found)]
            self._shared.preloads.add(common, when)

    def _take_next_test(self) -> TestOrder | None:
        """Take the next test. One that holds up a preload, as it comes before the importer, goes first."""
        with self._lock:
            if not self._queue:
                return None
            first, earliest = next(iter(self._waiting.items()))
            test = first if self._shared.preloads.is_imported_after(earliest) else next(iter(self._queue))
            del self._queue[test], self._waiting[test]
            return TestOrder(test, next(iter(self._queue), ""), earliest)

    def _check_end(self, server: Group | None, after: str = "", *, shows_coverage: bool = False) -> None:
        """Judge how a server's session has ended: after the last test, or `after` one that ends its group."""
        tracker = self._tracker
        if server is None:
            return
        for rank in server.ranks:
            report_leaks(f"collecting suite {self._job.suite.name}", rank.exit.leaks)
            for case in rank.cases:
                if case.kind in PROCESS_FAULTS:
                    tracker.add(case, show=True)
            output = rank.supervised.take_output()
            table = _COVERAGE_TABLE.search(output) if shows_coverage else None
            if table:
                console.say(table[0])
            # The failure of the test `after` may be an expected one, so it excuses nothing.
            is_excused = rank.why_ended if after else tracker.journal.is_red or not tracker.executed
            if rank.exit.code not in (0, NO_TESTS_COLLECTED) and not is_excused:
                message = rank.events.stuck or f"after {after or 'the last test'}, {rank.exit}"
                if not (after or rank.events.stuck):
                    message += ", although no test failed"
                tracker.add(self._job.problem("exit code", message, output), show=True)

    def _report_coverage(self, worker: Worker) -> None:
        """Start one more pytest, where pytest-cov combines the data, reports, and applies its threshold."""
        worker.start_server("collect", is_continued=True, reports_coverage=True)
        worker.ready_message()
        self._check_end(worker.server, shows_coverage=True)

    def _say_overhead(self) -> None:
        total = sum(seconds for seconds, _ in self._times)
        overhead = sum(seconds for _, seconds in self._times)
        if overhead > max(total / 2, 1):
            console.say(
                f"Starting and ending the tests' processes took {overhead:.1f} s of their {total:.1f} s, "
                f"or {overhead / len(self._times):.2f} s for each."
            )


def _interleave_files(tests: Iterable[str]) -> list[str]:
    """Take a test from each file in turn. Those of one file tend to wait for one thing, such as the GPU."""
    by_file: dict[str, list[str]] = {}
    for test in tests:
        by_file.setdefault(test.partition("::")[0], []).append(test)
    return [test for turn in zip_longest(*by_file.values()) for test in turn if test]
