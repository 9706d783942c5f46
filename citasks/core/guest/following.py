"""Runs the tests that citasks names, one at a time, in this process."""

import contextlib
import os
import sys
from typing import Any, Dict, List

from . import gpu, xdist_suites
from .messages import Message, receive, send
from .recorder import SPOILED, emit, report_strays
from .shortcuts import Shortcut


def follow(orders: Message, session: Any, unfit: str = "") -> None:
    """Run each test when told to. `unfit` says why this process forks no workers, if it was to."""
    by_id, channel = group_by_id(session.items), orders["channel"]
    send(channel, {"obstacle": "", "unfit": unfit})
    posing = xdist_suites.posing_as_worker(session.config)
    with posing if orders["poses_as_xdist"] else contextlib.ExitStack():
        for order in receive(channel):
            if order["test"] not in by_id:
                emit("missing", test=order["test"])
            run_items(by_id.get(order["test"], []), by_id.get(order["next"], [None])[0])
            if order["shares_gpu"] and gpu.is_in_use():
                sys.modules["torch.cuda"].empty_cache()
            if orders["ranks"] > 1:  # these cannot wait for the session's end, as a rank may be killed
                report_strays()
                _save_coverage()
            send(channel, {"exit": {"code": 0}})
    session.testsfailed = 0  # citasks has those, so the exit code is for the session's end alone


def name_basetemp() -> str:
    """Name the folder of this process's `tmp_path`s. It is short, as a socket's path must be."""
    return os.path.join(os.environ["CITASKS_TEMP"], str(os.getpid()))


def _save_coverage() -> None:
    coverage: Any = sys.modules.get("coverage")
    if hasattr(coverage, "Coverage") and coverage.Coverage.current():
        coverage.Coverage.current().save()


def group_by_id(items: List[Any]) -> Dict[str, List[Any]]:
    by_id: Dict[str, List[Any]] = {}  # pytest lets tests share an id
    for item in items:
        by_id.setdefault(item.nodeid, []).append(item)
    return by_id


def run_items(items: List[Any], following: Any) -> None:
    for item in items:
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following if item is items[-1] else None)
        reason = item.session.shouldfail or item.session.shouldstop
        if reason and reason != SPOILED and not item.session.testsfailed:  # pytest's own loop would raise
            emit("problem", name="stop", message="the session was told to stop: {}".format(reason), detail="")


def take_shortcut(config: Any) -> None:
    if os.environ.get("CITASKS_SHORTCUT"):
        config.pluginmanager.register(Shortcut(), "citasks-shortcut")
