"""Prints a cell's environment at its start, and its results at its end."""

import os
import textwrap
from pathlib import Path

from citasks import console, process, providers
from citasks.pipeline.selection import LAUNCHER, REPLAY
from citasks.reports import store
from citasks.reports.past import Past
from citasks.reports.run_file import key_of
from citasks.reports.tolerated import cell_notes, known_failure_notes
from citasks.results import CaseKind, CellResult, EnvironmentRecord

MOST_FAILURES = 20


def show_environment(record: EnvironmentRecord) -> None:
    facts = {
        "Python": record.python,
        "torch": f"{record.torch} ({record.build})" if record.torch else "",
        "devices": ", ".join(record.devices),
        "driver": record.driver,
        "nvcc": record.nvcc,
    }
    console.say(", ".join(f"{name} {value}" for name, value in facts.items() if value))
    packages = " ".join(f"{name}=={version}" for name, version in sorted(record.packages.items()))
    console.say(
        textwrap.fill(packages, 110, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    )
    for name, commit in record.commits.items():
        console.say(f"  {name} is at commit {commit}")


def show_summary(result: CellResult, reports: Path, past: Past | None = None) -> None:
    shard = f" shard {result.shard}" if result.shard else ""
    console.say(
        f"\n{result.id}{shard}: {'passed' if result.ok else 'FAILED'}{' (partial)' * result.is_partial}"
    )
    rows = [[suite.name, *vars(suite.counts).values(), f"{suite.seconds:.1f} s"] for suite in result.suites]
    console.table(["suite", "passed", "failed", "errors", "skipped", "flaky", "time"], rows)
    failures = [(suite.name, case) for suite in result.suites for case in suite.failures]
    causes = [(suite, case) for suite, case in failures if case.kind is not CaseKind.NOT_RUN]
    shown = causes[:MOST_FAILURES] or failures[:1]
    for suite, case in shown:
        facts = [
            case.message[:300],
            past.note(result, suite, case) if past else "",
            case.rerun and f"rerun: {case.rerun}",
        ]
        console.say("\n  ".join([f"\n{case.outcome.name} {key_of(case)}", *filter(None, facts)]))
    bad = sum(suite.counts.failed + suite.counts.errors for suite in result.suites)
    if bad > len(shown):
        console.say(f"\n{bad - len(shown)} more failed or were not run; the report has them.")
    if notes := cell_notes(result):
        console.say("\n".join(["", *notes]))
    for note in known_failure_notes([result]):
        console.warn(note)
    if result.editable:
        console.say("\nThis run was editable: it tested the checkout, and does not count for the whole cell.")
    elif result.narrowed:
        console.say("\nThis run was partial. It has a report of its own, and changes no earlier result.")
    elif result.is_partial:
        console.say("\nThis run was partial. The report keeps the earlier results of what it left out.")
    if past:
        _show_past(result, past)
    folder = store.folder_of(reports, result)
    if not result.ok and providers.is_ci() and any(folder.glob("pylock*.toml")):
        command = process.show([*LAUNCHER, "nox", "-s", result.name, "--", REPLAY, "DIR"])
        console.say(
            f"\nTo get these packages, download the job's {reports.name} as DIR and run:\n  {command}"
        )
    home = reports / store.NARROWED if result.narrowed else reports
    console.say(f"\nReport: {os.path.relpath(home / store.PAGE)}")


def _show_past(result: CellResult, past: Past) -> None:
    if flakes := past.flakes_shown_by(result):
        console.say("\n" + "\n".join(f"{test} is {flake}" for test, flake in flakes[:MOST_FAILURES]))
    if len(flakes) > MOST_FAILURES:
        console.say(f"{len(flakes) - MOST_FAILURES} more flaky tests are in summary.json.")
    for change in past.changes(result):
        console.say("\n  ".join([f"\n{change.heading}", *change.lines]))
