"""Writes each step of a pytest session to the events file as it happens, one JSON line each."""

import copy
import json
import os
import sys
import traceback
from functools import partial
from typing import Any, Callable, Dict, Generator, List, NoReturn

import pytest
from _pytest._io.saferepr import saferepr
from _pytest.fixtures import FixtureDef
from _pytest.nodes import Node
from _pytest.skipping import evaluate_xfail_marks

from . import evidence, gpu, parameters, selection, system, wheel_guard

Wrapper = Generator[None, Any, None]

FOLDER = os.environ["CITASKS_RUNNER"]
TEXT_LIMIT = 2 * evidence.OUTPUT_LIMIT
SPOILED = "CUDA cannot be used in this process any more"
LATE_FAULT = (
    "The test had ended when a kernel that it launched failed. "
    "Run it with CUDA_LAUNCH_BLOCKING=1 to see which line launched that."
)

# Taken now, because results are written while a test's mocks are in force.
_events = system.open_for_appending(os.path.join(FOLDER, "events"))
_write, _dumps, _getpid, _exit = os.write, json.dumps, os.getpid, os._exit
_source = _getpid()  # tells xdist's workers apart, and is the same in their forks


def emit(event: str, **fields: Any) -> None:
    """Write an event in one appending write, so that the lines of xdist workers and ranks never mix."""
    _write(_events, _dumps(dict(fields, event=event, source=_source)).encode() + b"\n")


def report_strays() -> None:
    strays = wheel_guard.strays()
    if strays:
        message = "{} was imported from the checkout, not from the wheel".format(" and ".join(strays))
        paths = [file for files in strays.values() for file in files]
        detail = "\n".join([*paths, "Import it by name, and not by its path, as a conftest may do."])
        emit("problem", kind="wrong import", name="wheel", message=message, detail=detail)


