"""Runs a suite that is any program. It becomes one test case, which its exit code decides."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace

from citasks.core.base.results import Case, Outcome
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.scratch import process_folder
from citasks.core.runner.supervised import supervise
from citasks.core.runner.tracker import ResultTracker, report_leaks


def run_command(tracker: ResultTracker, variables: Mapping[str, str]) -> None:
    name = tracker.job.suite.name
    test = f"command::{name}"
    job = replace(tracker.job, variables=variables)
    tracker.begin()
    while not tracker.journal.tries(test) or (tracker.wants_retry(test) and not tracker.should_stop()):
        case = run_once(job, Case("command", name, Outcome.PASSED, test_id=test))
        tracker.add(case, show=True)


def run_once(job: SuiteJob, case: Case) -> Case:
    """Run the suite's command, and return `case` with the result filled in."""
    assert job.suite.command
    program, *arguments = job.suite.command
    command = [job.python if program in ("python", "python3") else program, *arguments]
    limit = job.suite.test_timeout
    started = time.monotonic()
    timed_out = ""
    folder = process_folder(job.folder)
    # With the event that a test's start writes, an interrupted or killed command is recovered as a test is.
    start = {"event": "start", "test": case.test_id, "pid": 0, "target": "", "file": "", "line": 0}
    (folder / "events").write_text(json.dumps({**start, "uncaptured": True}) + "\n")
    with supervise(command, folder, job.cwd, job.variables, job.additions.locks) as supervised:
        while not supervised.ending:
            supervised.wait()
            if job.is_overdue:
                timed_out = f"timed out: {job.overdue_reason}"
            elif limit and time.monotonic() - started > limit:
                timed_out = f"timed out after {limit:g} s"
            if timed_out:
                supervised.stop()
            supervised.show_output()
    output = supervised.take_output() + report_leaks(case.name, supervised.ending.leaks)
    case = replace(case, seconds=time.monotonic() - started, output=output)
    if timed_out or supervised.ending.code:
        failed = supervised.ending.code > 0 and not supervised.ending.problem
        outcome = Outcome.FAILED if failed else Outcome.ERROR
        case = replace(case, is_blameless=supervised.ending.is_stopped and not timed_out)
        return replace(case, outcome=outcome, message=timed_out or str(supervised.ending))
    return case
