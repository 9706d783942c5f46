"""Builds the table in which every event runs the suites and cells that the jobs ran on it."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from citasks.core.base.version import release_numbers
from citasks.core.config.load import RESERVED_SUITES
from citasks.parts.adopt.workflows.cells import Cell, Selectors, join_blocks, make_cell
from citasks.parts.adopt.workflows.events import SCHEDULE
from citasks.parts.adopt.workflows.model import RUNNERS, Job, Run
from citasks.parts.adopt.workflows.suites import Table, list_checks, list_secrets, list_suites
from citasks.parts.pipelines.keys import LABEL
from citasks.parts.pipelines.triggers import PULL_REQUEST, is_self_hosted

PROFILE_NAMES = {PULL_REQUEST: "pr", "schedule": "nightly"}


@dataclass
class Work:
    """A suite or a check, with the cells in which each event runs it."""

    name: str
    keys: Table
    cells: dict[str, list[Cell]] = field(default_factory=dict)

    @property
    def all_cells(self) -> list[Cell]:
        return list(dict.fromkeys(cell for cells in self.cells.values() for cell in cells))


def build_table(jobs: Sequence[Job], is_installed: Callable[[str], bool]) -> tuple[Table, str]:
    """Return the table, and the name of a cell with which to try it on this machine."""
    runs = [run for job in jobs for run in job.runs]
    # As in their CI, a fork's pull request runs without these. Other secrets go only to their suites.
    of_pulls = (command for run in runs if run.event.name == PULL_REQUEST for command in run.commands)
    secrets = sorted({name for command in of_pulls for name in list_secrets(command.env)})
    suites, checks = _gather_work(jobs, secrets)
    suites = _name_apart(_join_commands(_split_by_events(suites)))
    checks = _name_apart(checks)
    _keep_path_filters(suites)
    first = _choose_first_cell(suites, is_installed)
    cells = list(dict.fromkeys(cell for suite in suites for cell in suite.all_cells))
    selectors = Selectors(cells)
    blocks = join_blocks(cells)
    table: Table = {**_lift_shared_keys(blocks, cells), "secrets": secrets, "matrix": blocks}
    table["suites"] = {
        suite.name: suite.keys
        | ({"cells": selectors.spell(suite.all_cells)} if cells != suite.all_cells else {})
        for suite in suites
    }
    table["data"] = {name: keys for run in runs for name, keys in run.data.items()}
    table["checks"] = {check.name: check.keys for check in checks}
    table["profiles"] = _build_profiles(runs, suites, checks, selectors)
    table["pipeline"] = _build_pipeline(runs)
    if contained := [cell for cell in cells if "image" in cell.settings]:
        table["container"] = {"image": contained[0].settings["image"], "cells": selectors.spell(contained)}
        table["container"] |= {"gpus": "all"} if any(run.has_gpus for run in runs) else {}
    return table, selectors.axes[first].name if first else ""


def _gather_work(jobs: Sequence[Job], secrets: Sequence[str]) -> tuple[list[Work], list[Work]]:
    suites: dict[str, Work] = {}
    checks: dict[str, Work] = {}
    has_systems = any(run.axes["os"] != "linux" for job in jobs for run in job.runs if not run.is_check)
    placed = {
        id(run): make_cell(run, job.runs, has_systems=has_systems)
        for job in jobs
        for run in job.runs
        if not run.is_check
    }
    variants: dict[str, str] = {}
    for run in (run for job in jobs for run in job.runs):
        if run.is_check:
            for name, keys in list_checks(run):
                checks.setdefault(json.dumps(keys), Work(name, keys)).cells[run.event.name] = []
            continue
        cell = placed[id(run)]
        if cell.environment not in variants:
            points = {other.point for other in placed.values() if other.environment == cell.environment}
            clashes = any(
                other.point in points and variants.get(other.environment) == "" for other in placed.values()
            )
            variants[cell.environment] = _find_free_name(run.name, variants.values(), "_") if clashes else ""
        cell = cell.with_axis("variant", variants[cell.environment])
        for name, keys in list_suites(run, secrets):
            suite = suites.setdefault(json.dumps(keys), Work(name, keys))
            is_label = run.event.name.startswith(LABEL)  # its profile adds to that of pull requests
            if not (is_label and cell in suite.cells.get(PULL_REQUEST, ())):
                suite.cells.setdefault(run.event.name, []).append(cell)
    for check in checks.values():
        if PULL_REQUEST in check.cells:
            check.cells = {event: [] for event in check.cells if not event.startswith(LABEL)}
    return list(suites.values()), list(checks.values())


def _split_by_events(suites: Sequence[Work]) -> list[Work]:
    """A profile runs its suites in all their cells that it has. Split one where those are too many."""
    cells_of: dict[str, set[Cell]] = {}
    for suite in suites:
        for event, cells in suite.cells.items():
            cells_of.setdefault(event, set()).update(cells)
    found = []
    for suite in suites:
        if all(cells_of[event] & set(suite.all_cells) == set(cells) for event, cells in suite.cells.items()):
            found.append(suite)
            continue
        pieces: dict[tuple[str, ...], list[Cell]] = {}
        for cell in suite.all_cells:
            events = tuple(event for event, cells in suite.cells.items() if cell in cells)
            pieces.setdefault(events, []).append(cell)
        for events, cells in pieces.items():
            found.append(Work(suite.name, dict(suite.keys), {event: list(cells) for event in events}))
    return found


def _join_commands(suites: Sequence[Work]) -> list[Work]:
    """Join neighbours that differ only in their commands, as do those of a matrix of examples."""
    joined: list[Work] = []
    for suite in suites:
        last = joined[-1] if joined else Work("", {})
        is_alike = (last.name, last.cells) == (suite.name, suite.cells)
        if (
            is_alike
            and "commands" in last.keys
            and {**suite.keys, "commands": last.keys["commands"]} == last.keys
        ):
            commands = last.keys["commands"]
            last.keys["commands"] = commands + [
                entry for entry in suite.keys["commands"] if entry not in commands
            ]
        else:
            joined.append(suite)
    return joined


def _name_apart(works: list[Work]) -> list[Work]:
    taken = [*RESERVED_SUITES]
    for work in works:
        work.name = _find_free_name(work.name, taken)
        taken.append(work.name)
    return works


def _find_free_name(wish: str, taken: Collection[str], joint: str = "-") -> str:
    stem = joint.join(re.findall(r"[a-z][a-z0-9]*", wish.lower()))[:40] or "job"
    numbered = (f"{stem}{joint}{number}" for number in range(2, len(taken) + 2))
    return next(name for name in (stem, *numbered) if name not in taken)


def _keep_path_filters(suites: Sequence[Work]) -> None:
    """A suite with coverage runs whatever has changed. So only those without paths measure, if any."""
    measured = [suite for suite in suites if suite.keys.get("coverage") and PULL_REQUEST in suite.cells]
    if any("when-changed" not in suite.keys for suite in measured):
        for suite in measured:
            if "when-changed" in suite.keys:
                del suite.keys["coverage"]


def _choose_first_cell(suites: Sequence[Work], is_installed: Callable[[str], bool]) -> Cell | None:
    """Choose a cell that needs no index but the default one. If it is a new one, no event runs it."""

    def rate(cell: Cell) -> tuple[Any, ...]:
        point = dict(cell.point)
        here = [suite for suite in suites if cell in suite.all_cells]
        return (
            point.get("os", "linux") == "linux" and not is_self_hosted(cell.labels),
            any(re.search(RUNNERS, json.dumps(suite.keys)) for suite in here),
            any(cell in suite.cells.get(PULL_REQUEST, ()) for suite in here),
            "://" not in cell.environment,
            point.get("torch") != "nightly",
            "cuda" not in point,
            "variant" not in point,
            is_installed(point["python"]),
            release_numbers(point.get("torch", "")),
        )

    model = max((cell for suite in suites for cell in suite.all_cells), key=rate, default=None)
    if not model or "cuda" not in dict(model.point):
        return model
    cell = model.with_axis("cuda", "").with_axis("variant", "local")
    if dict(cell.point)["torch"] == "nightly":
        cell = cell.with_axis("torch", "latest")
    for suite in suites:
        if model in suite.cells.get(PULL_REQUEST, suite.all_cells):
            suite.cells[""] = [cell]
    return cell


def _lift_shared_keys(blocks: Sequence[Table], cells: Sequence[Cell]) -> Table:
    """Move what all blocks say alike to the project's own table."""
    settings = cells[0].settings if cells else {}
    shared = {
        key: value for key, value in settings.items() if all(block.get(key) == value for block in blocks)
    }
    for block in blocks:
        for key in shared:
            del block[key]
    return shared


