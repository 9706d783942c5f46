"""Shows pytest a known failure as an expected one, so that neither `-x` nor its exit code counts it."""

from typing import Any, Generator, Mapping, Sequence

import pytest

from .guest_rules import covers, from_rootdir


def register(config: Any, orders: Mapping[str, Any]) -> None:
    rootdir = str(getattr(config, "rootpath", None) or config.rootdir)
    rules = [from_rootdir(rule, orders["root"], rootdir) for rule in orders["rules"]]
    config.pluginmanager.register(KnownFailures(rules), "citasks-known")


class KnownFailures:
    def __init__(self, rules: Sequence[str]) -> None:
        self._rules = rules

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        item.is_tolerated = self._covers(item.nodeid)  # it gets no retry
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, Any, None]:
        if report.failed and self._covers(report.nodeid):
            report.outcome = "skipped"
            report.wasxfail = "known failure"
            report.is_tolerated = True
        yield

    def _covers(self, test: str) -> bool:
        return any(covers(test, rule) for rule in self._rules)
