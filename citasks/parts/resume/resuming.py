"""Takes over what an earlier run of a suite has proven, for `--resume-report`."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from citasks.core.base import console, files, masking
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import Case, CaseKind, Outcome, SuiteResult, list_suite_properties
from citasks.core.reports import store
from citasks.core.runner.additions import SuiteListener
from citasks.core.runner.events import DAMAGE, Collection, joined, require
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.journal import check_entry
from citasks.core.runner.tracker import ResultTracker

FORMAT = 1
CONDITIONS = "conditions.json"  # in a suite's folder
RESUMED = "resumed.suites"  # in a cell's folder: the earlier results that its suites have yet to take over

_NOT_COLLECTED = "It failed in an earlier run and has not passed since: this run did not collect it."


@dataclass(frozen=True)
class ResumeKey:
    """What a suite's results rest on. It is saved beside the journal, so a killed run has it too."""

    run: str
    digests: Mapping[str, str]  # of all that a later run must share, each under its name in messages
    # By test, as core/guest/parameters.py describes them. The file has them under "ranks".
    parameter_positions: Mapping[str, list[str | int]] = field(default_factory=dict)
    is_complete: bool = False  # the suite came to its end, whatever its results

    @classmethod
    def load(cls, folder: Path) -> "ResumeKey":
        stored = files.read_json(folder / CONDITIONS, FORMAT)
        require(str, stored["run"])
        require(dict, stored["digests"], stored["ranks"])
        return cls(stored["run"], stored["digests"], stored["ranks"], stored["is_complete"] is True)

    def save(self, folder: Path) -> None:
        stored = {
            "run": self.run,
            "digests": self.digests,
            "ranks": self.parameter_positions,
            "is_complete": self.is_complete,
        }
        files.write_json(folder / CONDITIONS, FORMAT, stored)


