"""The pytest plugin: selects a suite's tests, records them, and forks them on request.

Its orders are in the folder that CITASKS_RUNNER names. Their `role` is one of:
run (as pytest always does), collect (and stop), follow (collect, then run each test when told to), serve
(collect, then fork a child per test), and preload (fork a child that loads the conftests and collects its own
test). With `forks_workers`, it collects, and each of its forks follows or serves. PYTEST_DONT_REWRITE
"""

import atexit
import contextlib
import faulthandler
import hashlib
import importlib
import json
import math
import os
import sys
import time
from typing import Any, Callable, Dict, List, Optional

import pytest

from . import (
    cov_plugin,
    dependencies,
    exit_watch,
    following,
    header,
    parameters,
    properties,
    retries,
    selection,
    session_end,
    shards,
    shortcuts,
    snapshots,
    system,
    wheel_guard,
    xdist_suites,
    xdist_threads,
)
from .recorder import FOLDER, RankRecorder, Recorder, Wrapper, emit

with open(os.path.join(FOLDER, "orders.json"), encoding="utf-8") as _file:
    ORDERS: Dict[str, Any] = json.load(_file)
IS_DESCENDANT = "CITASKS_RUNNER_TAKEN" in os.environ  # an xdist worker, or another rank of a test
ROLE = "run" if IS_DESCENDANT else ORDERS["role"]
IS_QUIET = ORDERS["has_workers"] or ORDERS["role"] == "collect"  # citasks hands out the tests, and reports
FORKS_WORKERS = ORDERS["forks_workers"] and not IS_DESCENDANT
FORKS = ROLE in ("serve", "preload") or FORKS_WORKERS

os.environ["CITASKS_RUNNER_TAKEN"] = "1"
system.prepare_streams()
faulthandler.enable(os.dup(2))  # for a crash while the conftests are imported
if ROLE in ("follow", "serve", "preload"):
    ORDERS["channel"] = system.take_channel(ORDERS["channel"])
if FORKS:
    from . import branching, serving

    serving.prepare()
if FORKS_WORKERS:
    branching.watch_variables(ORDERS["differing_variables"])


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any, args: List[str]) -> Wrapper:
    if ROLE == "preload":
        serving.fork_before_conftests(ORDERS["channel"], early_config, args)
    elif ROLE == "serve" or FORKS_WORKERS:
        serving.watch_collection(early_config.pluginmanager, ORDERS["ranks"] == 1, isolates=ROLE == "serve")
    if ORDERS["is_continued"] or ORDERS["only"] is not None or "CITASKS_TEST" in os.environ:
        early_config.known_args_namespace.cov_append = True  # or pytest-cov would erase what ran before
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Wrapper:
    faulthandler.disable()  # or pytest 6 would not set up its own use of it
    config.citasks_dist = vars(config.option).get("dist") if ROLE == "follow" else ""
    is_debugged = vars(config.option).get("usepdb") or vars(config.option).get("trace")
    if IS_QUIET or is_debugged or ORDERS["exactly"] is not None:
        vars(config.option).update(numprocesses=0, dist="no", tx=[], forked=False)
    if IS_QUIET:
        config.option.no_header = True
        config.option.basetemp = following.name_basetemp() if "CITASKS_TEMP" in os.environ else None
    outcome = yield
    if FORKS:  # only now, as each test's process repeats what plugins import at the end
        serving.report_imports(by_test=True)
    if hasattr(config, "citasks_end_fork"):
        config.citasks_end_fork(outcome.get_result)
    if not IS_DESCENDANT:
        exit_watch.start()
        if os.environ.get("CITASKS_EDITABLE"):
            atexit.register(exit_watch.spare_libraries)
    if ROLE == "preload" and outcome.excinfo is None:
        serving.leave(int(outcome.get_result()))


def _find_rootdir(config: Any) -> str:
    return str(getattr(config, "rootpath", None) or config.rootdir)


