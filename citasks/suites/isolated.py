"""Runs a suite with a process per test: workers take the tests from a queue, longest first."""

import json
import os
import select
import shutil
import socket
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from citasks import console
from citasks.gpu_vendors import VENDORS
from citasks.results import Case, Outcome
from citasks.suites import identity
from citasks.suites.events import PROCESS_FAULTS, Collection, joined, junit_names, plain
from citasks.suites.job import SuiteJob
from citasks.suites.ports import Port
from citasks.suites.pytest_process import STARTUP_SECONDS, PytestProcess, start_pytest
from citasks.suites.supervised import ProcessExit
from citasks.suites.tracker import ResultTracker, leak_note
from citasks.temporary import temporary_folder

EXIT_SECONDS = 30  # on top of `test-timeout`, for a process to exit after its test

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Cancelled(Exception):
    """The suite was interrupted; the test that was running is accounted for later."""


class Worker:
    """Runs one test at a time, each in a process of its own: forked from its server, or started anew."""

    def __init__(self, job: SuiteJob, variables: Mapping[str, str], cancel: threading.Event) -> None:
        self._job = job
        self._cancel = cancel
        self._port = Port()
        self._scratch_stack = ExitStack()
        self._scratch = self._scratch_stack.enter_context(temporary_folder())
        self._variables = {**variables, "PYTEST_DEBUG_TEMPROOT": str(self._scratch)}
        self._server_stack = ExitStack()
        self._orders: dict[str, Any] = {}
        self._ready_message: dict[str, Any] | None = None
        self.server: PytestProcess | None = None

    def start_server(self, role: str, **orders: object) -> None:
        """Start, without waiting for it, the process that collects and may later fork the tests."""
        self._server_stack.close()
        self._orders, self._ready_message = {"role": role, **orders}, None
        variables = {**self._variables, "MASTER_PORT": self._port.free()}
        self.server = self._server_stack.enter_context(
            start_pytest(self._job, variables=variables, **self._orders)
        )

    def ready_message(self) -> dict[str, Any] | None:
        """Wait for what the server says once it is ready. Returns None if it has ended instead."""
        if self.server and self._ready_message is None:
            self._ready_message = self._await_message(self.server)
        return self._ready_message

    def stop_server(self) -> ProcessExit | None:
        """Let the server finish its pytest session, as conftest hooks may have things to tear down."""
        server, self.server = self.server, None
        if server and server.channel and self._ready_message and not server.supervised.ending:
            server.channel.close()
            server.channel = None
            self._await_message(server)
            return server.supervised.ending
        self._server_stack.close()
        return None

    def close(self) -> None:
        self._server_stack.close()
        self._port.release()
        self._scratch_stack.close()

    def run(self, test: str, collection: Collection, *, fresh: bool) -> tuple[list[Case], int]:
        """Run one test.

        Returns its case and any problems beside it, and how many expected failures it had.
        """
        arguments = [*collection.options, collection.targets[test]]
        variables = {"CITASKS_TEST": test, "MASTER_PORT": self._port.free()}
        try:
            if not fresh and self.server and self.server.supervised.ending:  # a test has killed it
                self.start_server(**self._orders)
            if not fresh and self.ready_message() and self.server and self.server.channel:
                self.server.events.clear()
                self.server.supervised.take_output()
                order = {"test": test, "arguments": arguments, "variables": variables}
                with suppress(OSError):  # its ending says more
                    self.server.channel.sendall(json.dumps(order).encode() + b"\n")
                return self._follow(self.server, test, collection)
            with start_pytest(
                self._job, "run", arguments=arguments, variables=self._variables | variables
            ) as pytest:
                result = self._follow(pytest, test, collection)
            shutil.rmtree(pytest.events.folder)
            return result
        finally:
            for entry in os.scandir(self._scratch):
                shutil.rmtree(entry, ignore_errors=True)

    def _follow(self, pytest: PytestProcess, test: str, collection: Collection) -> tuple[list[Case], int]:
        cases: list[Case] = []
        expected_before = pytest.events.expected_failures
        message = self._await_message(pytest, cases)
        ending = ProcessExit(**message) if message else pytest.supervised.ending
        assert ending
        namesakes = (case for case in cases if case.test_id == test)
        own = max(namesakes, key=lambda case: case.outcome.is_bad, default=None)
        blank = Case(*junit_names(test), Outcome.ERROR, test_id=test, target=collection.targets[test])
        case = identity.check(_judge(pytest, own, blank, ending), collection, pytest.events)
        case = replace(case, output=case.output + leak_note(test, ending.leaks))
        problems = [each for each in cases if each.kind in PROCESS_FAULTS]
        return [case, *problems], pytest.events.expected_failures - expected_before

    def _await_message(self, pytest: PytestProcess, cases: list[Case] | None = None) -> dict[str, Any] | None:
        """Wait for a line from a server, or else for the process's end. Results go to `cases`, if given."""
        pytest.idle_since = time.monotonic()
        channel, line = pytest.channel, b""
        while not (line.endswith(b"\n") or pytest.supervised.ending):
            if self._cancel.is_set():
                pytest.supervised.stop()  # here, so that all workers' tests are ended side by side
                raise Cancelled
            pytest.supervised.wait(channel)
            if channel and select.select([channel], [], [], 0)[0]:
                received = _receive(channel)
                line, channel = line + received, channel if received else None
            if cases is not None:
                cases += pytest.read()
            pytest.enforce_timeouts(EXIT_SECONDS if cases else STARTUP_SECONDS)
        return json.loads(line) if line.endswith(b"\n") else None


