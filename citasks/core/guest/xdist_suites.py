"""A pytest plugin that gives citasks' workers what suites expect of xdist's."""

import contextlib
import os
from typing import Any, Dict, Iterator, Sequence

import pytest

from . import dependencies


@pytest.fixture(scope="session")
def worker_id(request: Any) -> str:
    return str(getattr(request.config, "workerinput", {}).get("workerid", "master"))


@contextlib.contextmanager
def posing_as_worker(config: Any) -> Iterator[None]:
    """Pose only while tests run. Hooks at a session's start and end leave their work to a controller."""
    config.workeroutput = {}
    config.workerinput = {
        "workerid": os.environ.get("PYTEST_XDIST_WORKER", "gw0"),
        "workercount": int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")),
        "testrunuid": os.environ.get("PYTEST_XDIST_TESTRUNUID", ""),
    }
    try:
        yield
    finally:
        del config.workerinput


def name_groups(items: Sequence[Any], dist: str) -> Dict[str, str]:
    """Name the group of each test that must be with one worker. `dist` is what the suite asks of xdist."""
    groups = {test: group for test, group in dependencies.group_tests(items).items() if group != test}
    for item in items:
        marks = item.iter_markers("xdist_group")
        names = {str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks}
        if names:
            groups[item.nodeid] = "_".join(sorted(names))
        elif dist in ("loadfile", "loadscope"):
            scope = item.parent.nodeid if dist == "loadscope" else item.nodeid.partition("::")[0]
            groups.setdefault(item.nodeid, scope)
    return groups


def name_sharers(items: Sequence[Any]) -> Dict[str, str]:
    """Name for each test the module, or else the class, with whose other tests it shares a fixture."""
    sharers = {}
    for item in items:
        fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        scopes = {definitions[-1].scope for definitions in fixtures.values() if definitions}
        if "module" in scopes:
            sharers[item.nodeid] = item.nodeid.partition("::")[0]
        elif "class" in scopes:
            sharers[item.nodeid] = item.parent.nodeid
    return sharers