def pytest_configure(config: Any) -> None:
    if IS_DESCENDANT and not hasattr(config, "workerinput"):
        config.pluginmanager.register(RankRecorder(), "citasks-rank")
    else:
        has_only_some_tests = bool(IS_QUIET or ORDERS["shard"] or ORDERS["only"])
        recorder = Recorder(config, has_only_some_tests, _count_seconds_left)
        config.pluginmanager.register(recorder, "citasks-recorder")
        if ORDERS.get("retries"):  # after the recorder, so that its hooks go around the recorder's
            retrying = retries.Retries(recorder, ORDERS["retries"])
            config.pluginmanager.register(retrying, "citasks-retries")
        config.pluginmanager.register(Plan(), "citasks-plan")
        config.pluginmanager.register(parameters, "citasks-parameters")
        config.pluginmanager.register(properties, "citasks-properties")
        if IS_QUIET:
            config.pluginmanager.register(header.Header(config), "citasks-header")
            config.pluginmanager.register(session_end, "citasks-session-end")
        if ORDERS.get("xdist_threads"):
            config.pluginmanager.register(
                xdist_threads.XdistThreads(**ORDERS["xdist_threads"]), "citasks-threads"
            )
        if has_only_some_tests or hasattr(config, "workerinput"):
            config.pluginmanager.register(dependencies, "citasks-dependencies")
        for module, orders in ORDERS["plugins"].items():
            importlib.import_module("citasks_guest." + module).register(config, orders)
    if ORDERS["poses_as_xdist"] and not hasattr(config.option, "maxworkerrestart"):  # xdist is absent
        config.pluginmanager.register(xdist_suites, "citasks-xdist")
        config.addinivalue_line("markers", "xdist_group(name): one worker runs all the tests of this group")
    if FORKS:
        config.pluginmanager.register(serving, "citasks-serving")
    if ORDERS["terminal"]:
        from . import debugger

        config.pluginmanager.register(debugger.Debugger(*ORDERS["terminal"]), "citasks-debugger")
    following.take_shortcut(config)
    is_first_rank = ORDERS["ranks"] <= 1 or os.environ.get("RANK") == "0"
    if ORDERS["has_workers"] and not (ORDERS["reports_coverage"] and is_first_rank):
        cov_plugin.only_measure(config)
    config.option.ignore = (config.option.ignore or []) + ORDERS["ignore"]
    # A path on citasks' command line narrows the suite; pytest would add it to the suite's own.
    narrowing = [path for path in config.args if path in ORDERS["narrowing"]]
    config.args[:] = narrowing or config.args
    has_syrupy = hasattr(config.option, "update_snapshots") and "syrupy" in sys.modules
    if has_syrupy and (narrowing or _may_leave_out_tests()):
        config.pluginmanager.register(snapshots.PartialSession(config), "citasks-snapshots")


def _is_copy() -> bool:
    return FORKS and serving.is_copy()


def _count_seconds_left(now: Callable[[], float] = time.time) -> float:
    return float(min(ORDERS["test_timeout"] or math.inf, (ORDERS["deadline"] or math.inf) - now()))


def _may_leave_out_tests() -> bool:
    """Say whether citasks may leave out some of the tests that pytest's arguments ask for."""
    return IS_QUIET or any(ORDERS[key] for key in ("shard", "select", "only", "exactly", "kept_passes"))


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: Any) -> Wrapper:
    """Let pytest collect doctests from the checkout while it imports the wheel's copy of each module."""
    twin = ""
    if isinstance(collector, pytest.Module):
        path = os.path.realpath(str(getattr(collector, "path", None) or collector.fspath))
        twin = wheel_guard.module_name(path)
        if type(collector) is pytest.Module:
            wheel_guard.test_files.add(path)
        wheel_guard.note_collected(twin)
    is_from_checkout = wheel_guard.is_test_code(twin) and twin not in sys.modules
    if not twin or is_from_checkout or "PY_IGNORE_IMPORTMISMATCH" in os.environ:
        report = (yield).get_result()
        if is_from_checkout and type(collector) is pytest.Module and report.passed and not report.result:
            wheel_guard.note_no_tests(twin)
        return
    if collector.config.getoption("importmode") == "importlib":  # which loads by path what is not yet loaded
        with contextlib.suppress(Exception, pytest.skip.Exception):
            importlib.import_module(twin)
    os.environ["PY_IGNORE_IMPORTMISMATCH"] = "1"
    yield
    del os.environ["PY_IGNORE_IMPORTMISMATCH"]


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(items: List[Any]) -> Wrapper:
    yield
    if "CITASKS_TEST" in os.environ:
        items[:] = [item for item in items if item.nodeid == os.environ["CITASKS_TEST"]]
    for item in items:
        if any(selection.is_named(item.nodeid, rule) for rule in ORDERS["skip"]):
            item.add_marker(pytest.mark.skip(reason="in the suite's `skip` list"))


def _list_kept_tests(items: List[Any]) -> List[str]:
    """List the tests that need not run: those that passed earlier with the values that they have now."""
    kept = []
    for item in items:
        positions = [position for _, position in parameters.of(item)]
        if ORDERS["kept_passes"].get(item.nodeid) == positions:
            kept.append(item.nodeid)
    return kept


def _list_idle_rules(tests: List[str]) -> List[str]:
    """List the rules of `skip` that name none of the tests."""
    return [rule for rule in ORDERS["skip"] if not any(selection.is_named(test, rule) for test in tests)]


