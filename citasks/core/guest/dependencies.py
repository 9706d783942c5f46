"""Allows for pytest-dependency, which skips a test unless its prerequisites ran in its process."""

import traceback
from typing import Any, Dict, Sequence

from .recorder import emit

NEXT_STEP = (
    "pytest-dependency sees only what passed in the same process. Put these tests in a suite without "
    "`isolate` or xdist, and give their prerequisites the mark `dependency`. If they can run "
    "alone, give pytest --ignore-unknown-dependency."
)


def group_tests(items: Sequence[Any]) -> Dict[str, str]:
    """Name for each test the group that one shard must run whole.

    That is its file if any test there has the mark. Once a dependency crosses files, all those are one group.
    """
    marked = [(_find_file(item), mark) for item in items for mark in item.iter_markers("dependency")]
    files = {file for file, _ in marked}
    crosses = any(mark.kwargs.get("scope") in ("session", "package") for _, mark in marked)
    group = {file: "all with dependencies" if crosses else file for file in files}
    return {item.nodeid: group.get(_find_file(item), item.nodeid) for item in items}


def pytest_runtest_makereport(item: Any, call: Any) -> None:
    """In a process that has only some of the tests, report a skip that no result seen here explains."""
    for frame, _ in traceback.walk_tb(call.excinfo.tb if call.excinfo else None):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("pytest_dependency", "checkDepend"):
            needed, results = frame.f_locals["depends"], frame.f_locals["self"].results
            if all(results[name].isSuccess() for name in needed if name in results):
                message = "{} was skipped, as its process did not run all that it depends on: {}"
                message = message.format(item.nodeid, ", ".join(needed))
                emit("problem", kind="problem", name="dependencies", message=message, detail=NEXT_STEP)


def _find_file(item: Any) -> str:
    return str(item.nodeid.partition("::")[0])
