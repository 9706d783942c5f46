"""The three ways in which a pytest process runs the tests that citasks names, one at a time."""

import gc
import importlib
import os
import sys
import traceback
from typing import Any, Dict, List, NoReturn, Optional

import pytest
from _pytest._code import ExceptionInfo

from . import cov_plugin, exit_watch, fork_safety, forking, imports, seeds, shutdown, supervisor
from .messages import receive, send
from .recorder import emit, report_strays
from .shortcuts import Shortcut
from .standby import LateCollection, Standby

# The functions with which pytest 8.4 and later raise, at a session's end, a finalizer's or a thread's error.
LAST_CHECKS = (("unraisableexception", "collect_unraisable"), ("threadexception", "collect_thread_exception"))

_standby: Optional[Standby] = None


def prepare() -> None:
    """Begin to watch what a process does that will later fork tests."""
    supervisor.adopt_orphans()
    seeds.watch(fork_safety.note_unseeded_generator)
    shutdown.watch_exit_handlers(fork_safety.note_exit_handler)
    imports.watch()


def watch_collection(plugins: Any, may_leave_out: bool) -> None:
    global _standby
    _standby = Standby(may_leave_out)
    _standby.watch_conftests(plugins)
    plugins.register(_standby, "citasks-standby")


def is_copy() -> bool:
    """Say whether this process has taken over from the one that collected the whole suite."""
    return bool(_standby and _standby.is_copy)


def take_shortcut(config: Any) -> None:
    if os.environ.get("CITASKS_SHORTCUT"):
        config.pluginmanager.register(Shortcut(), "citasks-shortcut")


def fork_before_conftests(channel: int, early_config: Any, arguments: List[str]) -> None:
    """Serve. This returns in each child, which goes on as a pytest that was given just its test."""
    importlib.import_module("pdb")  # pytest itself imports it later
    ours = len(sys.argv) - 1  # addopts stand before these
    if forking.serve(channel, {"obstacle": fork_safety.obstacle() or fork_safety.trial()}) is None:
        sys.exit(0)
    arguments[-ours:] = sys.argv[1:]
    early_config.known_args_namespace.file_or_dir = sys.argv[-1:]


def fork_after_collection(channel: int, session: Any) -> None:
    """Serve. This returns when orders end. Each child runs its test, and ends."""
    assert _standby
    config, plugins = session.config, session.config.pluginmanager
    ready_message = {"obstacle": _standby.finish(), "spoilers": _standby.spoilers}
    plugins.unregister(_standby)
    collected = session.items  # kept alive: a child that freed this list would copy every item's page
    by_id = _group_by_id(collected)
    order = forking.serve(channel, ready_message)
    if order is None:
        return
    test, code = order["test"], 2
    try:
        session.items, session.testsfailed = by_id.get(test, []), 0
        if not session.items:
            take_shortcut(config)
            plugins.register(LateCollection(_standby.left_out.get(test.partition("::")[0], [])))
            config.hook.pytest_collection(session=session)
        session.testscollected = len(session.items)
        _run_items(session.items, None)
        gc.collect()
        for module, check in LAST_CHECKS:
            getattr(sys.modules.get("_pytest." + module), check, lambda config: None)(config)
        code = 1 if session.testsfailed else 0
    except pytest.exit.Exception:
        config.hook.pytest_keyboard_interrupt(excinfo=ExceptionInfo.from_current())
        traceback.print_exc(0)
    except BaseException:
        traceback.print_exc()
    plugins.getplugin("citasks-recorder").close()
    if cov_plugin.is_active(config):  # it would save at the session's end, which only the server reaches
        _save_coverage()
    exit_watch.start()
    leave(code, [getattr(item, "module", None) for item in session.items])


def follow(channel: int, session: Any) -> None:
    """Run each test in this process when told to, which keeps the ranks of a group in step."""
    by_id = _group_by_id(session.items)
    send(channel, {"obstacle": ""})
    for order in receive(channel):
        if order["test"] not in by_id:
            emit("missing", test=order["test"])
        _run_items(by_id.get(order["test"], []), by_id.get(order["next"], [None])[0])
        # Strays and coverage cannot wait for the session's end, as this rank may be killed.
        report_strays()
        _save_coverage()
        send(channel, {"exit": {"code": 0}})
    session.testsfailed = 0  # citasks has those, so the exit code is for the session's end alone


def leave(code: int, test_modules: Optional[List[Any]] = None) -> NoReturn:
    shutdown.leave(code, [*(test_modules or ()), *map(sys.modules.get, imports.own_modules)])


def _save_coverage() -> None:
    coverage: Any = sys.modules.get("coverage")
    if hasattr(coverage, "Coverage") and coverage.Coverage.current():
        coverage.Coverage.current().save()


def _group_by_id(items: List[Any]) -> Dict[str, List[Any]]:
    by_id: Dict[str, List[Any]] = {}  # pytest lets tests share an id
    for item in items:
        by_id.setdefault(item.nodeid, []).append(item)
    return by_id


def _run_items(items: List[Any], following: Any) -> None:
    for item in items:
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following if item is items[-1] else None)
