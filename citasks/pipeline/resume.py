"""`--resume-report`: fetches a cell's earlier results, and says what a suite must share with them."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from citasks import console, files, ownership
from citasks.config.model import Cell
from citasks.config.suites import Suite
from citasks.environment import sources
from citasks.environment.prepare import Environment
from citasks.errors import CitasksError
from citasks.reports import store
from citasks.reports.store import CONDITIONS
from citasks.results import CellResult
from citasks.suites import journal
from citasks.suites.job import SuiteJob
from citasks.suites.resuming import Conditions


def fetch_earlier(source: Path, reports: Path, result: CellResult) -> None:
    """Copy the suites that the run is asked for into its folder's RESUMED, which outlasts its start.

    Each stays there until its suite takes it over, so a run that is killed before then loses nothing.
    """
    own = store.folder_of(reports, result)
    if result.editable:
        console.say("Nothing is resumed: an editable run does not know its sources.")
        return
    found = _reports_of(result, source)
    places = [*(place for each in found for place in (each, each / store.RESUMED)), own / store.RESUMED]
    for name in filter(result.asks_for, result.required):
        earlier = next((place / name for place in places if (place / name / CONDITIONS).is_file()), None)
        if earlier:
            try:
                _copy_suite(earlier, own / store.RESUMED / name)
            except (CitasksError, OSError) as error:
                console.warn(f"the suite {name} is not resumed: {error}")
        elif found:
            console.say(f"The suite {name} is not resumed: {source} has no results of it that can be kept.")
    if not (found or (own / store.RESUMED).is_dir()):
        why = "is not a folder; unpack it" if source.is_file() else f"has no report of {result.label}"
        console.say(f"Nothing is resumed: {source} {why}.")
    for folder in found if not (result.only or result.narrowed) else ():
        if folder.resolve() != own.resolve() and folder.resolve().is_relative_to(reports.resolve()):
            with store.lock(reports):
                ownership.refuse_known(folder)
                shutil.rmtree(folder)  # or the merge would find the cell twice


def conditions(
    cell: Cell, suite: Suite, job: SuiteJob, environment: Environment, result: CellResult
) -> Conditions:
    """Sum up what the suite's results rest on, in a way that is the same on another machine."""
    record, made = environment.record, environment.made
    tables = [asdict(suite), asdict(cell.settings), *(asdict(cell.data[name]) for name in suite.data or ())]
    configuration = json.dumps(tables, sort_keys=True, default=str, ensure_ascii=False)
    wheels = [wheel for _, wheel in made.local if wheel] if made else []
    outside = [folder for folder, _ in made.local if not folder.is_relative_to(cell.root)] if made else []
    facts = {
        "sources": [result.sources, *(sources.fingerprint(folder, cell) for folder in outside)],
        "lock": [record.python, record.packages, record.commits, made and made.lock.digest],
        "wheel": [wheel.fingerprint for wheel in wheels],
        "data": _data_digests(cell, suite),
        "configuration": configuration.replace(str(cell.root), "{project}"),
        "arguments": [job.arguments, job.variables.get("PYTEST_ADDOPTS", "")],
        "durations": job.split_by if job.is_split else {},
        "known failures": job.known,
    }
    return Conditions(result.run, {name: files.digest(fact) for name, fact in facts.items()})


def reason_to_run(suite: Suite, others: Sequence[Suite], cell_folder: Path) -> str:
    """Say why a suite must run although it has passed, as a command must whose files another may need."""
    if suite.mounts:
        return "what its mounts hold may have changed"
    for other in (each for each in others if suite.command and suite.name in each.needs):
        earlier, is_done = cell_folder / store.RESUMED / other.name, False
        with suppress(CitasksError, LookupError, TypeError):
            totals = store.read_totals(earlier / store.TOTALS)
            is_done = bool(Conditions.load(earlier).is_complete and totals and totals.ok)
        if (
            not is_done
            or other.data
            or other.has_own_environment
            or reason_to_run(other, others, cell_folder)
        ):
            return f"the suite {other.name} needs it"
    return ""


def _data_digests(cell: Cell, suite: Suite) -> list[str]:
    if not suite.data:
        return []
    from citasks.data.fetch import content_digest

    return [content_digest(cell.data[name], cell.root) for name in suite.data]


def _reports_of(result: CellResult, source: Path) -> list[Path]:
    """Find the folders of the same cell and shard at any depth, the latest first."""
    started = {}
    for folder in store.cell_folders(source):
        with suppress(CitasksError):
            cell = store.load_cell(folder)
            if (cell.name, cell.shard) == (result.name, result.shard) and (
                result.narrowed or not cell.narrowed
            ):
                started[folder] = cell.started
    return sorted(started, key=started.__getitem__, reverse=True)


def _copy_suite(source: Path, target: Path) -> None:
    """Copy a suite's folder, and turn a killed run's journal into its report there."""
    if source.resolve() != target.resolve():
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target, ignore=_links_and_conditions)
    if (target / journal.FILE).exists():
        reopened = journal.Journal(target)
        journal.salvage(target, reopened, "citasks was killed", own_run=False)
        journal.write_report(target, reopened, 0.0)
    with suppress(shutil.SameFileError):
        shutil.copyfile(source / CONDITIONS, target / CONDITIONS)  # last, as it marks the copy as whole


def _links_and_conditions(folder: str, names: list[str]) -> list[str]:
    """A report has no links of its own, and what one leads to must not get into the next upload."""
    is_top = store.TOTALS in names or journal.FILE in names
    return [name for name in names if Path(folder, name).is_symlink() or (is_top and name == CONDITIONS)]
