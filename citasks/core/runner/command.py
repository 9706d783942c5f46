"""Runs a suite of programs. Each becomes one test case, which its exit code decides."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace

from citasks.core.base import console, process
from citasks.core.base.results import Case, Outcome
from citasks.core.config.programs import Program
from citasks.core.runner.events import junit_names
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.scratch import process_folder
from citasks.core.runner.supervised import supervise
from citasks.core.runner.tracker import ResultTracker, report_leaks


def run_commands(tracker: ResultTracker, variables: Mapping[str, str]) -> None:
    job, journal = replace(tracker.job, variables=variables), tracker.journal
    programs = {_name_test(job, program): program for program in job.suite.programs}
    journal.plan(programs)
    tracker.begin()
    for test, program in programs.items():
        while (not journal.tries(test) or tracker.wants_retry(test)) and not tracker.should_stop():
            if program.label:
                console.say(f"$ {process.show(program.command)}")
            case = run_once(job, program, Case(*junit_names(test), Outcome.PASSED, test_id=test))
            tracker.add(case, show=True)
        outcome = journal.outcome(test)
        if outcome and outcome.is_bad and job.share.effect.stops_at_failure:
            journal.halt(f"-x stopped the suite at {test}", Outcome.SKIPPED)


def run_once(job: SuiteJob, program: Program, case: Case) -> Case:
    """Run a program of the suite, and return `case` with the result filled in."""
    executable, *arguments = program.command
    command = [job.python if executable in ("python", "python3") else executable, *arguments]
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
    ending = supervised.ending
    output = supervised.take_output() + report_leaks(case.name, ending.leaks)
    case = replace(case, seconds=time.monotonic() - started, output=output)
    has_exited = ending.code >= 0 and not ending.problem
    if has_exited and not timed_out and ending.code == program.exit_code:
        return case
    expected = f", and was to exit with code {program.exit_code}" if program.exit_code else ""
    return replace(
        case,
        outcome=Outcome.FAILED if has_exited and ending.code != program.exit_code else Outcome.ERROR,
        message=timed_out or f"{ending}{expected}",
        detail="" if timed_out else ending.next_step,
        is_blameless=ending.is_stopped and not timed_out,
    )


def _name_test(job: SuiteJob, program: Program) -> str:
    test = f"command::{job.suite.name}"
    return f"{test}[{program.label}]" if program.label else test