class Recorder:
    """Records the tests that this process runs. Under xdist, that is the workers and not the controller."""

    def __init__(self, config: Any, has_only_some_tests: bool, seconds_left: Callable[[], float]) -> None:
        self._seconds_left = seconds_left  # for a test that starts now
        self._has_only_some_tests = has_only_some_tests
        self._shared_teardown_failed = False
        self.has_failed_shared_teardown = False  # in any phase of the running test
        self._config = config
        self._capture = config.pluginmanager.getplugin("capturemanager")
        self._evidence = evidence.Evidence(FOLDER)
        self._running = ""
        self._passed = False
        self._seconds = 0.0
        self._failures = ""
        self._unlogged: Dict[str, Callable[[], Dict[str, Any]]] = {}  # describes each failed phase
        self._usage = gpu.Usage()
        self._is_spoiled = False  # CUDA fails from now on

    def pytest_sessionstart(self) -> None:
        gpu.watch_expected_errors()
        self._evidence.arm(self._capture)
        self._watch_shared_teardowns()

    def move_to(self, folder: str) -> None:
        """In a forked worker, keep the evidence in that worker's folder."""
        global FOLDER
        FOLDER = folder
        self._evidence.disarm()
        self._evidence = evidence.Evidence(folder)
        self._evidence.arm(self._capture)

    def _watch_shared_teardowns(self) -> None:
        """Note when something that tests share is torn down. No hook of pytest's tells how that ended.

        The nodes' finalizers do not cover the fixtures, as one that changes its parameter ends in a set-up.
        """
        finish, addfinalizer = FixtureDef.finish, Node.addfinalizer

        def watched_finish(fixture: Any, request: Any) -> None:
            __tracebackhide__ = True
            if fixture.scope == "function" or getattr(fixture, "cached_result", None) is None:
                return finish(fixture, request)
            return self._tear_down(request.config, partial(finish, fixture, request))

        def watched_addfinalizer(node: Any, fin: Callable[[], object]) -> None:
            is_shared = callable(fin) and not isinstance(node, pytest.Item)
            addfinalizer(node, partial(self._tear_down, node.config, fin) if is_shared else fin)

        FixtureDef.finish = watched_finish  # type: ignore[method-assign, assignment]
        Node.addfinalizer = watched_addfinalizer  # type: ignore[method-assign, assignment]

    def pytest_collectstart(self, collector: Any) -> None:
        if type(collector).teardown is not Node.teardown:  # a plugin's collector may have its own
            collector.teardown = partial(self._tear_down, collector.config, collector.teardown)

    def _tear_down(self, config: Any, teardown: Callable[[], object]) -> None:
        __tracebackhide__ = True
        if not self._running or config is not self._config:  # a test may run a pytest of its own
            teardown()
            return
        emit("shared teardown", test=self._running, done=False)
        try:
            teardown()
        except BaseException:
            self._shared_teardown_failed = self.has_failed_shared_teardown = True
            raise
        emit("shared teardown", test=self._running, done=True)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Wrapper:
        report = (yield).get_result()
        # No xfail mark may excuse a shared teardown, where we have made its test the last one.
        if self._shared_teardown_failed and self._has_only_some_tests and hasattr(report, "wasxfail"):
            report.outcome = "failed"
            del report.wasxfail
        self._shared_teardown_failed = False
        self._unlogged.pop(call.when, None)
        if report.failed and not hasattr(report, "context"):
            self._unlogged[call.when] = partial(describe_report, report)
        if call.excinfo and gpu.is_in_use():
            texts = [argument for argument in call.excinfo.value.args if isinstance(argument, str)]
            self._failures += "".join(texts)
        if call.when == "setup":
            self._usage.allow_fixtures()
            if report.passed and item.get_closest_marker("xfail") and evaluate_xfail_marks(item):
                emit("may fail")
        elif call.when == "teardown":  # not earlier, as the test's mocks are in force until now
            self._check_gpu(item, report)

    def _check_gpu(self, item: Any, report: Any) -> None:
        """Fail the test whose kernels end with an error, and end the session if CUDA does not recover."""
        error = gpu.fault()
        if error and report.passed and not gpu.was_expected(error, self._failures):
            report.outcome, report.is_gpu_fault = "failed", True
            report.longrepr = "{}\n\n{}".format(error, LATE_FAULT)
        if error and gpu.fault():
            self._is_spoiled, item.session.shouldstop = True, SPOILED
            emit("spoiled")
        elif gpu.is_in_use():
            emit("gpu", test=item.nodeid, **self._usage.memory(self._passed and report.passed))

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            emit("collector", test=report.nodeid, **describe_report(report))

    def pytest_internalerror(self, excrepr: Any) -> None:
        emit(
            "problem",
            kind="pytest error",
            name="internal error",
            message="pytest itself failed",
            detail=str(excrepr),
        )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Wrapper:
        if self._is_spoiled:  # an older xdist goes on with the tests that it has queued
            raise item.session.Interrupted(SPOILED)
        self._evidence.arm(self._capture)
        self._evidence.expect_timeout(self._seconds_left())
        self._running = item.nodeid
        self._passed = False
        self._seconds = 0.0
        self._failures = ""
        self._usage = gpu.Usage()
        self.has_failed_shared_teardown = False
        file = str(getattr(item, "path", None) or item.fspath)
        uncaptured = item.config.getoption("capture", "no") != "fd"
        where = {"target": selection.target(item), "file": file, "line": (item.location[1] or 0) + 1}
        given = parameters.of(item)
        emit("start", test=item.nodeid, pid=os.getpid(), uncaptured=uncaptured, parameters=given, **where)
        outcome = yield
        self._running = ""
        self._unlogged.clear()
        if outcome.excinfo is None:
            emit("finish", test=item.nodeid, passed=self._passed, seconds=self._seconds)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: Any) -> Wrapper:
        yield from self._watch_phase(item, "setup")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Wrapper:
        yield from self._watch_phase(item, "call")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: Any) -> Wrapper:
        yield from self._watch_phase(item, "teardown")

    def _watch_phase(self, item: Any, when: str) -> Wrapper:
        is_rerun = when == "setup" or when in self._unlogged
        if is_rerun and self._unlogged:  # a plugin runs the test again, and has kept its failure from pytest
            describe_failure = next(iter(self._unlogged.values()))
            emit("report", test=self._running, **dict(describe_failure(), outcome="rerun"))
            self._unlogged.clear()
        pid = _getpid()
        outcome = yield
        if _getpid() != pid:
            _end_forked_child(item, outcome.excinfo)
        if outcome.excinfo:  # such a plugin may not even have a report made
            self._unlogged[when] = partial(_describe_error, when, outcome.excinfo)
        self._evidence.shorten_captures()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not self._running or hasattr(report, "is_recorded"):  # see retries.py
            return
        if hasattr(report, "is_tolerated"):  # citasks gets the failure that pytest is spared
            report = copy.copy(report)
            report.outcome = "failed"
            del report.wasxfail
        if not hasattr(report, "context"):  # a subtest is part of its test's call
            self._seconds += getattr(report, "duration", 0.0)
            if report.when == "call":
                self._passed = report.passed
            if not report.passed:
                self._unlogged.clear()
        elif report.skipped:
            return
        described = describe_report(report)
        if report.when not in ("setup", "call", "teardown"):  # --forked lost its child
            described["detail"] += "\n" + evidence.take_stack(FOLDER, os.getpid())
            described["output"] += evidence.take_output(FOLDER, os.getpid())
        properties = list(map(spell_property, getattr(report, "user_properties", ())))
        if not report.passed or described["output"] or properties:
            emit("report", test=self._running, properties=properties, **described)

    def pytest_sessionfinish(self) -> None:
        self._evidence.disarm()
        report_strays()


