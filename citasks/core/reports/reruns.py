"""Decides what a new run of a cell replaces in the reports: only what it is asked to run."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from citasks.core.base import files, ownership
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import Case, CaseKind, CellResult, Outcome
from citasks.core.reports import store


def begin_cell(reports: Path, result: CellResult, carried: Collection[str] = ()) -> Path:
    """Clear the cell's folder of what this run replaces, and save its unfinished record there.

    `carried` names what parts have just put there for this run.
    """
    folder = store.folder_of(reports, result)
    with store.lock(reports):
        for replaced in (folder, *_other_splits(reports, result)):
            ownership.refuse_known(replaced)
        ownership.hide_from_git(reports)
        _make_way(folder, carried)
        previous = _load_kept_record(folder, result)
        if previous:
            store.save_cell(folder, previous)  # gives each suite its own record, which citasks 0.1 did not
        for path in list(folder.iterdir()) if folder.is_dir() else ():
            if path.name == store.RECORD or path.name in carried:
                continue
            if previous:
                _remove_if_replaced(path, result)
            elif path.is_dir() and not path.is_symlink():
                files.remove_tree(path)
            else:
                path.unlink()
        store.save_cell(folder, result)
    return folder


def _make_way(folder: Path, carried: Collection[str]) -> None:
    """Set aside a folder that has the cell's name and no record."""
    names = {path.name for path in folder.glob("*")}
    if store.RECORD in names or names.issubset(carried):
        return
    backup = ownership.set_aside(folder)
    folder.mkdir()
    for name in names.intersection(carried):
        (backup / name).rename(folder / name)


def replace_other_splits(reports: Path, result: CellResult) -> None:
    """Remove the suites that this run is asked for from the cell's folders of any other split.

    The same goes for the narrowed folders of other runs. A folder whose run is still going is left alone.
    """
    not_asked_for = {name for name in result.request.required if not result.request.asks_for(name)}
    own_lock = store.run_lock(store.folder_of(reports, result))
    with store.lock(reports):
        for other in _other_splits(reports, result):
            if store.run_lock(other) == own_lock or not files.is_locked(store.run_lock(other)):
                _keep_only(other, not_asked_for)


def find_newly_skipped(reports: Path, result: CellResult, suite: str, cases: Iterable[Case]) -> str:
    """Name a test that is skipped now, and that ran in the whole run which this one would replace."""
    skipped = {case.key for case in cases if case.outcome is Outcome.SKIPPED and case.kind is CaseKind.TEST}
    for folder, _ in _folders_of_cell(reports, result.name):
        if skipped and not folder.name.endswith(store.APART):
            for case in store.read_suite(folder / suite, result, suite).cases:
                if case.key in skipped and case.outcome is not Outcome.SKIPPED:
                    return case.name
    return ""


def _folders_of_cell(reports: Path, name: str) -> Iterator[tuple[Path, int]]:
    """Yield each folder with the number of shards in its split, or 0."""
    for record in list(reports.glob(f"*/{store.RECORD}")):
        match = re.fullmatch(rf"{re.escape(name)}(?:-shard-\d+-of-(\d+))?", store.whole_name(record.parent))
        if match:
            yield record.parent, int(match[1] or 0)


def _other_splits(reports: Path, result: CellResult) -> Iterator[Path]:
    folder = store.folder_of(reports, result)
    for other, total in _folders_of_cell(reports, result.name):
        is_other_split = total != (result.shard.total if result.shard else 0)
        if other.name.endswith(store.APART):
            is_same_shard = other != folder and store.whole_name(other) == store.whole_name(folder)
            if (is_other_split or is_same_shard) and not _is_other_selection(other, result):
                yield other
        elif is_other_split and not result.narrowed:
            yield other


def _is_other_selection(folder: Path, result: CellResult) -> bool:
    """Say whether the same pipeline or command has run something there with other arguments."""
    with suppress(CitasksError):
        other = store.load_cell(folder)
        has_begun = bool(
            other.request.planned or other.finished
        )  # or it only holds the place of a job on another machine
        return has_begun and other.run == result.run and other.request.selection != result.request.selection
    return False


def _load_kept_record(folder: Path, result: CellResult) -> CellResult | None:
    """Return the folder's last record, if the new run will not replace all of its results."""
    with suppress(CitasksError):
        if result.request.leaves_out_suites:
            return store.load_cell(folder)
    return None


def _remove_if_replaced(path: Path, result: CellResult) -> None:
    """Remove one file or suite of the previous run, if the new one replaces it."""
    suite = path.name.partition(".")[0]
    if not path.is_dir():
        if path.name == store.ENVIRONMENT:
            path.unlink()
    elif suite in result.request.required:
        if result.request.asks_for(suite):
            files.remove_tree(path)
    elif suite != store.STEPS:  # a session of the user's own runs no steps
        files.remove_tree(path)


def _keep_only(folder: Path, suites: set[str]) -> None:
    """Reduce a cell's folder to these suites, or remove it if it has to do with none of them."""
    with suppress(CitasksError):  # a damaged record keeps nothing
        cell = store.load_cell(folder)
        kept = tuple(
            name for name in sorted(suites) if cell.request.asks_for(name) or (folder / name).is_dir()
        )
        if kept:
            for name in set(cell.request.required or cell.request.planned) - suites:
                files.remove_tree(folder / name, ignore_errors=True)
            remaining = tuple(suite for suite in cell.suites if (folder / suite.name).is_dir())
            planned = tuple(name for name in cell.request.planned if name in suites)
            store.save_cell(folder, replace(cell, suites=remaining).with_request(planned=planned, only=kept))
            return
    files.remove_tree(folder)
