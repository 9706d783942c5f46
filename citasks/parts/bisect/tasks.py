"""The task bisect."""

import os
from json import dumps
from pathlib import Path

from invoke import Context, Exit

from citasks.core.command import command, load_project, number, pytest_arguments, whole_number


@command(
    help={
        "good": "A report's folder, a git ref or a date at which it passed. Default: its last pass.",
        "cell": "Take the failure from this cell. Default: the report's first failure.",
        "suite": "Take the failure from this suite.",
        "test": "Take this test: any whole part of its id.",
        "report": "The folder with the failed run's report. Default: test-reports.",
        "repeats": "How often it runs to reproduce, and on each side to confirm the answer. Default: 5.",
        "max_minutes": "Stop after this time, with what is known by then. The same command resumes it.",
        "dry_run": "Show what differs between the two runs, and about how many trials it takes.",
        "json": "Print the answer as JSON, and the progress to standard error.",
    }
)
def bisect(
    context: Context,
    good: str = "",
    cell: str = "",
    suite: str = "",
    test: str = "",
    report: str = "",
    repeats: str = "",
    max_minutes: str = "0",
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Find the release, commit or test behind a failure, or exit 1."""
    from citasks.core.base import console
    from citasks.parts.bisect import run
    from citasks.parts.bisect.failure import first_failure

    project, say = load_project(context), console.note if json else console.say
    times = whole_number(repeats or str(run.REPEATS), "--repeats", least=2)
    minutes = number(max_minutes, "--max-minutes")
    orders = run.Orders(good, times, minutes, tuple(pytest_arguments()), say)
    reports = Path(os.path.expanduser(report)).resolve() if report else project.reports  # noqa: PTH111
    failure = first_failure(reports, project.select(cell) if cell else project.cells, suite, test)
    answer = (
        run.preview(project, failure, orders) if dry_run else run.bisect(project, failure, reports, orders)
    )
    if json:
        console.emit(dumps(answer, indent=2))
    if answer.get("cause") == "unknown":
        raise Exit(code=1)
