"""Runs one test at a time: forked from a server, in new interpreters, or in processes that live on."""

import math
import os
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from citasks.core.base import files
from citasks.core.base.results import Case
from citasks.core.runner.additions import WorkerResources
from citasks.core.runner.events import PROCESS_FAULTS, Collection, Events, joined
from citasks.core.runner.group import Group
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.parent import Parent
from citasks.core.runner.ports import Port
from citasks.core.runner.preloads import COLLECTION, Library, Preloads
from citasks.core.runner.pytest_process import EXIT_SECONDS
from citasks.core.runner.supervised import TICK_SECONDS
from citasks.core.runner.worker_resources import make_worker_variables

PRELOAD_NOTE = (
    'Libraries were imported before this test began. To see whether that matters, set start = "fresh".'
)


@dataclass
class TestOrder:
    """A test, and how it is to start."""

    test: str
    following: str  # the next test, if any; with `isolate` it is only likely to be
    earliest: int = COLLECTION  # the first place, in pytest's order, of this test and those that still wait
    is_retry: bool = False  # which gets a new interpreter


@dataclass
class Attempt:
    case: Case
    problems: list[Case]
    events: list[Events]  # of each rank
    overhead: float  # seconds in which its process started and ended
    failed_shared_teardown: bool
    earlier_tries: list[Case]  # in the same process
    stopped: Group | None = None  # the processes that lived on until this test, and have now ended
    has_lost_verdict: bool = False  # one of those did not come to its session's end


@dataclass
class SharedState:
    """What the workers of a suite have in common."""

    job: SuiteJob
    parent: Parent | None = None  # from which their servers are forked
    cancel: threading.Event = field(default_factory=threading.Event)
    preloads: Preloads = field(default_factory=Preloads)
    without_shortcut: set[str] = field(default_factory=set)  # functions; see guest/shortcuts.py


