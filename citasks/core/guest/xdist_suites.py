"""A pytest plugin that gives citasks' workers what suites expect of xdist's."""

import contextlib
import inspect
import os
from types import SimpleNamespace
from typing import Any, Dict, Iterator, Sequence

import pytest

from . import dependencies
from .own_code import is_own


@pytest.fixture(scope="session")
def worker_id(request: Any) -> str:
    return str(getattr(request.config, "workerinput", {}).get("workerid", "master"))


@contextlib.contextmanager
def posing_as_worker(config: Any) -> Iterator[None]:
    """Pose only while tests run. Hooks at a session's start and end leave their work to a controller."""
    name = os.environ.get("PYTEST_XDIST_WORKER", "gw0")
    given = {
        "workerid": name,
        "workercount": int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")),
        "testrunuid": os.environ.get("PYTEST_XDIST_TESTRUNUID", ""),
    }
    node = SimpleNamespace(config=config, workerinput=given, gateway=SimpleNamespace(id=name))
    hook = getattr(config.hook, "pytest_configure_node", None)
    for implementation in reversed(hook.get_hookimpls() if hook else []):
        if is_own(inspect.getfile(implementation.function)):  # a library's needs a real node
            implementation.function(*[node for _ in implementation.argnames])
    config.workerinput, config.workeroutput = given, {}
    try:
        yield
    finally:
        del config.workerinput


def name_groups(items: Sequence[Any], dist: str) -> Dict[str, str]:
    """Name the group of each test that must be with one worker. `dist` is what the suite asks of xdist."""
    by_dependency = dependencies.group_tests(items)
    groups: Dict[str, str] = {}
    merged_into: Dict[str, str] = {}  # groups that share a test are one

    def resolve(name: str) -> str:
        while name in merged_into:
            name = merged_into[name]
        return name

    for item in items:
        marks = item.iter_markers("xdist_group")
        names = [str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks]
        if by_dependency[item.nodeid] != item.nodeid:
            names.append(by_dependency[item.nodeid])
        if dist in ("loadfile", "loadscope"):
            names.append(item.parent.nodeid if dist == "loadscope" else item.nodeid.partition("::")[0])
        for name in names:
            group = resolve(groups.setdefault(item.nodeid, name))
            if resolve(name) != group:
                merged_into[resolve(name)] = group
    return {test: resolve(name) for test, name in groups.items()}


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
