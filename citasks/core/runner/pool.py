"""Runs a suite that has `workers`, `isolate` or `ranks`: citasks hands out its tests."""

import math
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise, starmap

from citasks.core.base import console, host
from citasks.core.base.results import Outcome
from citasks.core.base.temporary import temporary_folder
from citasks.core.runner import identity
from citasks.core.runner.additions import WorkerResources
from citasks.core.runner.dealing import Dealer
from citasks.core.runner.events import PROCESS_FAULTS, Collection, Events, joined
from citasks.core.runner.group import Group
from citasks.core.runner.parent import Parent
from citasks.core.runner.preloads import COLLECTION
from citasks.core.runner.process_exit import AFTER_NO_REPORT, AFTER_WRONG_CODE
from citasks.core.runner.pytest_process import NO_TESTS_COLLECTED
from citasks.core.runner.shared_process import NOT_RETRIED
from citasks.core.runner.tracker import ResultTracker, report_leaks
from citasks.core.runner.worker import Attempt, SharedState, TestOrder, Worker
from citasks.core.runner.worker_resources import list_differing_variables, name_as_xdist_does

TO_START_FASTER = "For the tests to start faster, move that work into a fixture."
_COVERAGE_TABLE = re.compile(r"(?ms)^\S+ coverage: platform .*?(?=^[^\n]* in [\d.]+s\b|\Z)")