class RankRecorder:
    """Records a process that a test started by running sys.argv again. Its failure is the test's failure."""

    def __init__(self) -> None:
        self._evidence = evidence.Evidence(FOLDER)
        with open(os.path.join(FOLDER, "rank.{}".format(os.getpid())), "w"):
            pass

    def pytest_sessionstart(self) -> None:
        self._evidence.arm(None)
        self._evidence.disarm()  # a rank may well leave by os._exit

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            emit("rank", **describe_report(report))


def _end_forked_child(item: Any, excinfo: Any) -> NoReturn:
    """End a test's child that has returned into pytest, as a script would end.

    Otherwise it would report for the test, tear down its fixtures, and run the rest of the suite.
    """
    code = 1 if excinfo or getattr(item, "_excinfo", None) else 0  # unittest's failures are kept there
    try:
        if excinfo and excinfo[0] is SystemExit and isinstance(excinfo[1].code, (int, type(None))):
            code = excinfo[1].code or 0
        elif excinfo:
            traceback.print_exception(*excinfo)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        _exit(code)


def describe_report(report: Any) -> Dict[str, Any]:
    when = getattr(report, "when", "collect")
    takes_all_sections = when not in ("setup", "call", "teardown")
    output = "".join(text for title, text in report.sections if takes_all_sections or title.endswith(when))
    described = {
        "when": when,
        "outcome": report.outcome,
        "output": _shorten_text(output),
        "message": "",
        "detail": "",
    }
    if hasattr(report, "wasxfail") and report.skipped:
        described.update(message="expected failure: {}".format(report.wasxfail).rstrip(": "), xfail=True)
    elif report.skipped and isinstance(report.longrepr, (tuple, list)):
        described["message"] = str(report.longrepr[2]).replace("Skipped: ", "", 1)
    elif not report.passed:
        detail = report.longreprtext
        crash = getattr(report.longrepr, "reprcrash", None)
        message = crash.message if crash else detail.strip().rpartition("\n")[2]
        described.update(message=message[:2000], detail=_shorten_text(detail))
        described["place"] = crash and [str(crash.path), crash.lineno]
    if hasattr(report, "is_gpu_fault"):  # it was found after the teardown, but is the test's own failure
        described.update(when="call", message=described["detail"])
    return described


def _describe_error(when: str, excinfo: Any) -> Dict[str, Any]:
    message = traceback.format_exception_only(*excinfo[:2])[0]
    detail = "".join(traceback.format_exception(*excinfo))
    return {"when": when, "output": "", "message": message[:2000], "detail": _shorten_text(detail)}


def spell_property(recorded: Any) -> List[str]:
    """Make text of a property's name and value. A value that has none must not end the session."""
    try:
        name, value = recorded
        return [str(name), _shorten_text(str(value))]
    except Exception:
        return ["unreadable", saferepr(recorded)]


def _shorten_text(text: str) -> str:
    half = TEXT_LIMIT // 2
    return text if len(text) <= TEXT_LIMIT else text[:half] + "\n[... cut ...]\n" + text[-half:]
