"""Drafts the table from the jobs that can be taken over, and says what has become of each job."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from citasks.core.base.errors import UsageError
from citasks.core.base.files import parse_toml, toml_pairs
from citasks.core.config.load import parse
from citasks.parts.adopt.workflows.expressions import UNKNOWN
from citasks.parts.adopt.workflows.jobs import read_jobs
from citasks.parts.adopt.workflows.model import Job, Repository
from citasks.parts.adopt.workflows.suites import Table, sift_variables
from citasks.parts.adopt.workflows.table import build_table
from citasks.parts.pipelines.keys import LABEL
from citasks.parts.pipelines.triggers import PULL_REQUEST

WIDTH = 110
LONGEST_REASON = 200


@dataclass(frozen=True)
class Takeover:
    table: Table  # empty if no test job can be taken over
    first_cell: str
    verdicts: str


def take_over(repository: Repository, is_installed: Callable[[str], bool]) -> Takeover:
    jobs = read_jobs(repository)
    taken: list[Job] = []
    if not any(run.event.name == PULL_REQUEST for job in jobs for run in job.runs):
        _leave_out_labels(jobs)
    # The jobs of pull requests come first, so that their cells and suites get the plainest names.
    for job in sorted(jobs, key=lambda job: -sum(run.event.name == PULL_REQUEST for run in job.runs)):
        if len({(run.event.name, run.environment, repr(run.commands)) for run in job.runs}) < len(job.runs):
            job.gaps.append("its matrix varies something that the draft does not")
        for run in job.runs:
            sift_variables(run)
        if job.runs and _is_accepted(repository, [job], job):
            taken.append(job)
    while taken and not _is_accepted(repository, taken, taken[-1]):
        taken.pop()
    if not any(command.is_test for job in taken for run in job.runs for command in run.commands):
        for job in taken:
            job.runs.clear()
            job.gaps.append("the draft follows no workflow, as it can follow none of their tests")
        return Takeover({}, "", _spell_verdicts(jobs))
    table, first_cell = build_table(taken, is_installed)
    branches = table["pipeline"].get("branches", [])
    for run in (run for job in taken for run in job.runs):
        if others := [pattern for pattern in run.event.branches if pattern not in branches]:
            run.gaps.append(f"`branches` is for all jobs, and lacks its pushes to {', '.join(others)}")
    return Takeover(table, first_cell, _spell_verdicts(jobs))


def _leave_out_labels(jobs: Sequence[Job]) -> None:
    for job in jobs:
        kept = [run for run in job.runs if not run.event.name.startswith(LABEL)]
        if len(kept) < len(job.runs):
            job.gaps.append("a label can only add to a profile for pull requests, and there is none")
        job.runs = kept


def _is_accepted(repository: Repository, jobs: Sequence[Job], blamed: Job) -> bool:
    """Load the jobs' table as its text would be loaded. If that fails, leave one job with the error."""
    try:
        text = toml_pairs(build_table(jobs, lambda _: True)[0])
        parse(repository.top / repository.folder, parse_toml(text.encode().decode()))
    except (UsageError, ValueError) as error:
        blamed.runs.clear()
        blamed.gaps.insert(0, f"its table would be refused: {getattr(error, 'cause', error)}")
        return False
    return True


def _spell_verdicts(jobs: Sequence[Job]) -> str:
    """Give one row to the jobs of a workflow that fare alike."""
    rows: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    others = []
    for job in jobs:
        file, _, name = job.title.partition(": ")
        # The points of a matrix give one step's fault in many spellings.
        all_gaps = [*job.gaps, *(gap for run in job.runs for gap in run.gaps)]
        gaps = tuple({gap.partition(" calls `")[0]: gap for gap in all_gaps}.values())
        if job.runs:
            rows.setdefault(("in part" if gaps else "taken over", file, gaps), []).append(name)
        elif job.may_test:
            rows.setdefault(("left", file, gaps[:1]), []).append(name)
        else:
            others.append(f"{file}:{name}")
    lines = []
    for wanted in ("taken over", "in part", "left"):
        for (verdict, file, gaps), names in rows.items():
            if verdict == wanted:
                lines += _wrap(f"{verdict:<10}  ", f"{file}: {', '.join(names)}".removesuffix(": "))
                lines += [line for gap in gaps for line in _wrap(f"{'':12}- ", gap[:LONGEST_REASON])]
    if others:
        lines += _wrap(f"{'left':<12}", f"with no sign of tests: {', '.join(others)}")
    return "\n".join(lines)


def _wrap(start: str, text: str) -> list[str]:
    words = " ".join(text.replace(UNKNOWN, "<unknown>").split())
    printable = "".join(letter if letter.isprintable() else "?" for letter in words)
    return textwrap.wrap(
        printable, WIDTH, initial_indent=f"  {start}", subsequent_indent=" " * 16, break_on_hyphens=False
    )
