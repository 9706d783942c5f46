"""Runs a cell, step by step. Start reading here."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from citasks.core.absences import are_all_excused, find_absences
from citasks.core.arguments import share_arguments
from citasks.core.base import console
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import SETUP, Case, Outcome
from citasks.core.cell_run import Absence, CellRun
from citasks.core.config.suites import Suite, in_every_shard
from citasks.core.jobs import open_job
from citasks.core.listings import show_listings
from citasks.core.recording import Recording, blank_result, record
from citasks.core.reports.store import STEPS
from citasks.core.runner.arguments import Share
from citasks.core.runner.run import run_job
from citasks.core.steps import Step, run_steps


def run_cell(run: CellRun, before: Sequence[Step] = (), after: Sequence[Step] = ()) -> bool:
    """Make the cell's environment, run its suites in it, and report, however the run ends.

    Returns whether all went well. The caller merges the reports.
    """
    absent = find_absences(run)
    asks_pytest = run.selection.has_arguments and not are_all_excused(run.suites, absent)
    with _record(run, asks_pytest=asks_pytest) as recording, run:
        run.recording = recording
        if asks_pytest and not ask_pytest(run, recording):
            return show_listings(run)
        leave_out(run, recording, absent)
        if run.suites or not absent:
            run.prepare_parts()
            environment = run.environment()
            for name, prepare in run.preparations.items():
                with recording.step(name):
                    prepare(environment)
            run_steps(run, recording, before)
            run_suites(run, recording)
            run_steps(run, recording, after)
    return recording.passed


def run_suite(run: CellRun, recording: Recording, suite: Suite, share: Share) -> None:
    """Run a suite, and record it. What goes wrong here is this suite's error, and the others still run."""
    with recording.step(suite.name):
        why = _reason_to_pass_over(recording, suite, share)
        if why:
            console.say(f"Not run: {why}.")
            recording.add_cases(suite.name, [Case.not_run(suite.name, suite.name, Outcome.SKIPPED, why)])
            recording.passed_over.add(suite.name)
            return
        try:
            with open_job(run, suite, share, recording.folder / suite.name) as job:
                result = job.additions.result or run_job(job)
            recording.add(replace(result, in_one_shard=suite.name not in in_every_shard(run.cell.suites)))
        except (CitasksError, OSError) as error:
            recording.add_error(suite.name, "setup", error)


def run_suites(run: CellRun, recording: Recording) -> None:
    shares = {suite.name: run.shares.get(suite.name, Share()) for suite in run.suites}
    for suite in run.suites:
        run_suite(run, recording, suite, shares[suite.name])
    _require_a_test(recording, [suite for suite in run.suites if shares[suite.name].may_be_empty])


def ask_pytest(run: CellRun, recording: Recording) -> bool:
    """Learn what the arguments do to each suite, and put the run among the reports accordingly.

    Returns False if they only ask for a listing, which leaves no report.
    """
    run.shares = share_arguments(run.cell, run.suites, run.selection.arguments, run.environment())
    run.suites = [suite for suite in run.suites if suite.name in run.shares]
    shares = run.shares.values()
    if any(share.effect.lists for share in shares):
        recording.is_discarded = True
        run.recording = None
        return False
    if run.selection.arguments and all(suite.pytest is None for suite in run.suites):
        console.say("These suites are commands, which do not get the arguments for pytest.")
    names = tuple(run.shares)
    if names != recording.result.request.planned:  # the other suites do not hold its paths
        recording.update(request=replace(recording.result.request, planned=names, only=names))
    recording.selects_all = not any(share.effect.narrows or share.effect.may_narrow for share in shares)
    recording.settle(narrowed=run.selection.editable or any(share.may_leave_out_tests for share in shares))
    return True


def leave_out(run: CellRun, recording: Recording, absent: Mapping[str, Absence]) -> None:
    for name in (suite.name for suite in run.suites if suite.name in absent):
        absence = absent[name]
        if absence.is_excused:
            recording.add_excuse(name, absence.reason)
        else:
            error = CitasksError(f"The suite {name} was {absence.reason}.", absence.next_step)
            recording.add_error(name, name, error)
    run.suites = [suite for suite in run.suites if suite.name not in absent]


def _record(run: CellRun, *, asks_pytest: bool) -> AbstractContextManager[Recording]:
    selection = run.selection
    blank = replace(blank_result(run.cell, selection, run.suites), narrowed=asks_pytest or selection.editable)
    rerun = selection.rerun(run.cell)
    return record(run.project, blank, rerun, merges=False, flags=selection.flags, waits=asks_pytest)


def _reason_to_pass_over(recording: Recording, suite: Suite, share: Share) -> str:
    for name in suite.needs:
        if recording.has_failed(name) or name in recording.passed_over:
            return f"it needs the suite {name}, which did not pass"
    if recording.has_failed(STEPS):
        return "a step of the noxfile failed"
    has_failure = not all(result.ok for result in recording.result.suites)
    if has_failure and share.effect.stops_at_failure:
        return "-x stopped the cell at its first failure"
    return ""


def _require_a_test(recording: Recording, sharing: Sequence[Suite]) -> None:
    """Fail a run whose paths went to several suites, if none of them ran a test."""
    names = [suite.name for suite in sharing]
    totals = [result.counts for result in recording.result.suites if result.name in names]
    is_excused = recording.result.shard or all(suite.allow_empty for suite in sharing)
    if is_excused or any(counts.total > counts.skipped for counts in totals):
        return
    next_step = "Check the path, and what selects tests in it."
    recording.add_error(SETUP, "no tests", CitasksError(f"no test ran in {' or '.join(names)}", next_step))
