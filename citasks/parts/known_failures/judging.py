"""Applies `known-failures` to a suite's results, and notes what became of each entry's tests."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from citasks.core.base.results import Case, CaseKind, Outcome, SuiteResult
from citasks.core.runner.additions import SuiteListener
from citasks.core.runner.events import joined
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.tracker import ResultTracker
from citasks.parts.known_failures.entries import KnownEntry
from citasks.parts.known_failures.guest_rules import covers, from_rootdir, list_covered
from citasks.parts.known_failures.keys import NAME


def attach(job: SuiteJob, entries: Sequence[KnownEntry]) -> None:
    job.additions.listeners.append(Judge(entries))
    job.additions.inputs["known failures"] = entries
    rules = [entry.test for entry in entries if not entry.is_expired]
    if rules and job.suite.retries_in_place:
        job.additions.plugins["parts.known_failures.guest"] = {"root": str(job.root), "rules": rules}


class Judge(SuiteListener):
    def __init__(self, entries: Sequence[KnownEntry]) -> None:
        self._entries = entries
        self._rules = {entry: entry.test for entry in entries}

    def begin(self, tracker: ResultTracker) -> None:
        """Spell each rule as pytest spells the ids of this suite."""
        if tracker.collection:
            rootdir = tracker.collection.options[0].removeprefix("--rootdir=")
            project = str(tracker.job.root)
            self._rules = {entry: from_rootdir(entry.test, project, rootdir) for entry in self._entries}

    def judge(self, tracker: ResultTracker, case: Case) -> Case:
        """Return a failure that an entry covers as a known one, and any other case as it is."""
        if not (case.outcome.is_bad and _is_its_own(tracker.job, case)):
            return case
        test = rule_id(case, tracker.job.suite.name)
        naming = [entry for entry in self._entries if covers(test, self._rules[entry])]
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
        states = TestStates(tracker)
        entries = [asdict(replace(entry, state=states.sum_up(self._rules[entry]))) for entry in self._entries]
        return result.with_extra(NAME, entries=entries)


class TestStates:
    """What became of each test of a suite. It keeps no case, as their output may not fit in memory."""

    def __init__(self, tracker: ResultTracker) -> None:
        suite, collection = tracker.job.suite, tracker.collection
        self._states = dict.fromkeys(collection.parameters if collection else (), KnownEntry.NOT_RUN)
        self._uncollected_paths: list[str] = []
        for case in tracker.journal.cases():
            test = rule_id(case, suite.name)
            if test:
                self._states[test] = _find_state(case)
            elif case.is_collection:
                self._uncollected_paths.append(case.name)
        has_list = bool(suite.programs or collection)
        self._has_all_tests = has_list and not (tracker.is_narrowed or tracker.may_lack_cases)

    def sum_up(self, rule: str) -> str:
        """Give the state of the tests that a rule names, or nothing where the run cannot tell."""
        states = {self._states[test] for test in list_covered(self._states, rule)}
        for state in (KnownEntry.FAILED, KnownEntry.PASSED, KnownEntry.NOT_RUN):
            if state in states:
                return state
        may_be_uncollected = any(_may_hold(path, rule) for path in self._uncollected_paths)
        return KnownEntry.ABSENT if self._has_all_tests and not may_be_uncollected else ""


def _find_state(case: Case) -> str:
    if case.outcome.is_bad or case.kind is CaseKind.TOLERATED or case.attempts:
        return KnownEntry.FAILED
    return KnownEntry.PASSED if case.outcome is Outcome.PASSED else KnownEntry.NOT_RUN


def rule_id(case: Case, suite: str) -> str:
    """Return the id that rules are held against. What is no test, command or curve has none."""
    is_curve = case.classname == "curve" and case.kind in (CaseKind.TEST, CaseKind.TOLERATED)
    return case.test_id or (f"curve::{suite}::{case.name}" if is_curve else "")


def _is_its_own(job: SuiteJob, case: Case) -> bool:
    """Tell a test's failure from a problem of the suite that the test was only the one to meet."""
    ran_out_of_time = not job.suite.command and job.is_overdue and case.outcome is Outcome.ERROR
    return bool(rule_id(case, job.suite.name)) and not (ran_out_of_time or case.is_blameless)


def _may_hold(path: str, rule: str) -> bool:
    """Say whether a file or folder that was skipped whole, or failed to import, may have the rule's test."""
    file = rule.partition("::")[0]
    return not (path.endswith(".py") and file.endswith(".py")) or covers(path, file)