class Worker(ExitStack):
    def __init__(self, shared: SharedState, resources: WorkerResources, scratch: Path) -> None:
        super().__init__()
        self._shared, self._job, self._resources = shared, shared.job, resources
        self._port = Port()
        self.callback(self._port.release)
        self._scratch = scratch
        self.callback(self._drop_server)
        self._orders: dict[str, Any] = {}
        self._ready_message: dict[str, Any] | None = None
        self._preloaded: set[str] = set()  # with what the collection has imported
        self._has_preloaded = False
        self.server: Group | None = None

    def start_server(self, role: str, **orders: object) -> None:
        """Start, without waiting for it, the process that collects and may later run or fork the tests."""
        self._drop_server()
        self._orders, self._ready_message = {"role": role, **orders}, None
        self._preloaded, self._has_preloaded = set(), False
        variables = {"MASTER_PORT": self._port.find_free()}
        self.server = self._start_group(role, variables, parent=self._shared.parent, **orders)

    def plan_server(self, role: str, **orders: object) -> None:
        """Have a server started once there is a test for it."""
        self._orders = {"role": role, **orders}

    def give_up_server(self) -> Group:
        server, self.server = self.server, None
        assert server
        return server

    def turns_out_unfit(self) -> bool:
        """Wait until the server is ready, or says earlier that it is unfit to fork."""
        assert self.server
        rank = self.server.ranks[0]
        while not (rank.has_answered or rank.events.is_unfit):
            rank.poll(TICK_SECONDS)
            rank.enforce_timeouts()
        return rank.events.is_unfit

    def ready_message(self) -> dict[str, Any]:
        """Wait for what the server says once it is ready. Its `obstacle` says why it cannot serve."""
        if self._ready_message is None:
            replies = self.server.wait() if self.server else []
            self._ready_message = max(
                replies, key=lambda reply: reply["obstacle"], default={"obstacle": "pytest ended"}
            )
        return self._ready_message

    def dismiss_server(self) -> None:
        """Tell the server, without waiting for it, that there are no more orders."""
        self.ready_message()
        if self.server and self.server.is_alive:
            self.server.tell(None)

    def stop_server(self, seconds: float = math.inf) -> Group | None:
        """Let the server finish its session, for its hooks may tear things down. Returns it, if it lived."""
        self.dismiss_server()
        server = self.server if self.server and self.server.is_alive else None
        if server:
            server.wait(seconds)
        self._drop_server()
        return server

    def use_new_interpreters(self) -> None:
        self.stop_server()
        self._orders = {}

    def run(self, order: TestOrder, collection: Collection) -> Attempt:
        """Run a test. If its shortcut does not lead to it, start it without that."""
        test, without_shortcut = order.test, self._shared.without_shortcut
        function = test.partition("[")[0]
        shortcut = "" if function in without_shortcut else collection.shortcuts.get(test, "")
        attempt = self._attempt_test(order, collection, shortcut)
        if shortcut and any(test in events.missing for events in attempt.events):
            without_shortcut.add(function)
            return self._attempt_test(order, collection, "")
        return attempt

    def _attempt_test(self, order: TestOrder, collection: Collection, shortcut: str) -> Attempt:
        test = order.test
        server = None if order.is_retry else self._prepare_server(order.earliest)
        arguments = [*collection.options, collection.targets[test]]
        variables = {"CITASKS_TEST": test, "CITASKS_SHORTCUT": shortcut}
        if self._job.suite.isolate or not server:  # ranks that live on keep their port
            variables["MASTER_PORT"] = self._port.find_free()
        message: dict[str, Any] = {
            "test": test,
            "next": order.following,
            "shares_gpu": self._resources.shares_gpu,
            "arguments": arguments,
            "variables": variables,
        }
        with ExitStack() as stack:
            amend = stack.enter_context(
                self._resources.take_turn(test, self._shared.cancel, is_retry=order.is_retry)
            )
            started = time.monotonic()
            if server:
                group = self._tell_server(message)
            else:
                group = stack.enter_context(self._start_group("run", variables, arguments=arguments))
            group.wait()
            seconds = time.monotonic() - started
        case = group.judge_test(test, collection)
        if case.outcome.is_bad and server and self._has_preloaded:
            case = replace(case, detail=joined(case.detail, PRELOAD_NOTE))
        case = amend(case)
        attempt = Attempt(
            replace(case, seconds=seconds) if self._job.suite.isolate else case,
            [fault for rank in group.ranks for fault in rank.cases if fault.kind in PROCESS_FAULTS],
            [rank.events for rank in group.ranks],
            overhead=seconds - case.seconds,
            failed_shared_teardown=group.failed_shared_teardown(test),
            earlier_tries=group.list_earlier_tries(collection),
        )
        if server and not self._job.suite.isolate:
            if (case.outcome.is_bad and self._job.suite.ranks) or group.is_out_of_step:
                stopped = attempt.stopped = self.stop_server(EXIT_SECONDS)
                attempt.has_lost_verdict = not stopped or any(rank.why_ended for rank in stopped.ranks)
        else:
            self._tidy_up(group)
        return attempt

    def _tidy_up(self, group: Group) -> None:
        if group is not self.server:
            for rank in group.ranks:
                files.remove_tree(rank.events.folder)
        for entry in os.scandir(self._scratch) if self._job.suite.isolate else ():
            files.remove_tree(entry.path, ignore_errors=True)

    def _prepare_server(self, earliest: int) -> Group | None:
        """Return the server, once it has preloaded all that is due, or None if there can be none."""
        while self._orders:
            if not (self.server and self.server.is_alive):
                self.start_server(**{**self._orders, "is_continued": True})
            due = self._shared.preloads.imported_before(earliest)
            missing = [library for library in due if library.name not in self._preloaded]
            if self.ready_message()["obstacle"]:
                self.use_new_interpreters()
            elif missing:
                self._preload(missing)
            else:
                return self.server
        return None

    def _preload(self, libraries: list[Library]) -> None:
        """Have the server import the libraries. It takes all of them or none."""
        replies = self._tell_server({"libraries": [asdict(library) for library in libraries]}).wait()
        refusals = [reply["refused"] for reply in replies if reply.get("refused")]
        if not replies:
            refusals = [(libraries[0].name, "the tests' parent process ended meanwhile")]
        for name, why in refusals:
            self._shared.preloads.refuse(name, why)
        if not refusals:
            self._preloaded.update(library.name for library in libraries)
        self._has_preloaded |= any(reply.get("has_imported") for reply in replies)

    def _tell_server(self, message: dict[str, Any]) -> Group:
        server = self.server
        assert server
        for rank in server.ranks:
            rank.events = rank.events.start_again(keep_evidence=not self._job.suite.isolate)
            rank.supervised.take_output()
        server.tell({**message, "barred": sorted(self._shared.preloads.barred)})
        return server

    def _start_group(self, role: str, variables: Mapping[str, str], **orders: Any) -> Group:
        variables = {
            **make_worker_variables(self._resources, self._job),
            **dict.fromkeys(["CITASKS_TEMP", "PYTEST_DEBUG_TEMPROOT"], str(self._scratch)),
            **variables,
        }
        return Group(self._job, variables, self._shared.cancel, role, **orders)

    def _drop_server(self) -> None:
        server, self.server = self.server, None
        if server:
            server.close()
