"""Shows pytest a known failure as an expected one, so that neither `-x` nor its exit code counts it."""

from typing import Any, Generator, Sequence

import pytest

from . import selection


class KnownFailures:
    def __init__(self, rules: Sequence[str]) -> None:
        self._rules = rules

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, Any, None]:
        if report.failed and any(selection.covers(report.nodeid, rule) for rule in self._rules):
            report.outcome, report.wasxfail, report.is_known_failure = "skipped", "known failure", True
        yield
