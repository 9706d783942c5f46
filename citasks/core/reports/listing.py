"""Lists every test's result in a compact form, by which tests are searched and causes compared."""

from collections.abc import Iterable
from typing import Any

from citasks.core.base.results import Case
from citasks.core.reports.skips import word_reason
from citasks.core.reports.text import tidy

MOST_TESTS = 100_000  # with distinct names
MOST_RESULTS = 1_000_000
STATUSES = ("passed", "skipped", "known", "flaky", "failed", "error")  # the worst last

_CODES = {status: code for code, status in enumerate(STATUSES)}


class Listing:
    """The results of a merge's suites. A test's name is stored once for all of them."""

    def __init__(self) -> None:
        self._tests: dict[tuple[str, str], int] = {}
        self._reasons = {"": 0}
        self._suites: list[dict[str, str]] = []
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
            reason = self._reason(case) if status in ("skipped", "known") else 0
            test = tests.setdefault(key, len(tests))
            memory = f",{case.gpu_mib}" if case.gpu_mib else ""
            results.append(f"{test},{_CODES[status]},{case.seconds * 1000:.0f},{reason}{memory}")
            self._results += 1
        if results:
            self._suites.append({"source": tidy(source), "suite": tidy(suite), "results": ";".join(results)})

    def describe(self) -> dict[str, Any]:
        """Describe it as JSON."""
        classes: dict[str, int] = {}
        tests = [(classes.setdefault(group, len(classes)), tidy(name)) for group, name in self._tests]
        return {
            "statuses": STATUSES,
            "classes": list(map(tidy, classes)),
            "tests": tests,
            "reasons": list(self._reasons),
            "suites": self._suites,
            "leftOut": self._left_out,
        }

    def has_passed(self, source: str, suite: str, classname: str, name: str) -> bool:
        """Say whether the test has passed, if only on a retry. Without a name, any of that module will do."""
        if name:
            numbers = [self._tests.get((classname, name))]
        else:
            module = f"{classname}."
            numbers = [number for (group, _), number in self._tests.items() if f"{group}.".startswith(module)]
        passes = [f";{number},{_CODES[status]}," for number in numbers for status in ("passed", "flaky")]
        shards = [listed for listed in self._suites if (listed["source"], listed["suite"]) == (source, suite)]
        rows = "".join(f";{shard['results']}" for shard in shards)
        return any(row in rows for row in passes)

    def _reason(self, case: Case) -> int:
        if len(self._reasons) >= MOST_TESTS:
            return 0
        reason = word_reason(case) if case.is_skip else tidy(case.message, 200)
        return self._reasons.setdefault(reason, len(self._reasons))
