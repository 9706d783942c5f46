"""Keeps a test module that spoils forking out of the fork server, at no cost to the other modules.

While it collects, the server keeps a forked copy of itself asleep. When a module has spoiled it, it finishes
the collection for citasks' sake, and then wakes the copy, which goes on without that module.
"""

import functools
import json
import os
import random
import signal
import sys
import time
from typing import Any, Dict, List, NamedTuple, NoReturn, Optional

import pytest
from _pytest.assertion import rewrite
from _pytest.reports import CollectReport

from . import fork_safety, seeds, shutdown, supervisor
from .messages import send
from .own_code import is_own
from .recorder import Wrapper, emit
from .wheel_guard import is_within

INTERVAL = 0.3  # seconds between copies, and so about the most that is done twice
MOST_SPOILERS = 8  # each costs a copy; after so many, the server imports no further test module
HOOKS_BEFORE_TESTS = (
    "pytest_configure",
    "pytest_sessionstart",
    "pytest_collection_modifyitems",
    "pytest_collection_finish",
)
HOOKS_AFTER_TESTS = ("pytest_runtestloop", "pytest_sessionfinish", "pytest_unconfigure")
WAIT = """
import os, sys
status = os.waitpid(int(sys.argv[1]), 0)[1]
sys.exit(os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status))
"""


class Copy(NamedTuple):
    pid: int
    pipe: int
    made: float
    cleanups: List[Any]  # those that it has inherited


