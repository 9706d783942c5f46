"""Checks a suite's curve once its tests have run."""

import time
from collections.abc import Iterable
from dataclasses import replace

from citasks.core.base import files
from citasks.core.base.results import Case, CellResult, SuiteResult
from citasks.core.runner.additions import SuiteListener
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.tracker import ResultTracker
from citasks.parts.curves.check import check_curve
from citasks.parts.curves.keys import NAME, Curve
from citasks.parts.history.history import History


class CurveCheck(SuiteListener):
    """A shard need not have the test that writes the curve. The merge checks that one did."""

    def __init__(self, curve: Curve, job: SuiteJob, cell: CellResult) -> None:
        self._curve = curve
        self._cell = cell
        self._started = time.time()
        self._earlier_file = files.signature(job.cwd / curve.actual)
        self._is_left_to_others = False

    def check(self, tracker: ResultTracker) -> Iterable[Case]:
        job, curve = tracker.job, self._curve
        runs_some_tests = job.suite.pytest is not None and (job.is_split or tracker.is_narrowed)
        self._is_left_to_others = (
            runs_some_tests and files.signature(job.cwd / curve.actual) == self._earlier_file
        )
        if self._is_left_to_others:
            tracker.may_lack_cases = True
            return ()
        own_file = job.root / curve.history if curve.history else None
        history = own_file or History(job.root).trend(self._cell.name, job.suite.name)
        cases = check_curve(
            curve,
            job.cwd,
            not_before=self._started,
            suite_folder=job.folder,
            history=history,
            run=self._cell.run,
        )
        # A curve that cannot be read has a case for its file, and none for its series.
        tracker.may_lack_cases |= all(case.name == (job.cwd / curve.actual).name for case in cases)
        return cases

    def end(self, tracker: ResultTracker, result: SuiteResult) -> SuiteResult:
        result = result.with_extra(NAME)
        return replace(result, lacks=(*result.lacks, "curve")) if self._is_left_to_others else result