class Pool(ExitStack):
    def __init__(self, tracker: ResultTracker, resources: Sequence[WorkerResources]) -> None:
        super().__init__()
        self._tracker, self._job, self._suite = tracker, tracker.job, tracker.job.suite
        self._shared = SharedState(tracker.job)
        if self._suite.retries_in_place:
            resources = name_as_xdist_does(resources)
        self._has_mixed_gpus = len({share.gpu_models for share in resources}) > 1
        self._differing_variables = list_differing_variables(resources)
        self._workers: list[Worker] = []
        for share in resources:
            # Suites for xdist share files in the folder above their workers' own.
            if self._suite.isolate or not self._workers:
                scratch = self.enter_context(temporary_folder())
            self._workers.append(self.enter_context(Worker(self._shared, share, scratch)))
        self._why_fresh = 'the suite has start = "fresh"' if self._suite.start == "fresh" else ""
        if not host.CAN_FORK:
            self._why_fresh = f"citasks does not fork on {host.SYSTEMS[host.FAMILY]}"
        self._parent: Group | None = None
        self._times: list[tuple[float, float]] = []  # each attempt's seconds, and its overhead
        self._places: dict[str, int] = {}  # in pytest's order
        # The tests that wait are kept twice: in the order that we prefer, and in pytest's with their places.
        self._queue: OrderedDict[str, None] = OrderedDict()
        self._waiting: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, extra_test_ids: Sequence[str]) -> None:
        suite, first = self._suite, self._workers[0]
        if not suite.isolate:
            role = "follow"
        elif self._why_fresh:
            role = "collect"
        else:
            role = "serve"
        orders = {"extra_test_ids": extra_test_ids, "retries": suite.retries if suite.retries_in_place else 0}
        # Ranks are not forked from one process, as they may use their number while they import.
        may_fork = len(self._workers) > 1 and not suite.ranks and not self._why_fresh
        if may_fork and self._has_mixed_gpus:
            console.say("Each worker collects the suite for itself: their GPUs are of different models.")
            may_fork = False
        # Only the first worker may erase pytest-cov's old data: no test runs until it has collected.
        first.start_server(
            role, forks_workers=may_fork, differing_variables=self._differing_variables, **orders
        )
        collects_alone = may_fork and (suite.isolate or not first.turns_out_unfit())
        if role != "collect" and not collects_alone:
            for worker in self._workers[1:]:
                worker.start_server(role, is_continued=True, **orders)
        collection = self._collect(first)
        if collection is None or not collection.targets:
            self._check_end(first.stop_server())
            return
        if collection.max_warnings and (suite.isolate or len(self._workers) > 1):
            message = "pytest's max-warnings counts in one process, and this suite has several"
            advice = "Set it to 0 and filter the known warnings, or run the suite in one process."
            self._tracker.add(self._job.problem("max-warnings", message, advice), show=True)
        if may_fork:
            self._choose_parent()
        if role != "collect":
            for worker in self._workers:
                worker.plan_server(role, **orders)
        self._places = {test: place for place, test in enumerate(collection.targets)}
        if suite.isolate:
            self._choose_start_method()
        elif suite.retries and suite.ranks:
            console.say("No test is retried: a suite with `ranks` needs `isolate` for that.")
        self._run_workers(
            self._deal_singly(collection) if suite.isolate else self._deal(collection), collection
        )
        self._end_sessions()
        if collection.has_pytest_cov and not self._job.is_overdue:
            self._report_coverage(first)
        if suite.isolate:
            self._say_overhead()

    def _choose_parent(self) -> None:
        """Make the process that has collected the parent of all workers, if it is fit to fork."""
        ready = self._workers[0].ready_message()
        obstacle = ready["obstacle"] or ready.get("unfit")
        if not obstacle:
            self._parent = self.enter_context(self._workers[0].give_up_server())
            self._shared.parent = Parent(self._parent.ranks[0], self._parent.variables)
        if self._suite.isolate:
            return
        if obstacle:
            console.say(f"Each worker collects the suite for itself: after collection, {obstacle}.")
            return
        console.say(
            f"Up to {len(self._workers)} workers are forked from a process that has collected the suite."
        )
        for file, why in ready["spoilers"].items():
            console.say(f"Each worker imports {file} itself: after its import, {why}.")

    def _deal(self, collection: Collection) -> dict[Worker, Iterator[TestOrder]]:
        """Give each worker its orders. They name its true next test, by which pytest tears down fixtures."""
        if len(self._workers) == 1:
            return {self._workers[0]: _chain_orders(iter(collection.targets))}
        dealer = Dealer(collection, self._job.order_by)
        firsts = {worker: dealer.deal(worker) for worker in self._workers}  # before any takes its second
        return {
            worker: _chain_orders(chain([first], iter(partial(dealer.deal, worker), "")))
            for worker, first in firsts.items()
            if first
        }

    def _deal_singly(self, collection: Collection) -> dict[Worker, Iterator[TestOrder]]:
        tests = list(collection.targets)
        if len(self._workers) > 1:
            tests = _interleave_files(tests)
        tests.sort(key=lambda test: -self._job.order_by.get(test, math.inf))
        self._queue = OrderedDict.fromkeys(tests)
        self._waiting.update(self._places)
        groups = collection.groups if len(self._workers) > 1 else {}
        return {worker: self._take_tests(groups) for worker in self._workers}

    def _run_workers(self, orders: Mapping[Worker, Iterator[TestOrder]], collection: Collection) -> None:
        with ExitStack() as bar, ThreadPoolExecutor(len(self._workers)) as threads:
            self._tracker.advance = bar.enter_context(
                console.progress(self._job.suite.name, len(collection.targets))
            )
            try:
                work = {
                    threads.submit(self._run_worker, worker, orders[worker], collection) for worker in orders
                }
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
                tracker.add(case, show=case.outcome.is_bad, shown=rank.events.shown)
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
            next_step = rank.advise_on_ending(AFTER_NO_REPORT)
            detail = joined(next_step, rank.events.take_leftovers(), rank.supervised.take_output())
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
            if ready["spoilers"]:
                console.say(TO_START_FASTER)
            return
        if self._why_fresh:
            why = self._why_fresh
        else:
            for worker in self._workers:
                worker.stop_server()
                worker.start_server("preload")
            obstacle = self._workers[0].ready_message()["obstacle"]
            if not obstacle:
                console.say(f"Each test is forked from a process that has only imported libraries: {why}.")
                console.say(TO_START_FASTER)
                return
            why += f"; and after importing pytest, {obstacle}"
        for worker in self._workers:
            worker.use_new_interpreters()
        console.say(f"Each test starts a new interpreter: {why}.")

    def _run_worker(self, worker: Worker, orders: Iterator[TestOrder], collection: Collection) -> None:
        tracker = self._tracker
        for order in orders:
            if tracker.should_stop():
                break
            self._record_attempt(worker.run(order, collection))
            while tracker.wants_retry(order.test) and not tracker.should_stop():
                self._record_attempt(worker.run(replace(order, is_retry=True), collection))

    def _end_sessions(self) -> None:
        """End them only now, as a hook at one session's end may remove what all workers use."""
        for worker in self._workers:
            worker.dismiss_server()
        for worker in self._workers:
            self._check_end(worker.stop_server())
        if self._parent:
            self._shared.parent = None
            self._parent.tell(None)
            self._parent.wait()
            self._check_end(self._parent)

    def _record_attempt(self, attempt: Attempt) -> None:
        case, tracker = attempt.case, self._tracker
        if self._suite.isolate:
            self._learn_imports(attempt.events, self._places[case.test_id])
        else:  # a new process would lack what broke the test
            for earlier in attempt.earlier_tries:
                tracker.add(earlier, show=True)
            if attempt.has_lost_verdict and self._suite.retries and self._suite.retries_in_place:
                case = replace(case, detail=joined(case.detail, NOT_RETRIED))
            tracker.final.add(case.test_id)
        if case.outcome.is_bad and attempt.failed_shared_teardown and not self._job.suite.isolate:
            case = tracker.blame_shared_teardown(case)
        self._times.append((case.seconds, attempt.overhead))
        if any(events.expected_failures for events in attempt.events):
            tracker.executed += 1
        shown = [failure for events in attempt.events for failure in events.shown]
        tracker.add(case, show=True, shown=shown)
        for problem in attempt.problems:
            tracker.add(problem, show=True)
        has_failed = tracker.journal.outcome(case.test_id) in (Outcome.FAILED, Outcome.ERROR)
        is_tolerated = case.outcome.is_bad and not has_failed
        if attempt.has_lost_verdict and (is_tolerated or not (has_failed or self._suite.ranks)):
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

    def _take_tests(self, groups: Mapping[str, str]) -> Iterator[TestOrder]:
        """Take isolated tests. One that holds up a preload, as it comes before the importer, goes first."""
        while True:
            with self._lock:
                if not self._queue:
                    return
                first, earliest = next(iter(self._waiting.items()))
                test = first if self._shared.preloads.is_imported_after(earliest) else next(iter(self._queue))
                tests = (
                    [other for other in groups if groups[other] == groups[test]] if test in groups else [test]
                )
                for test in tests:
                    del self._queue[test], self._waiting[test]
                following = [*tests[1:], next(iter(self._queue), "")]
            yield from map(partial(TestOrder, earliest=earliest), tests, following)

    def _check_end(self, server: Group | None, after: str = "", *, shows_coverage: bool = False) -> None:
        """Judge how a server's session has ended: after the last test, or `after` one that ends its group."""
        tracker = self._tracker
        if server is None:
            return
        for rank in server.ranks:
            report_leaks(
                f"{'collecting ' if self._suite.isolate else ''}suite {self._suite.name}", rank.exit.leaks
            )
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
                detail = joined(rank.advise_on_ending(AFTER_WRONG_CODE), output)
                tracker.add(self._job.problem("exit code", message, detail), show=True)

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


def _chain_orders(tests: Iterator[str]) -> Iterator[TestOrder]:
    return starmap(TestOrder, pairwise(chain(tests, [""])))


def _interleave_files(tests: Iterable[str]) -> list[str]:
    """Spread each file's tests over the whole run. They tend to wait for one thing, such as the GPU."""
    by_file: dict[str, list[str]] = {}
    for test in tests:
        by_file.setdefault(test.partition("::")[0], []).append(test)
    progress = {test: place / len(own) for own in by_file.values() for place, test in enumerate(own)}
    return sorted(progress, key=progress.__getitem__)