def _build_profiles(
    runs: Sequence[Run], suites: Sequence[Work], checks: Sequence[Work], selectors: Selectors
) -> Table:
    events = dict.fromkeys(event for work in (*suites, *checks) for event in work.cells if event)
    profiles: Table = {}
    for event in sorted(events, key=lambda event: (event != PULL_REQUEST, event.startswith(SCHEDULE))):
        cells = list(dict.fromkeys(cell for suite in suites for cell in suite.cells.get(event, ())))
        chosen = [suite.name for suite in suites if event in suite.cells]
        possible = [suite.name for suite in suites if set(cells) & set(suite.all_cells)]
        keys: Table = {
            "suites": chosen if chosen != possible else [],
            "checks": [check.name for check in checks if event in check.cells],
            "shards": _count_shards([run for run in runs if run.event.name == event], cells),
            "runs-on": _list_machines(cells, selectors),
        }
        keys = {"cells": selectors.spell(cells), **{key: value for key, value in keys.items() if value}}
        trigger_keys = ("on", "schedule", "drafts")
        alike = (
            profile
            for profile in profiles.values()
            if keys == {key: value for key, value in profile.items() if key not in trigger_keys}
            and not (event.startswith(SCHEDULE) and "schedule" in profile)
        )
        profile = next(alike, None)
        if profile is None:
            kind = event.partition(":")[0]
            profile = profiles[_find_free_name(PROFILE_NAMES.get(kind, event), [*profiles, "auto"])] = keys
        if event.startswith(SCHEDULE):
            profile["schedule"] = event.removeprefix(SCHEDULE)
        else:
            profile.setdefault("on", []).append(event)
        tests = [
            run for run in runs if run.event.name == event and any(call.is_test for call in run.commands)
        ]
        if event == PULL_REQUEST and tests and all(run.skips_drafts for run in tests):
            profile["drafts"] = False
    return profiles


