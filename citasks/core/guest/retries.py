"""Tries a failed test again at once, in its own process and among the shared fixtures that it failed with.

Each try is a whole run of pytest's protocol, so other plugins take part as usual. The recorder hears of every
try, and pytest only of the last: its exit code, `-x` and its own reports then count each test once.
"""

import copy
import inspect
import sys
from functools import partial
from typing import Any, List, Optional, Sequence, Tuple

import pytest
from _pytest.reports import TestReport
from _pytest.runner import CallInfo

from .recorder import Recorder, Wrapper, emit


class Retries:
    def __init__(self, recorder: Recorder, retries: int) -> None:
        self._recorder = recorder
        self._retries = retries
        self._attempt: Optional[Attempt] = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Wrapper:
        is_retry = self._attempt is not None  # this hook has called the protocol again
        if is_retry or getattr(item, "is_tolerated", False):
            yield
            return
        properties = list(item.user_properties)
        try:
            with Attempt(item, self._recorder, None, is_last=False) as self._attempt:
                yield
            for number in range(1, self._retries + 1):
                failure = self._attempt.failure_to_retry
                if failure is None:
                    break
                _reset_test(item, properties)
                with Attempt(item, self._recorder, failure, is_last=number == self._retries) as self._attempt:
                    item.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        finally:
            self._attempt = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Wrapper:
        outcome = yield
        if self._attempt and not outcome.excinfo:
            if call.when == "setup":  # pytest-rerunfailures makes several runs of one try
                self._attempt.made_reports = []
            self._attempt.made_reports.append(outcome.get_result())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        outcome = yield
        if self._attempt and outcome.excinfo and fixturedef.scope != "function":
            self._attempt.failed_fixtures.append((fixturedef, request))


class Attempt:
    """One try. While it lasts, it stands in for the test's `ihook` and decides how much is torn down."""

    def __init__(self, item: Any, recorder: Recorder, earlier_failure: Any, is_last: bool) -> None:
        self.failure_to_retry: Any = None
        self.made_reports: List[Any] = []
        self.failed_fixtures: List[Tuple[Any, Any]] = []
        self._item, self._recorder = item, recorder
        self._earlier_failure, self._is_last = earlier_failure, is_last
        self._hooks = item.ihook
        self._state = item.session._setupstate
        self._teardown_exact = self._state.teardown_exact
        self._held_reports: List[Any] = []
        self._postponed_teardown: Any = None
        self._has_ended_shared_scope = False

    def __enter__(self) -> "Attempt":
        find_hooks = self._item.session.gethookproxy
        path = getattr(self._item, "path", None) or self._item.fspath
        self._item.session.gethookproxy = lambda asked: self if asked == path else find_hooks(asked)
        if not self._is_last:
            self._state.teardown_exact = self._tear_down
        return self

    def __exit__(self, *error: object) -> None:
        del self._item.session.gethookproxy
        vars(self._state).pop("teardown_exact", None)
        if self.failure_to_retry is None:
            self._conclude()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)

    def pytest_runtest_logreport(self, report: Any) -> None:
        is_subtest = hasattr(report, "context")
        if self._earlier_failure and report.skipped and not is_subtest:  # a skip makes up for no failure
            report.outcome, report.longrepr = "failed", self._earlier_failure.longrepr
            vars(report).pop("wasxfail", None)
        if self._is_last:
            self._hooks.pytest_runtest_logreport(report=report)
            return
        self._recorder.pytest_runtest_logreport(report)  # at once, as the process may yet crash
        held = copy.copy(report)  # a plugin may change the report, and log it again
        held.is_recorded = True
        self._held_reports.append(held)

    def pytest_runtest_logfinish(self, **where: Any) -> None:
        failures = [report for report in self._held_reports if report.failed]
        is_intact = not (self._has_ended_shared_scope or self._recorder.has_failed_shared_teardown)
        if failures and is_intact and not self._item.session.shouldstop:  # as it does after a fault of CUDA
            self.failure_to_retry = failures[0]
            emit("retry", test=self._item.nodeid)
        if self.failure_to_retry is None:
            self._conclude()
            self._hooks.pytest_runtest_logfinish(**where)

    def _tear_down(self, *arguments: Any, **named: Any) -> None:
        """Tear down what is the test's own, and what it shares with others only if it has passed."""
        __tracebackhide__ = True
        self._postponed_teardown = partial(self._teardown_exact, *arguments, **named)
        self._teardown_exact(*arguments[:-1], self._item.parent)  # pytest 6 takes the test first
        if self.failure_to_retry or any(report.failed for report in self.made_reports):
            while self.failed_fixtures:  # or pytest would only repeat their errors
                fixture, request = self.failed_fixtures.pop()
                fixture.finish(request)
            return
        depth, self._postponed_teardown = len(self._state.stack), None
        try:
            self._teardown_exact(*arguments, **named)
        finally:
            self._has_ended_shared_scope = len(self._state.stack) < depth

    def _conclude(self) -> None:
        """Catch up on what was held back for a retry that does not come."""
        teardown, self._postponed_teardown = self._postponed_teardown, None
        reports, self._held_reports = self._held_reports, []
        if teardown:
            call: Any = CallInfo.from_call(teardown, "teardown")
            if call.excinfo:
                reports.append(TestReport.from_item_and_call(self._item, call))
        for report in reports:
            self._hooks.pytest_runtest_logreport(report=report)


def _reset_test(item: Any, properties: Sequence[Any]) -> None:
    """Forget what pytest keeps of a test's run."""
    item.user_properties[:] = properties
    del item._report_sections[:]
    vars(item).pop("_excinfo", None)  # unittest's further errors
    if inspect.ismethod(vars(item).get("_obj")):  # a method gets a new instance of its class
        item._obj = None
        vars(item).pop("_instance", None)
    failed_subtests = getattr(sys.modules.get("_pytest.subtests"), "failed_subtests_key", None)
    if failed_subtests and failed_subtests in item.config.stash:  # pytest 9 counts them
        item.config.stash[failed_subtests].clear()