def _receive(channel: socket.socket) -> bytes:
    with suppress(ConnectionError):
        return channel.recv(1 << 16)
    return b""


def _judge(pytest: PytestProcess, reported: Case | None, blank: Case, ending: ProcessExit) -> Case:
    """Decide a test's result. It is what pytest reported only if its process, and its other ranks, agree."""
    output = plain(pytest.supervised.take_output())
    uncaptured = pytest.events.uncaptured  # otherwise the output is only pytest's own
    why = pytest.why_it_ended(ending)
    if blank.test_id in pytest.events.running:
        return pytest.abandon(blank.test_id, f"{ending} during the test", output if uncaptured else "")
    if reported is None:
        detail = pytest.events.leftovers()
        return replace(blank, message=f"the test never started: {why}", detail=detail, output=output)
    ranks = pytest.events.rank_failures()
    case = replace(reported, detail=joined(reported.detail, *(f"In another rank: {text}" for text in ranks)))
    case = replace(case, output=case.output + output if uncaptured else case.output)
    if case.outcome.is_bad:
        return case
    if ranks:
        return replace(
            case, outcome=Outcome.FAILED, message=f"another rank failed: {ranks[0].splitlines()[0]}"
        )
    if ending.code:
        message = pytest.events.stuck or f"{why}, although the test had {case.outcome.value}"
        detail = joined(pytest.events.leftovers(), "" if uncaptured else output[-20_000:])
        return replace(case, outcome=Outcome.ERROR, message=message, detail=detail)
    return case


class WorkerPool(ExitStack):
    """The workers of an isolated suite. Without a fork server, a worker starts new interpreters."""

    def __init__(self, job: SuiteJob, worker_envs: Sequence[Mapping[str, str]]) -> None:
        super().__init__()
        self._job = job
        self._worker_envs = [_with_defaults(variables, len(worker_envs)) for variables in worker_envs]
        self._standby: list[Worker] = []
        self.cancel = threading.Event()
        self.workers: list[Worker] = []

    def begin_collecting(self, extra_test_ids: Sequence[str]) -> Worker:
        """Start the workers, and return the one whose server will tell what the suite has."""
        if self._job.suite.start == "fresh":
            self.workers = self._start()
            self.workers[0].start_server("collect", extra_test_ids=extra_test_ids)
            return self.workers[0]
        self.workers = self._start("serve", extra_test_ids=extra_test_ids)
        # Collection often spoils a GPU for forking. Where cores are idle, the fallback warms up meanwhile.
        if any(Path(vendor.driver_file).exists() for vendor in VENDORS.values()) and _cores() >= 2 * len(
            self._worker_envs
        ):
            self._standby = self._start("preload", preload=["torch"])
        return self.workers[0]

    def choose_start_method(self) -> None:
        """Keep the servers that it is safe to fork from, and say which those are."""
        ready_message = self.workers[0].ready_message()
        if ready_message is None:
            _stop_servers(self.workers, self._standby)
            console.say(f'Each test starts a new interpreter (start = "{self._job.suite.start}").')
        elif not ready_message["obstacle"]:
            _stop_servers(self._standby)
            console.say("Each test is forked from a process that has collected the suite.")
        else:
            self._fall_back(
                f"after collection, {ready_message['obstacle']}",
                ready_message["preload"],
                ready_message["setting"],
            )

    def _fall_back(self, why: str, modules: list[str], setting: str) -> None:
        collectors, imported = self.workers, " and ".join(["pytest", *modules])
        if setting:
            why += f"; and the tests set {setting} before they import torch"
        else:
            ready = self._standby if modules else []
            self.workers = ready or self._start("preload", preload=modules)
            self._standby = [] if ready else self._standby
            _stop_servers(collectors, self._standby)
            obstacle = (self.workers[0].ready_message() or {"obstacle": "pytest ended"})["obstacle"]
            if not obstacle:
                console.say(f"Each test is forked from a process that has only imported {imported}: {why}.")
                return
            why += f"; and after importing {imported}, {obstacle}"
        _stop_servers(self.workers, self._standby)
        console.say(f"Each test starts a new interpreter: {why}.")

    def _start(self, role: str = "", **orders: object) -> list[Worker]:
        workers = [
            self.enter_context(closing(Worker(self._job, each, self.cancel))) for each in self._worker_envs
        ]
        for worker in workers if role else ():
            worker.start_server(role, **orders)
        return workers


