"""Joins forking to pytest's session: a fork for each worker, or for each test. Only Linux gets here."""

import gc
import importlib
import os
import random
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, List, NoReturn, Optional

import pytest

from . import (
    branching,
    exit_watch,
    following,
    fork_safety,
    forking,
    imports,
    questions,
    seeds,
    session_end,
    shutdown,
    supervisor,
)
from .messages import Message, send
from .recorder import emit
from .standby import LateCollection, Standby

# The functions with which pytest 8.4 and later raise, at a session's end, a finalizer's or a thread's error.
LAST_CHECKS = (("unraisableexception", "collect_unraisable"), ("threadexception", "collect_thread_exception"))
YOUNG_OBJECTS = 50_000  # between garbage collections; at Python's own rate they take a seventh of the imports

_standby: Optional[Standby] = None
_usual_young_objects = gc.get_threshold()[0]


def prepare() -> None:
    """Begin to watch what a process does that will later fork tests."""
    supervisor.adopt_orphans()
    seeds.watch(fork_safety.note_unseeded_generator)
    shutdown.watch_exit_handlers(fork_safety.note_exit_handler)
    imports.watch()


def watch_collection(plugins: Any, may_leave_out: bool, isolates: bool) -> None:
    global _standby
    gc.set_threshold(YOUNG_OBJECTS)
    _standby = Standby(may_leave_out, isolates)
    _standby.watch_conftests(plugins)
    plugins.register(_standby, "citasks-standby")


def report_imports(by_test: bool) -> None:
    found = imports.take()
    if found:
        emit("imports", found=found, by_test=by_test)


def pytest_collection_finish() -> None:
    report_imports(by_test=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: Any) -> None:
    questions.catch_up(str(getattr(item, "path", None) or item.fspath))


def is_copy() -> bool:
    """Say whether this process has taken over from the one that collected the whole suite."""
    return bool(_standby and _standby.is_copy)


def fork_before_conftests(channel: int, early_config: Any, arguments: List[str]) -> None:
    """Serve. This returns in each child, which goes on as a pytest that was given just its test."""
    importlib.import_module("pdb")  # pytest itself imports it later
    ours = len(sys.argv) - 1  # addopts stand before these
    if forking.serve(channel, {"obstacle": fork_safety.obstacle() or fork_safety.trial()}) is None:
        sys.exit(0)
    questions.stop()
    arguments[-ours:] = sys.argv[1:]
    early_config.known_args_namespace.file_or_dir = sys.argv[-1:]


def run_orders(orders: Message, session: Any) -> None:
    """Do, once the suite is collected, what the role `serve` or `follow` asks for."""
    channel = orders["channel"]
    ready_message = _finish_collection(session)
    is_forked = orders["forks_workers"] and not ready_message["obstacle"]
    if is_forked:
        send(channel, ready_message)
        if not branching.fork_workers(channel, session.config):
            session_end.hide_from_plugins(session)
            return
    if orders["role"] == "follow":
        if is_forked:
            seeds.begin_test(random.getstate())
            _take_over_session(session)
        _follow(orders, session, unfit=ready_message["obstacle"])
        return
    by_id = following.group_by_id(session.items)
    session.citasks_kept = [session.items, by_id]  # a child that freed these would copy every item's page
    order = forking.serve(channel, ready_message)
    if order:
        _run_one_test(session, order["test"], by_id)
    elif is_forked:  # the session is its parent's
        os._exit(0)
    else:
        session_end.hide_from_plugins(session)


def _finish_collection(session: Any) -> Message:
    """Return what tells citasks whether this process is fit to fork."""
    assert _standby
    obstacle = _standby.finish()
    branching.stop_watching()
    session.config.pluginmanager.unregister(_standby)
    if gc.get_threshold()[0] == YOUNG_OBJECTS:
        gc.set_threshold(_usual_young_objects)
    gc.collect(1)  # or the collection's last garbage would be frozen, and its finalizers never run
    return {"obstacle": obstacle or fork_safety.trial(), "spoilers": _standby.spoilers}


def _run_one_test(session: Any, test: str, by_id: Dict[str, List[Any]]) -> None:
    assert _standby
    _take_over_session(session)
    session_end.keep_no_records(session.config)
    session.items, session.testsfailed = by_id.get(test, []), 0
    if not session.items:
        following.take_shortcut(session.config)
        _collect_late(session, _standby.left_out.get(test.partition("::")[0], []))
    session.testscollected = len(session.items)
    following.run_items(session.items, None)


def _take_over_session(session: Any) -> None:
    """Plugins see this fork's loop and session end as usual, but what they configured is the parent's."""
    config = session.config
    questions.stop()
    config.option.basetemp = following.name_basetemp()
    if hasattr(config, "_tmp_path_factory"):
        vars(config._tmp_path_factory).update(_given_basetemp=Path(config.option.basetemp), _basetemp=None)
    config._ensure_unconfigure = list
    config.citasks_end_fork = partial(_end_fork, session)


def _end_fork(session: Any, get_verdict: Callable[[], int]) -> NoReturn:
    """End this fork as pytest and the interpreter would."""
    try:
        code = int(get_verdict())
        gc.collect()
        for module, check in LAST_CHECKS:
            getattr(sys.modules.get("_pytest." + module), check, lambda config: None)(session.config)
    except BaseException:
        traceback.print_exc()
        code = 2
    exit_watch.start()
    leave(code, [getattr(item, "module", None) for item in session.items])


def _follow(orders: Message, session: Any, unfit: str) -> None:
    if _standby and _standby.left_out:
        collected = session.items
        _collect_late(session, [collector for left in _standby.left_out.values() for collector in left])
        session.items = collected + session.items
    following.follow(orders, session, unfit)


def _collect_late(session: Any, collectors: List[Any]) -> None:
    session.config.pluginmanager.register(LateCollection(collectors))
    session.config.hook.pytest_collection(session=session)


def leave(code: int, test_modules: Optional[List[Any]] = None) -> NoReturn:
    shutdown.leave(code, [*(test_modules or ()), *map(sys.modules.get, imports.own_modules)])
