"""Opens the reports of earlier releases. They had keys for what parts now keep under their own names."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from citasks.core.base.results import Case, CaseKind, Outcome
from citasks.core.reports.junit import JUnitSuite
from citasks.core.reports.junit.read import read_suites

EARLIER_CASES = "earlier-cases.jsonl"  # citasks 0.2 and 0.3 kept there what a narrowed run had left out


def upgrade_cell(stored: dict[str, Any]) -> dict[str, Any]:
    suites = [upgrade_suite(suite) for suite in stored.get("suites", ())]
    upgraded = {**stored, "suites": suites}
    if stored.get("may_narrow"):  # before 0.4, only the suites said whether it did
        upgraded["narrowed"] = any(suite.get("narrowed") for suite in suites)
    if stored.get("changed"):
        upgraded["extra"] = {"history": {"changed": stored["changed"]}}
    return upgraded


def upgrade_suite(stored: dict[str, Any]) -> dict[str, Any]:
    extra: dict[str, object] = {}
    if stored.get("has_coverage"):
        extra["coverage"] = {}
    if stored.get("known"):
        extra["known_failures"] = {"entries": stored["known"]}
    return {"extra": extra, "lacks": ["curve"] if stored.get("lacks_curve") else [], **stored}


def with_earlier_cases(suite: JUnitSuite, earlier: Iterable[Case]) -> JUnitSuite:
    """Open a narrowed run of citasks 0.2 or 0.3 as that showed it: over the results of the run before."""
    cases = {case.key: case for case in earlier}
    for case in suite.cases:
        hides_failure = case.outcome is Outcome.SKIPPED and cases.get(case.key, case).outcome.is_bad
        if case.kind is CaseKind.TOLERATED or not hides_failure:
            cases[case.key] = case
    return replace(suite, cases=list(cases.values()), seconds=sum(case.seconds for case in cases.values()))


def read_from_junit(file: Path, label: str) -> JUnitSuite:
    """Read a suite of citasks 0.1, which stored JUnit and an index of what that has no place for."""
    found = read_suites(file, f"{label}/{file.name}")  # a second one holds a fault
    cases = [case for suite in found for case in suite.cases]
    index = file.with_name("index.jsonl")
    with suppress(OSError, ValueError, TypeError, LookupError), index.open("rb") as lines:
        for row in map(json.loads, lines):
            position = row.pop("position", None)
            if position is not None:
                cases[position] = replace(found[0].cases[position], **row)
    return JUnitSuite(file.parent.name, cases, sum(suite.seconds for suite in found))