class Plan:
    """Applies `select`, the shard and earlier passes, and tells citasks what is to run."""

    def __init__(self) -> None:
        self._suite: List[Any] = []
        self._shortcuts: Dict[str, str] = {}
        self._kept: List[str] = []
        self._has_deselected = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: Any, items: List[Any]) -> Wrapper:
        is_planning = "CITASKS_TEST" not in os.environ and not _is_copy()
        if is_planning and IS_QUIET and ROLE != "follow":
            self._shortcuts = shortcuts.describe(items)
        yield
        if not is_planning:
            return
        select, extra = ORDERS["select"], set(ORDERS["extra_test_ids"])
        self._suite = [
            item
            for item in items
            if not select or item.nodeid in extra or selection.is_selected(item, select)
        ]
        wanted = set([item.nodeid for item in self._suite] if ORDERS["only"] is None else ORDERS["only"])
        if ORDERS["shard"] and ORDERS["only"] is None:
            index, total = ORDERS["shard"]
            groups = dependencies.group_tests(self._suite)
            wanted = set(shards.split_groups(groups, total, ORDERS["durations"])[index - 1])
        if ORDERS["kept_passes"] and ORDERS["only"] is None and not cov_plugin.is_active(config):
            self._kept = _list_kept_tests([item for item in self._suite if item.nodeid in wanted])
            wanted.difference_update(self._kept)
        if ORDERS["exactly"] is not None:
            places = {test: place for place, test in enumerate(ORDERS["exactly"])}
            wanted.intersection_update(places)
            items.sort(key=lambda item: places.get(item.nodeid, 0))
        deselected = [item for item in items if item.nodeid not in wanted]
        if deselected:
            self._has_deselected = True
            config.hook.pytest_deselected(items=deselected)
            items[:] = [item for item in items if item.nodeid in wanted]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self, session: Any) -> Wrapper:
        yield
        is_left_empty = self._has_deselected and not session.items and not IS_DESCENDANT
        if ROLE == "collect" or is_left_empty:
            session_end.hide_from_plugins(session)

    def pytest_collection_finish(self, session: Any) -> None:
        if _is_copy() and "CITASKS_TEST" not in os.environ:
            return
        if "CITASKS_TEST" in os.environ:
            if not session.items and (os.environ.get("CITASKS_SHORTCUT") or not session.testsfailed):
                emit("missing", test=os.environ["CITASKS_TEST"])
            return
        if ORDERS["may_be_empty"] and not session.items:  # it would report that nothing was covered
            cov_plugin.only_measure(session.config)
        config, ids = session.config, [item.nodeid for item in self._suite]
        options = selection.without_paths(config.invocation_params.args, config.option.file_or_dir)
        is_dealt = ORDERS["has_workers"]
        reporter = config.pluginmanager.getplugin("terminalreporter")
        emit(
            "collected",
            targets={item.nodeid: selection.target(item) for item in session.items},
            size=len(self._suite),
            digest=hashlib.sha256(json.dumps(sorted(ids)).encode()).hexdigest()[:16],
            options=["--rootdir={}".format(_find_rootdir(config)), *options],
            maxfail=config.option.maxfail or 0,
            halted=bool(session.testsfailed and not config.option.continue_on_collection_errors),
            idle_rules=_list_idle_rules(ids),
            parameters={item.nodeid: parameters.of(item) for item in self._suite},
            shortcuts=self._shortcuts,
            groups=xdist_suites.name_groups(session.items, config.citasks_dist) if is_dealt else {},
            sharers=xdist_suites.name_sharers(session.items) if is_dealt else {},
            kept=self._kept,
            marked_skip=[item.nodeid for item in self._suite if item.get_closest_marker("skip")],
            has_pytest_cov=cov_plugin.is_active(config),
            max_warnings=getattr(reporter, "_get_max_warnings", int)() or 0,  # since pytest 9.1
            pytest_cache=str(config.cache._cachedir) if hasattr(config, "cache") else "",
            has_xdist=hasattr(config, "workerinput"),
            junit_file=os.path.expanduser(os.path.expandvars(vars(config.option).get("xmlpath") or "")),
            junit_suite=config.getini("junit_suite_name") if hasattr(config.option, "xmlpath") else "",
            junit_prefix=vars(config.option).get("junitprefix") or "",
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Optional[bool]:
        if ROLE in ("serve", "follow") and not session.config.option.collectonly:
            (serving.run_orders if FORKS else following.follow)(ORDERS, session)
        return True if ROLE in ("serve", "follow", "collect") else None
