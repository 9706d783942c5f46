"""Lists every test's result in the compact form that the page searches."""

import json
from collections.abc import Iterable
from typing import Any

from citasks.reports.text import tidy
from citasks.results import Case

MOST_TESTS = 100_000  # with distinct names
MOST_RESULTS = 1_000_000
STATUSES = ("passed", "skipped", "flaky", "failed", "error")  # the worst last

_CODES = {status: code for code, status in enumerate(STATUSES)}


class Listing:
    """The results of some suites. A test's name is stored once for all of them."""

    def __init__(self) -> None:
        self._tests: dict[tuple[str, str], int] = {}
        self._reasons = {"": 0}
        self._suites: list[dict[str, object]] = []
        self._results = 0
        self._left_out = 0

    def add(self, source: str, suite: str, cases: Iterable[Case]) -> None:
        tests = self._tests
        results = []
        for case in cases:
            key = (case.classname, case.name)
            if self._results >= MOST_RESULTS or (len(tests) >= MOST_TESTS and key not in tests):
                self._left_out += 1
                continue
            status = case.status
            reason = self._reason(case.message) if status == "skipped" else 0
            test = tests.setdefault(key, len(tests))
            results.append(f"{test},{_CODES[status]},{case.seconds * 1000:.0f},{reason}")
            self._results += 1
        if results:
            self._suites.append({"source": tidy(source), "suite": tidy(suite), "results": ";".join(results)})

    def describe(self) -> dict[str, Any]:
        """Describe it for the page. The names are one string, which listings with the same tests share."""
        classes: dict[str, int] = {}
        tests = [(classes.setdefault(group, len(classes)), tidy(name)) for group, name in self._tests]
        names = json.dumps({"classes": list(map(tidy, classes)), "tests": tests}, separators=(",", ":"))
        sizes = {"results": self._results, "leftOut": self._left_out}
        return {"names": names, "reasons": list(self._reasons), "suites": self._suites, **sizes}

    def _reason(self, message: str) -> int:
        if len(self._reasons) >= MOST_TESTS:
            return 0
        return self._reasons.setdefault(tidy(message, 200), len(self._reasons))