class Standby:
    """A pytest plugin that keeps the copy, and notes which module has spoiled forking."""

    def __init__(self, may_leave_out: bool, isolates: bool) -> None:
        self._may_leave_out = may_leave_out
        self._isolates = isolates  # otherwise a seed holds for all tests, as under plain pytest
        self.spoilers: Dict[str, str] = {}  # why, by the file's id
        self.left_out: Dict[str, List[Any]] = {}  # the collectors that a child must run, by the file's id
        self.is_copy = False
        self._copy: Optional[Copy] = None
        self._last_module: Optional[str] = None  # the test module, if nothing else was imported after it
        self._obstacle = ""
        self._seeds = seeds.current()  # as they were before the last test module
        self._seeded_folders: List[str] = []  # those whose conftests have set a seed
        self._files: List[str] = []
        self._session: Any = None

    def watch_conftests(self, plugins: Any) -> None:
        """No hook tells when a conftest is imported, and what that does must not be put down to a module."""
        load = plugins._importconftest

        def watched(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            if self._last_module:
                self._look_for_obstacle()
            before = seeds.current()
            with fork_safety.running(own_code=True):
                conftest = load(*arguments, **keywords)
            if self._isolates and seeds.current() != before:
                self._seeded_folders.append(os.path.dirname(str(arguments[0])))
            return conftest

        plugins._importconftest = watched

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: Any) -> Wrapper:
        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if is_file:
            self._look_for_obstacle()
            is_due = self._copy is None or time.monotonic() - self._copy.made > INTERVAL
            if is_due and self._may_leave_out and not self._obstacle:
                self._make_copy()
            self._last_module, self._seeds = collector.nodeid, seeds.current()
            self._files.append(str(getattr(collector, "path", None) or collector.fspath))
        is_left_out = (
            is_file
            and self.is_copy
            and (self._last_module in self.spoilers or len(self.spoilers) >= MOST_SPOILERS)
        )
        if is_left_out:
            collector.collect = list
        with fork_safety.running(own_code=is_file or isinstance(collector, pytest.Class)):
            outcome = yield
        if is_left_out or (is_file and self.is_copy and not outcome.get_result().passed):
            vars(collector).pop("collect", None)
            outcome.force_result(self._leave_out(collector))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Wrapper:
        self._look_for_obstacle()
        yield

    def pytest_plugin_registered(self, plugin: Any, manager: Any) -> None:
        """Watch what the project's hooks make before the tests, and note any that runs after them."""
        for hook in manager.get_hookcallers(plugin) or ():
            for implementation in hook.get_hookimpls():
                code = getattr(implementation.function, "__code__", None)
                if implementation.plugin is not plugin or not (code and is_own(code.co_filename)):
                    continue
                if hook.name in HOOKS_AFTER_TESTS:
                    fork_safety.note("{} has a {}".format(os.path.basename(code.co_filename), hook.name))
                elif hook.name in HOOKS_BEFORE_TESTS:
                    implementation.function = fork_safety.running(own_code=True)(implementation.function)

    def pytest_collectreport(self, report: Any) -> None:
        if self.left_out and not report.nodeid:  # the arguments may name tests in those modules
            del self._session._notfound[:]

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session

    def finish(self) -> str:
        """Return why tests cannot be forked from here. If a copy can do better, this never returns."""
        self._look_for_obstacle()
        if self._obstacle and self._copy:
            self._hand_over()
        self._drop_copy()
        if not all(is_within(file, folder) for folder in self._seeded_folders for file in self._files):
            return "a conftest has set a seed for only some of the tests"
        return self._obstacle

    def _look_for_obstacle(self) -> None:
        last, self._last_module = self._last_module, None
        if self._obstacle:
            return
        self._obstacle = fork_safety.obstacle([self._copy.pid] if self._copy else [])
        if self._isolates and last and not self._obstacle and seeds.current() != self._seeds:
            self._obstacle = "a seed is set"
        if self._obstacle and last:
            self.spoilers[last] = self._obstacle
            if self.is_copy:  # citasks has the collection already
                self._hand_over()
        elif self._obstacle:
            self._drop_copy()
            emit("unfit")

    def _leave_out(self, collector: Any) -> Any:
        self.left_out.setdefault(collector.nodeid, []).append(collector)
        if sys.dont_write_bytecode:  # or each child would rewrite the module's assertions anew
            _rewrite_once(collector)
        return CollectReport(collector.nodeid, "passed", None, [])

    def _make_copy(self) -> None:
        """Fork a copy. It returns from here only if it is woken, and has then made a copy of its own."""
        self._drop_copy()
        positions, random_state = fork_safety.reading_positions(), random.getstate()
        shutdown.flush()
        reader, writer = os.pipe()
        pid = os.fork()
        if pid:
            os.close(reader)
            self._copy = Copy(pid, writer, time.monotonic(), shutdown.cleanups())
            return
        os.close(writer)
        with open(reader, "rb") as pipe:
            message = pipe.read()  # until the other has let go of all that it held
        if not message:
            shutdown.kill_self()
        for descriptor, position in positions.items():
            os.lseek(descriptor, position, os.SEEK_SET)
        random.setstate(random_state)  # Python has seeded it anew at the fork
        supervisor.adopt_orphans()
        self.spoilers, self.is_copy = json.loads(message.decode()), True
        self._make_copy()

    def _drop_copy(self) -> None:
        copy, self._copy = self._copy, None
        if copy:
            os.kill(copy.pid, signal.SIGKILL)
            os.waitpid(copy.pid, 0)
            os.close(copy.pipe)

    def _hand_over(self) -> NoReturn:
        """Wake the copy, and become a bare process that waits for it. That ends threads and contexts."""
        assert self._copy
        shutdown.abandon([self._copy.pid], kept=self._copy.cleanups)
        send(self._copy.pipe, self.spoilers)
        os.execv(sys.executable, [sys.executable, "-I", "-S", "-c", WAIT, str(self._copy.pid)])


class LateCollection:
    """A pytest plugin, with which a child collects the module that its server has left out."""

    def __init__(self, collectors: List[Any]) -> None:
        self._collectors = collectors

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> bool:
        hook = session.config.hook
        session.items = [item for collector in self._collectors for item in session.genitems(collector)]
        hook.pytest_collection_modifyitems(session=session, config=session.config, items=session.items)
        hook.pytest_collection_finish(session=session)
        return True


def _rewrite_once(collector: Any) -> None:
    if not hasattr(rewrite._rewrite_test, "cache_info"):
        rewrite._rewrite_test = functools.lru_cache(maxsize=None)(rewrite._rewrite_test)
    if isinstance(collector, pytest.Module) and hasattr(collector, "path"):
        rewrite._rewrite_test(collector.path, collector.config)
