"""Applies `known-failures` to a suite's results, and notes what became of each entry's tests."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from citasks.guest.selection import covers, from_rootdir
from citasks.results import Case, CaseKind, KnownEntry, Outcome
from citasks.suites.events import Collection, joined
from citasks.suites.job import SuiteJob


def judge(job: SuiteJob, case: Case, collection: Collection | None) -> Case:
    """Return a failure that an entry covers as a known one, and any other case as it is."""
    if not (job.known and case.outcome.is_bad and _is_its_own(job, case)):
        return case
    test = rule_id(case, job.suite.name)
    naming = [entry for entry in job.known if covers(test, _rule(job, entry, collection))]
    entry = max(naming, key=lambda each: each.until, default=None)
    if entry is None:
        return case
    if entry.is_expired:
        note = f"This was a known failure until {entry.until}: {entry.reason}"
        return replace(case, detail=joined(case.detail, note))
    error = f" (it ended in an error: {case.message})" if case.outcome is Outcome.ERROR else ""
    return replace(
        case,
        outcome=Outcome.SKIPPED,
        kind=CaseKind.KNOWN,
        message=f"known failure until {entry.until}: {entry.reason}{error}",
        detail=case.detail if case.message in case.detail else joined(case.message, case.detail),
    )


def with_states(
    job: SuiteJob, journaled: Iterable[Case], collection: Collection | None, *, is_narrowed: bool
) -> tuple[KnownEntry, ...]:
    """Say for each entry what its tests did in this suite."""
    if not job.known:
        return ()
    cases = [replace(case, detail="", output="") for case in journaled]
    results = {rule_id(case, job.suite.name): case for case in cases}
    tests = {*results, *(collection.parameters if collection else ())}
    uncollected = [case.name for case in cases if case.is_collection]
    has_listed_all = bool(job.suite.command or collection) and not is_narrowed
    if curve := job.suite.curve:  # one that cannot be read has a case for its file, and none for its series
        series = {case.name for case in cases if case.classname == "curve"} - {Path(curve.actual).name}
        has_listed_all &= bool(series)

    def state(rule: str) -> str:
        named = [test for test in tests if covers(test, rule)]
        ran = [results[test] for test in named if test in results]
        if any(case.outcome.is_bad or case.kind is CaseKind.KNOWN or case.attempts for case in ran):
            return KnownEntry.FAILED
        if any(case.outcome is Outcome.PASSED for case in ran):
            return KnownEntry.PASSED
        if named:
            return KnownEntry.NOT_RUN
        is_certain = has_listed_all and not any(_may_hold(path, rule) for path in uncollected)
        return KnownEntry.ABSENT if is_certain else ""

    return tuple(replace(entry, state=state(_rule(job, entry, collection))) for entry in job.known)


def rule_id(case: Case, suite: str) -> str:
    """Return the id that rules are held against. What is no test, command or curve has none."""
    is_curve = case.classname == "curve" and case.kind in (CaseKind.TEST, CaseKind.KNOWN)
    return case.test_id or (f"curve::{suite}::{case.name}" if is_curve else "")


def _rule(job: SuiteJob, entry: KnownEntry, collection: Collection | None) -> str:
    if collection is None:
        return entry.test
    return from_rootdir(entry.test, str(job.root), collection.options[0].removeprefix("--rootdir="))


def _is_its_own(job: SuiteJob, case: Case) -> bool:
    """Tell a test's failure from a problem of the suite that the test was only the one to meet."""
    ran_out_of_time = job.suite.pytest is not None and job.is_overdue and case.outcome is Outcome.ERROR
    return bool(rule_id(case, job.suite.name)) and not (ran_out_of_time or case.is_blameless)


def _may_hold(path: str, rule: str) -> bool:
    """Say whether a file or folder that was skipped whole, or failed to import, may have the rule's test."""
    file = rule.partition("::")[0]
    return not (path.endswith(".py") and file.endswith(".py")) or covers(path, file)
