"""Records the suite's properties, which pytest keeps only in a process that writes a JUnit file."""

from typing import Any, Callable, List

import pytest
from _pytest.junitxml import LogXML

from .recorder import emit, spell_property

_given_by_hooks: List[Any] = []


@pytest.fixture(scope="session")
def record_testsuite_property(
    record_testsuite_property: Any, pytestconfig: Any
) -> Callable[[str, object], None]:
    """Record a property of the suite in the JUnit reports, given its name and value."""

    def record(name: str, value: object) -> None:
        record_testsuite_property(name, value)
        spelled = spell_property((name, value))
        emit("suite property", property=spelled)
        if hasattr(pytestconfig, "workeroutput"):
            pytestconfig.workeroutput.setdefault("citasks_properties", []).append(spelled)

    return record


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Put what an xdist worker has recorded into the controller's file."""
    for log in _find_junit_logs(node.config):
        for name, value in getattr(node, "workeroutput", {}).get("citasks_properties", ()):
            log.add_global_property(name, value)
        log.global_properties[:] = dict.fromkeys(log.global_properties)


@pytest.hookimpl(trylast=True)
def pytest_collection_finish(session: Any) -> None:
    for log in _find_junit_logs(session.config):
        _given_by_hooks[:] = log.global_properties


def pytest_runtest_logstart() -> None:
    """Send them with a test, as the process that collected may run none."""
    while _given_by_hooks:
        emit("suite property", property=spell_property(_given_by_hooks.pop(0)))


def _find_junit_logs(config: Any) -> List[LogXML]:
    return [plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, LogXML)]