def _count_shards(runs: Sequence[Run], cells: Sequence[Cell]) -> int | None:
    """Keep as many jobs of pytest as there were. Shards would part a job's commands, if it has several."""
    jobs = {(run.environment, repr(run.commands)): run.commands for run in runs if not run.is_check}.values()
    shards = sum(commands[0].words[0] == "pytest" for commands in jobs) // max(len(cells), 1)
    return shards if shards > 1 and all(len(commands) == 1 for commands in jobs) else None


def _list_machines(cells: Iterable[Cell], selectors: Selectors) -> Table:
    by_labels: dict[tuple[str, ...], list[Cell]] = {}
    for cell in cells:
        by_labels.setdefault(cell.labels, []).append(cell)
    by_labels.pop((), None)
    return {text: list(labels) for labels, chosen in by_labels.items() for text in selectors.spell(chosen)}


def _build_pipeline(runs: Sequence[Run]) -> Table:
    branches = list(dict.fromkeys(pattern for run in runs for pattern in run.event.branches))
    # Every push runs one profile, so one job for all branches must not bring the others along.
    named = [pattern for pattern in branches if pattern.strip("*") and not pattern.startswith("!")]
    keys: Table = {
        "provider": "github",
        "branches": named or branches,
        "keep": sorted({path for run in runs for path in run.keep}),
    }
    for run in runs:
        keys |= run.pipeline
    return {key: value for key, value in keys.items() if value}
