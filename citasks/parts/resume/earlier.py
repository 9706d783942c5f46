"""Fetches a cell's earlier results into its folder, before its run replaces what is there."""

import shutil
from contextlib import suppress
from pathlib import Path

from citasks.core.base import console, files, ownership
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import CellResult
from citasks.core.reports import store
from citasks.core.runner import journal
from citasks.parts.resume.resuming import CONDITIONS, RESUMED


def fetch_earlier(source: Path, reports: Path, result: CellResult) -> None:
    """Copy the suites that the run is asked for into its folder's RESUMED, which outlasts its start.

    Each stays there until its suite takes it over, so a run that is killed before then loses nothing.
    """
    cell_folder = store.folder_of(reports, result)
    if result.request.editable:
        console.say("Nothing is resumed: an editable run does not know its sources.")
        return
    found = _find_reports(result, source)
    places = [*(place for folder in found for place in (folder, folder / RESUMED)), cell_folder / RESUMED]
    for name in filter(result.request.asks_for, result.request.required):
        earlier = next((place / name for place in places if (place / name / CONDITIONS).is_file()), None)
        if earlier:
            try:
                _copy_suite(earlier, cell_folder / RESUMED / name)
            except (CitasksError, OSError) as error:
                console.warn(f"the suite {name} is not resumed: {error}")
        elif found:
            console.say(f"The suite {name} is not resumed: {source} has no results of it that can be kept.")
    if not (found or (cell_folder / RESUMED).is_dir()):
        why = "is not a folder; unpack it" if source.is_file() else f"has no report of {result.label}"
        console.say(f"Nothing is resumed: {source} {why}.")
    if result.request.only or result.narrowed:
        return
    for folder in found:
        if folder.resolve() != cell_folder.resolve() and folder.resolve().is_relative_to(reports.resolve()):
            with store.lock(reports):
                ownership.refuse_known(folder)
                files.remove_tree(folder)  # or the merge would find the cell twice


def _find_reports(result: CellResult, source: Path) -> list[Path]:
    """Find the folders of the same cell and shard at any depth, the latest first."""
    started = {}
    for folder in store.cell_folders(source):
        with suppress(CitasksError):
            cell = store.load_cell(folder)
            is_same_shard = (cell.name, cell.shard) == (result.name, result.shard)
            if is_same_shard and (result.narrowed or not cell.narrowed):
                started[folder] = cell.started
    return sorted(started, key=started.__getitem__, reverse=True)


def _copy_suite(source: Path, target: Path) -> None:
    """Copy a suite's folder, and turn a killed run's journal into its report there."""
    if source.resolve() != target.resolve():
        files.remove_tree(target, ignore_errors=True)
        shutil.copytree(source, target, ignore=_list_uncopied)
    if (target / journal.FILE).exists():
        reopened = journal.Journal(target)
        journal.salvage(target, reopened, "citasks was killed", own_run=False)
        journal.write_report(target, reopened, 0.0)
    with suppress(shutil.SameFileError):
        shutil.copyfile(source / CONDITIONS, target / CONDITIONS)  # last, as it marks the copy as whole


def _list_uncopied(folder: str, names: list[str]) -> list[str]:
    """A report has no links of its own, and what one leads to must not get into the next upload."""
    is_top = store.TOTALS in names or journal.FILE in names
    return [name for name in names if Path(folder, name).is_symlink() or (is_top and name == CONDITIONS)]