class Resumption(SuiteListener):
    """Joins a suite's run to the earlier one that lies in the cell's folder, if there is one that fits.

    `must_run` is a reason to keep no pass even then.
    """

    def __init__(self, job: SuiteJob, key: ResumeKey, must_run: str = "") -> None:
        self._job, self._ours, self._must_run = job, key, must_run
        self._folder = job.folder.parent / RESUMED / job.folder.name
        self._theirs: ResumeKey | None = None
        self._cases: list[Case] = []
        self._has_begun = False
        (job.folder / CONDITIONS).unlink(missing_ok=True)
        if self._folder.is_dir():
            try:
                self._read_earlier(key)
            except (CitasksError, *DAMAGE):
                self._refuse("its earlier report is damaged, or of a later citasks")
        if not self._theirs:  # otherwise `begin` saves it, once it has what is kept
            key.save(job.folder)

    def attach(self) -> None:
        """Give the job the earlier result if all of that stands, or else the passes that do."""
        additions = self._job.additions
        additions.result = self._keep_whole()
        if additions.result is None:
            additions.kept_passes = self._list_passes()
            additions.listeners.append(self)

    def _keep_whole(self) -> SuiteResult | None:
        """Take over the suite as it is, if it has passed and so leaves nothing to run."""
        job, theirs = self._job, self._theirs
        if not (theirs and theirs.is_complete) or self._must_run or self._lacks_evidence():
            return None
        totals = store.read_totals(self._folder / store.TOTALS)
        is_green = not any(case.outcome.is_bad or case.kind is CaseKind.NOT_RUN for case in self._cases)
        if not (totals and is_green) or (totals.lacks and not job.is_split):
            return None
        shutil.copytree(
            self._folder, job.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("earlier-*")
        )
        properties = list_suite_properties(self._cases)
        counts = store.write_suite(
            job.folder.parent, job.folder.name, self._cases, totals.seconds, properties
        ).counts
        self._remove_earlier()
        console.say(f"Kept from the run {theirs.run}, in which the suite passed: {counts}.")
        return replace(totals, counts=counts)

    def _list_passes(self) -> dict[str, list[str | int]]:
        """List the tests that need not run again, each with the positions that its parameters had."""
        if not self._theirs:
            return {}
        why = self._reason_to_run_all()
        if why:
            console.say(f"The whole suite runs again: {why}.")
            return {}
        passed = (case.test_id for case in self._cases if case.outcome is Outcome.PASSED)
        return {test: self._theirs.parameter_positions.get(test, []) for test in passed if test}

    def begin(self, tracker: ResultTracker) -> None:
        """Journal what is kept, once the suite knows its tests. From then on, it can be resumed itself."""
        journal, collection = tracker.journal, tracker.collection
        self._has_begun = True
        kept = set(collection.kept if collection else ())
        planned = {journal.masked_ids[test] for test in collection.targets} if collection else None
        for case in self._cases:
            if case.test_id in kept:
                journal.record(case)
                continue
            failures = self._list_failures(case)
            test = failures[-1].test_id if failures and case.outcome is not Outcome.PASSED else ""
            if test and planned is not None and test not in planned:
                last = failures.pop()
                journal.record(replace(last, detail=joined(last.detail, _NOT_COLLECTED)))
            journal.recall(failures)
        if self._theirs:
            self._copy_files(has_kept=bool(kept))
        if kept and collection and self._theirs:
            left = len(collection.targets)
            console.say(f"Kept from the run {self._theirs.run}: {len(kept)} passed. Left to run: {left}.")
        elif collection and collection.has_pytest_cov and self._job.additions.kept_passes:
            console.say("The whole suite runs again: pytest-cov must see every test.")
        if collection and self._job.suite.isolate:
            self._ours = replace(self._ours, parameter_positions=_list_positions(collection))
        self._ours.save(self._job.folder)
        self._remove_earlier()

    def end(self, tracker: ResultTracker, result: SuiteResult) -> SuiteResult:
        if self._has_begun:
            replace(self._ours, is_complete=True).save(self._job.folder)
        return result

    def _remove_earlier(self) -> None:
        files.remove_tree(self._folder, ignore_errors=True)
        with suppress(OSError):  # it goes once it is empty
            self._folder.parent.rmdir()

    def _read_earlier(self, ours: ResumeKey) -> None:
        theirs = ResumeKey.load(self._folder)
        names = {**ours.digests, **theirs.digests}
        differences = [name for name in names if theirs.digests.get(name) != ours.digests.get(name)]
        if differences:
            self._must_run = f"the run {theirs.run} differs in its {' and '.join(differences)}"
        if "sources" in differences:  # they have other tests. After any other difference, the failures stand.
            self._refuse(self._must_run)
            return
        cases = store.read_cases(self._folder / store.CASES, self._job.suite.name).cases
        for case in cases:
            check_entry({"case": case.to_json()})
            case.earlier = case.earlier or theirs.run
            if (
                case.kind is CaseKind.TOLERATED and "known failures" in differences
            ):  # its entry may have expired
                case.outcome, case.kind = Outcome.FAILED, CaseKind.TEST
        self._theirs, self._cases = theirs, cases

    def _refuse(self, why: str) -> None:
        console.say(f"The whole suite runs again: {why}.")
        self._remove_earlier()

    def _reason_to_run_all(self) -> str:
        suite, bad = self._job.suite, [case for case in self._cases if case.outcome.is_bad]
        if self._must_run or suite.command:
            return self._must_run
        if suite.commands:
            return "each of its commands may need the files of an earlier one"
        if not suite.isolate:
            return "its tests share a process, so a part of them would prove less than the whole"
        if suite.footprint.indivisible:
            return suite.footprint.indivisible
        for case in bad:
            if not case.test_id and case.kind is not CaseKind.NOT_RUN:
                return f"the earlier run had a problem that is no one test's ({case.message.rstrip('.')})"
        if self._lacks_evidence():
            return f"the earlier report has no {suite.footprint.evidence[0].partition('/')[0]} data"
        return ""

    def _list_failures(self, case: Case) -> list[Case]:
        """List a test's failed attempts. It has not failed by being the one that ran when the job ended."""
        was_cut_short = case.is_blameless and self._theirs and not self._theirs.is_complete
        was_stopped = case.kind is CaseKind.NOT_RUN or was_cut_short
        has_failed = case.kind is CaseKind.TOLERATED or (case.outcome.is_bad and not was_stopped)
        failures = list(case.attempts)
        if has_failed:
            failures.append(replace(case, attempts=()))
        return failures

    def _copy_files(self, *, has_kept: bool) -> None:
        target = self._job.folder
        for name in ("logs", "artifacts") if has_kept else ("logs",):
            if (self._folder / name).is_dir():
                shutil.copytree(self._folder / name, target / name, dirs_exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(self._folder / "pytest.log", target / "pytest.log")
        if has_kept:
            for file in self._find_evidence():
                shutil.copyfile(file, target / file.relative_to(self._folder))

    def _lacks_evidence(self) -> bool:
        return bool(self._job.suite.footprint.evidence) and not self._find_evidence()

    def _find_evidence(self) -> list[Path]:
        found = (file for glob in self._job.suite.footprint.evidence for file in self._folder.glob(glob))
        return [file for file in found if not file.name.endswith("-journal")]  # SQLite's own


def _list_positions(collection: Collection) -> dict[str, list[str | int]]:
    """List the positions of each test's parameters. An id with a secret must not be written."""
    return {
        test: [position for _, position in parameters]
        for test, parameters in collection.parameters.items()
        if parameters and masking.mask(test) == test
    }
