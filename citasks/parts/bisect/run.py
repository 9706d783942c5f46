"""Runs a bisection from its beginning to its published answer."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from citasks.core.base import cache, console, files, host, signals
from citasks.core.base.errors import CitasksError
from citasks.core.base.git import top_of
from citasks.core.base.results import CaseKind, CellResult
from citasks.core.config.model import Project
from citasks.core.environment import saved_lock
from citasks.core.reports import ci_summary, store
from citasks.core.reports.sections import print_sections
from citasks.core.reports.text import tidy_all
from citasks.core.requirements import uv_config
from citasks.parts.bisect import answers
from citasks.parts.bisect.clone import Clone
from citasks.parts.bisect.diagnosis import diagnose
from citasks.parts.bisect.ends import NAME_ONE, End, bad_end, complete_lock, good_end
from citasks.parts.bisect.failure import Failure, first_failure, reason
from citasks.parts.bisect.findings import Finding
from citasks.parts.bisect.merging import answers_file
from citasks.parts.bisect.mixes import changes, groups, shown
from citasks.parts.bisect.trials import MEMORY, Trials
from citasks.parts.page.part import PAGE

REPEATS = 5
USUAL_RELEASES = 8  # of a package between two runs, for the estimate
MOST_LISTED = 30


@dataclass(frozen=True)
class Orders:
    good: str = ""
    repeats: int = REPEATS
    minutes: float = 0  # no limit
    arguments: tuple[str, ...] = ()  # for pytest
    say: Callable[[str], None] = console.say


def bisect(project: Project, failure: Failure, reports: Path, orders: Orders) -> dict[str, Any]:
    """Search for the causes of a failure, put the answer into the reports, and return it."""
    started, findings = time.monotonic(), list[Finding]()
    with _open_trials(failure, orders, answers_file(failure.folder).with_suffix(".log")) as trials:
        if trials.count:
            orders.say(f"Going on after {trials.count} trials.")
        with _time_limit(orders.minutes) as is_over:
            good, bad = _find_ends(project, trials, orders)
            findings += diagnose(trials, good.point if good else None, bad.point)  # one by one
        if is_over.is_set():
            said = (
                f"The last trial that {key.value} is that of {label}." for key, label in trials.latest.items()
            )
            text = " ".join(["The time ran out.", *said])
            findings.append(Finding("unknown", text, "The same command goes on from there, on this machine."))
        else:
            (trials.entry.path / MEMORY).unlink(missing_ok=True)
        answer: dict[str, Any] = tidy_all(
            {
                **_describe_failure(failure),
                "cause": findings[0].cause,
                "findings": [finding.to_json() for finding in findings],
                "trials": trials.count,
                "runs": sum(map(len, trials.results.values())),
                "seconds": round(time.monotonic() - started, 1),
            }
        )
    answers.publish(reports, failure.folder, answer)
    sections = [answers.as_section(answer)]
    print_sections(sections, orders.say)
    orders.say(f"Report: {host.relative_path(reports / PAGE)}")
    others = sum(case.kind is not CaseKind.NOT_RUN for case in failure.result.failures) - 1
    if others > 0:
        orders.say(f"The cell has {others} more failed, which may have other causes. Choose one with --test.")
    ci_summary.post_summary(f"bisection-{failure.folder.name}", sections, ok=False)
    return answer


def bisect_first_failure(project: Project, result: CellResult, minutes: int) -> None:
    """Explain the first failure of a cell that has just run. Nothing that goes wrong here fails the job."""
    folder = store.folder_of(project.reports, result)
    try:
        with console.fold("bisect"):
            bisect(
                project,
                first_failure(folder, project.cells, "", ""),
                project.reports,
                Orders(minutes=minutes),
            )
    except (CitasksError, OSError) as error:
        console.warn(f"there is no bisection: {error}")


def preview(project: Project, failure: Failure, orders: Orders) -> dict[str, Any]:
    """Say what differs between the two ends, and about how many trials that takes."""
    with _open_trials(failure, orders, Path(os.devnull)) as trials:
        good, bad = _find_ends(project, trials, orders)
        old, new = (good or bad).point, bad.point
        commits = trials.clone.line(old.commit, new.commit)[1:]
        subjects = [trials.clone.describe(commit) for commit in commits[-MOST_LISTED:]]
    moved, count = changes(old.lock, new.lock), len(groups(old.lock, new.lock))
    of_packages = math.log2(count) + math.log2(USUAL_RELEASES) + 2 if count else 0
    of_commits = math.log2(len(commits)) if commits else 0
    searching = bool(count) + bool(commits) + math.ceil(max(of_packages, of_commits)) + 2
    estimate = 1 + (searching if count or commits else 0)
    lines = [f"Packages that differ: {len(moved)}"]
    lines += [f"  {name} {shown(before)} -> {shown(after)}" for name, (before, after) in moved.items()]
    lines += [f"Commits that differ: {len(commits)}", *(f"  {subject}" for subject in reversed(subjects))]
    orders.say(
        "\n".join([*(lines if good else ()), f"That takes about {estimate} trials, if it fails alone."])
    )
    packages = {name: list(map(shown, pair)) for name, pair in moved.items()}
    return {**_describe_failure(failure), "packages": packages, "commits": commits, "trials": estimate}


def _describe_failure(failure: Failure) -> dict[str, str]:
    result = failure.result
    names = {"cell": result.name, "suite": failure.suite_name, "test": failure.title}
    return {**names, "message": reason(failure.case), "run": result.run, "started": result.started}


def _find_ends(project: Project, trials: Trials, orders: Orders) -> tuple[End | None, End]:
    failure = trials.failure
    orders.say(f"{failure.title} fails in {failure.result.label}: {reason(failure.case)[:300]}")
    bad = bad_end(project, trials)
    orders.say(f"bad:  {bad.title}. {bad.remark}".rstrip())
    good = good_end(trials, bad.point, orders.good)
    orders.say(f"good: {good.title}. {good.remark}".rstrip() if good else f"No good run is known. {NAME_ONE}")
    if good and not failure.has_lock:
        bad = complete_lock(bad, good)
    return good, bad


@contextmanager
def _open_trials(failure: Failure, orders: Orders, log: Path) -> Iterator[Trials]:
    """Set up the trials in the cache. Afterwards, only an unfinished search's results are left there."""
    root, result = failure.cell.root, failure.result
    top = top_of(root) or root
    name = files.digest(
        root, result.label, result.started, failure.suite_name, failure.title, orders.arguments
    )
    saved = saved_lock.in_folder(failure.folder, root).get(failure.lock_file)
    indirect = saved.origin.get("indirect", {}) if saved else {}
    with cache.open_entry("bisections", name, doing="bisecting this failure") as entry, ExitStack() as held:
        held.callback(lambda: None if (entry.path / MEMORY).exists() else entry.clear())
        clones = entry.path / "clone"
        entry.remove_folder(clones.name)  # a killed run's
        held.callback(entry.remove_folder, clones.name)
        outermost = (uv_config.nearest_file(top.parent) or top).parent
        place = top.relative_to(outermost)
        held.callback(cache.remove_spare_locks)  # an interrupted trial may have only locked its entry
        for kind in ("environments", "wheels", "builds"):
            held.callback(cache.remove, kind, f"*-{files.digest(clones / root.relative_to(outermost))[:8]}*")
        file = held.enter_context(log.open("a", encoding="utf-8"))
        clone = Clone(top, clones / place)
        for folder in place.parents:  # for `install = ["../lib"]`, and for uv's settings above the repository
            for neighbour in set((outermost / folder).glob("*")) - {top, *top.parents}:
                (clones / folder / neighbour.name).symlink_to(neighbour)
        yield Trials(failure, clone, entry, orders.repeats, orders.arguments, indirect, file, orders.say)


@contextmanager
def _time_limit(minutes: float) -> Iterator[threading.Event]:
    """End the block as Ctrl-C would, which also stops a build or a test. The event says if that happened."""
    is_over = threading.Event()

    def interrupt() -> None:
        is_over.set()
        host.stop_self()

    timer = threading.Timer(min(minutes * 60, threading.TIMEOUT_MAX), interrupt)
    try:
        if minutes:
            timer.start()
        yield is_over
    except KeyboardInterrupt:
        if not is_over.is_set():
            raise
        signals.interrupt_on_signals()  # the first signal has switched that off
    finally:
        timer.cancel()