def _stop_servers(*groups: Sequence[Worker]) -> None:
    for group in groups:
        for worker in group:
            worker.stop_server()


def _with_defaults(variables: Mapping[str, str], workers: int) -> dict[str, str]:
    defaults = {"MASTER_ADDR": "127.0.0.1"}
    for vendor in VENDORS.values():
        defaults |= vendor.fork_variables
    if workers > 1 and not any(name in variables for name in THREAD_VARIABLES):
        defaults |= dict.fromkeys(THREAD_VARIABLES, str(max(1, _cores() // workers)))
    return {**defaults, **variables}


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_isolated(
    tracker: ResultTracker, extra_test_ids: Sequence[str], worker_envs: Sequence[Mapping[str, str]]
) -> None:
    job = tracker.job
    with WorkerPool(job, worker_envs) as pool:
        collector = pool.begin_collecting(extra_test_ids)
        collection = _collect(collector, tracker)
        if collection is None or not collection.targets:
            _retire(collector, tracker)
            return
        pool.choose_start_method()
        queue = deque(sorted(collection.targets, key=lambda test: -job.order_by.get(test, float("inf"))))
        with (
            console.progress(job.suite.name, len(queue)) as tracker.advance,
            ThreadPoolExecutor(len(pool.workers)) as threads,
        ):
            try:
                work = [threads.submit(_work, worker, queue, tracker, collection) for worker in pool.workers]
                for done in wait(work, return_when=FIRST_EXCEPTION).done:
                    done.result()
            finally:
                pool.cancel.set()


def _collect(worker: Worker, tracker: ResultTracker) -> Collection | None:
    worker.ready_message()
    server = worker.server
    assert server
    for case in server.events.read():
        tracker.add(case, show=case.outcome.is_bad)
    collection = server.events.collection
    if collection:
        tracker.plan(collection)
    elif not tracker.journal.is_red:
        message = f"pytest reported nothing: {server.why_it_ended(server.supervised.ending)}"
        detail = joined(server.events.leftovers(), server.supervised.take_output())
        tracker.add(tracker.job.problem("pytest", message, detail), show=True)
    if collection and collection.halted:
        tracker.journal.halt("collection failed")
        return None
    return collection


def _work(worker: Worker, queue: deque[str], tracker: ResultTracker, collection: Collection) -> None:
    while not tracker.should_stop() and (test := _next(queue)):
        # A retry gets a new interpreter: a fork would draw the same random numbers as the try that failed.
        while not (tries := tracker.journal.tries(test)) or (
            tracker.wants_retry(test) and not tracker.should_stop()
        ):
            cases, expected_failures = worker.run(test, collection, fresh=tries > 0)
            tracker.executed += expected_failures
            for case in cases:
                tracker.add(case, show=True)
    _retire(worker, tracker)


def _next(queue: deque[str]) -> str | None:
    try:
        return queue.popleft()
    except IndexError:
        return None


def _retire(worker: Worker, tracker: ResultTracker) -> None:
    server = worker.server
    if server and (ending := worker.stop_server()):
        leak_note(f"collecting suite {tracker.job.suite.name}", ending.leaks)
        if ending.code and tracker.executed and not tracker.journal.is_red:
            list(server.events.read())  # for what it says of its end
            message = server.events.stuck or f"after the last test, {ending}, although no test failed"
            tracker.add(tracker.job.problem("exit code", message, server.supervised.take_output()), show=True)
