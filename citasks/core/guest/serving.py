"""The three ways in which a pytest process runs the tests that citasks names, one at a time."""

import contextlib
import gc
import importlib
import os
import random
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, List, NoReturn, Optional

from . import (
    branching,
    exit_watch,
    fork_safety,
    forking,
    gpu,
    imports,
    questions,
    seeds,
    session_end,
    shutdown,
    supervisor,
    xdist_suites,
)
from .messages import Message, receive, send
from .recorder import SPOILED, emit, report_strays
from .shortcuts import Shortcut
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
    by_id = _group_by_id(session.items)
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
    if not _standby:
        return {"obstacle": ""}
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
        take_shortcut(session.config)
        _collect_late(session, _standby.left_out.get(test.partition("::")[0], []))
    session.testscollected = len(session.items)
    _run_items(session.items, None)


def _take_over_session(session: Any) -> None:
    """Plugins see this fork's loop and session end as usual, but what they configured is the parent's."""
    config = session.config
    questions.stop()
    config.option.basetemp = name_basetemp()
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


def _follow(orders: Message, session: Any, unfit: str = "") -> None:
    """Run each test in this process when told to. `unfit` says why it forks no workers, if it was to."""
    if _standby and _standby.left_out:
        collected = session.items
        _collect_late(session, [collector for left in _standby.left_out.values() for collector in left])
        session.items = collected + session.items
    by_id, channel = _group_by_id(session.items), orders["channel"]
    send(channel, {"obstacle": "", "unfit": unfit})
    posing = xdist_suites.posing_as_worker(session.config)
    with posing if orders["poses_as_xdist"] else contextlib.ExitStack():
        for order in receive(channel):
            if order["test"] not in by_id:
                emit("missing", test=order["test"])
            _run_items(by_id.get(order["test"], []), by_id.get(order["next"], [None])[0])
            if order["shares_gpu"] and gpu.is_in_use():
                sys.modules["torch.cuda"].empty_cache()
            if orders["ranks"] > 1:  # these cannot wait for the session's end, as a rank may be killed
                report_strays()
                _save_coverage()
            send(channel, {"exit": {"code": 0}})
    session.testsfailed = 0  # citasks has those, so the exit code is for the session's end alone


def _collect_late(session: Any, collectors: List[Any]) -> None:
    session.config.pluginmanager.register(LateCollection(collectors))
    session.config.hook.pytest_collection(session=session)


def name_basetemp() -> str:
    """Name the folder of this process's `tmp_path`s. It is short, as a socket's path must be."""
    return os.path.join(os.environ["CITASKS_TEMP"], str(os.getpid()))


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
        reason = item.session.shouldfail or item.session.shouldstop
        if reason and reason != SPOILED and not item.session.testsfailed:  # pytest's own loop would raise
            emit("problem", name="stop", message="the session was told to stop: {}".format(reason), detail="")
