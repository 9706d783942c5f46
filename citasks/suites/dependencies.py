"""Fails a suite in which pytest-dependency skipped a test only because its prerequisite ran apart from it."""

from collections.abc import Mapping
from typing import Any

from citasks.results import Outcome
from citasks.suites.tracker import ResultTracker

NEXT_STEP = (
    "pytest-dependency sees only what passed in the same process. Put these tests in a suite without "
    "`isolate` or xdist, and give their prerequisites the mark `dependency`. If they can run "
    "alone, give pytest --ignore-unknown-dependency."
)


def check(tracker: ResultTracker) -> None:
    collection = tracker.collection
    if not (collection and collection.dependencies):
        return
    earlier: dict[str, Mapping[str, Any]] = {}  # a prerequisite that comes later never counts
    parted = []
    for test in collection.parameters:
        mark = collection.dependencies.get(test, {})
        _, is_waiting, name = tracker.skips.get(test, "").rpartition(" depends on ")
        if is_waiting:
            scope = mark["scope"] if mark.get("depends") else ""  # a call of `depends` does not tell
            needed = [_find(each, test, scope, earlier) for each in (name, *mark.get("depends", ()))]
            if all(
                each and (each not in collection.targets or tracker.journal.outcome(each) is Outcome.PASSED)
                for each in needed
            ):
                parted.append(f"{test} needs {needed[0]}")
        if mark:
            earlier[test] = mark
    if parted:
        message = f"a test was skipped only because its dependency ran in another process: {parted[0]}"
        detail = "\n".join([*parted[1:], NEXT_STEP])
        tracker.add(tracker.job.problem("dependencies", message, detail), show=True)


def _find(name: str, test: str, scope: str, earlier: dict[str, Mapping[str, Any]]) -> str:
    """Find the nearest earlier test that goes by `name`."""
    within = test.partition("::")[0] + "::" if scope in ("module", "class") else ""
    for other, mark in reversed(earlier.items()):
        is_named = mark["name"] == name if mark["name"] else f"::{other}".endswith(f"::{name}")
        if is_named and other.startswith(within):
            return other
    return ""
