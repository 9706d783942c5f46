"""Applies `known-failures` to a suite's results, and notes what became of each entry's tests."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from citasks.core.base.results import Case, CaseKind, Outcome, SuiteResult
from citasks.core.reports import store
from citasks.core.runner.additions import SuiteListener
from citasks.core.runner.events import joined
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.tracker import ResultTracker
from citasks.parts.known_failures.entries import KnownEntry
from citasks.parts.known_failures.guest_rules import covers, from_rootdir
from citasks.parts.known_failures.keys import NAME


def attach(job: SuiteJob, entries: Sequence[KnownEntry]) -> None:
    job.additions.listeners.append(Judge(entries))
    job.additions.inputs["known failures"] = entries
    rules = [entry.test for entry in entries if not entry.is_expired]
    if rules and not job.suite.has_workers:
        job.additions.plugins["parts.known_failures.guest"] = {"root": str(job.root), "rules": rules}


class Judge(SuiteListener):
    def __init__(self, entries: Sequence[KnownEntry]) -> None:
        self._entries = entries

    def judge(self, tracker: ResultTracker, case: Case) -> Case:
        """Return a failure that an entry covers as a known one, and any other case as it is."""
        if not (case.outcome.is_bad and _is_its_own(tracker.job, case)):
            return case
        test = rule_id(case, tracker.job.suite.name)
        naming = [entry for entry in self._entries if covers(test, _spell_rule(tracker, entry))]
        if not naming:
            return case
        entry = max(naming, key=lambda entry: entry.until)
        if entry.is_expired:
            note = f"This was a known failure until {entry.until}: {entry.reason}"
            return replace(case, detail=joined(case.detail, note))
        error = f" (it ended in an error: {case.message})" if case.outcome is Outcome.ERROR else ""
        return replace(
            case,
            outcome=Outcome.SKIPPED,
            kind=CaseKind.TOLERATED,
            message=f"known failure until {entry.until}: {entry.reason}{error}",
            detail=case.detail if case.message in case.detail else joined(case.message, case.detail),
        )

    def end(self, tracker: ResultTracker, result: SuiteResult) -> SuiteResult:
        """Record for each entry what its tests did in this suite."""
        cases = store.read_cases(tracker.job.folder / store.CASES, result.name).cases
        entries = [
            asdict(replace(entry, state=_find_state(tracker, result, cases, _spell_rule(tracker, entry))))
            for entry in self._entries
        ]
        return result.with_extra(NAME, entries=entries)


def _find_state(tracker: ResultTracker, result: SuiteResult, cases: Sequence[Case], rule: str) -> str:
    ran = [case for case in cases if covers(rule_id(case, result.name), rule)]
    if any(case.outcome.is_bad or case.kind is CaseKind.TOLERATED or case.attempts for case in ran):
        return KnownEntry.FAILED
    if any(case.outcome is Outcome.PASSED for case in ran):
        return KnownEntry.PASSED
    collection = tracker.collection
    if ran or (collection and any(covers(test, rule) for test in collection.parameters)):
        return KnownEntry.NOT_RUN
    has_listed_all = bool(tracker.job.suite.command or collection) and not result.narrowed
    may_be_uncollected = any(_may_hold(case.name, rule) for case in cases if case.is_collection)
    # A curve that is missing or cannot be read has no cases for its series.
    has_no_series = result.lacks or any(
        case.classname == "curve" and case.outcome is not Outcome.PASSED for case in cases
    )
    return KnownEntry.ABSENT if has_listed_all and not (may_be_uncollected or has_no_series) else ""


def _spell_rule(tracker: ResultTracker, entry: KnownEntry) -> str:
    if tracker.collection is None:
        return entry.test
    rootdir = tracker.collection.options[0].removeprefix("--rootdir=")
    return from_rootdir(entry.test, str(tracker.job.root), rootdir)


def rule_id(case: Case, suite: str) -> str:
    """Return the id that rules are held against. What is no test, command or curve has none."""
    is_curve = case.classname == "curve" and case.kind in (CaseKind.TEST, CaseKind.TOLERATED)
    return case.test_id or (f"curve::{suite}::{case.name}" if is_curve else "")


def _is_its_own(job: SuiteJob, case: Case) -> bool:
    """Tell a test's failure from a problem of the suite that the test was only the one to meet."""
    ran_out_of_time = job.suite.pytest is not None and job.is_overdue and case.outcome is Outcome.ERROR
    return bool(rule_id(case, job.suite.name)) and not (ran_out_of_time or case.is_blameless)


def _may_hold(path: str, rule: str) -> bool:
    """Say whether a file or folder that was skipped whole, or failed to import, may have the rule's test."""
    file = rule.partition("::")[0]
    return not (path.endswith(".py") and file.endswith(".py")) or covers(path, file)
