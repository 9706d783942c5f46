"""Decides what a new run of a cell replaces in the reports: only what it is asked to run."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from citasks import files, ownership
from citasks.errors import CitasksError
from citasks.reports import store
from citasks.results import EDITABLE, CaseKind, CellResult, SuiteResult


def begin_cell(reports: Path, result: CellResult, *, resumes: bool = False) -> Path:
    """Clear the cell's folder of what this run replaces, and save its unfinished record there."""
    folder = store.cell_folder(reports, result.name, result.shard)
    with store.lock(reports):
        for replaced in (folder, *_other_splits(reports, result)):
            ownership.refuse_known(replaced)
        ownership.hide_from_git(reports)
        _make_way(folder)
        if previous := _worth_keeping(folder, result):
            store.save_cell(folder, previous)  # gives each suite its own record, which citasks 0.1 did not
        for path in list(folder.iterdir()) if folder.is_dir() else ():
            if path.name == store.RECORD or (resumes and path.name == store.RESUMED):
                continue
            if previous:
                _clear(path, previous, result)
            else:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        store.save_cell(folder, result)
    replace_other_splits(reports, result)
    return folder


def _make_way(folder: Path) -> None:
    """Set aside a folder that has the cell's name and no record. Results to resume may have just arrived."""
    names = {path.name for path in folder.glob("*")}
    if store.RECORD in names or names <= {store.RESUMED}:
        return
    backup = ownership.set_aside(folder)
    folder.mkdir()
    if store.RESUMED in names:
        (backup / store.RESUMED).rename(folder / store.RESUMED)


def end_suite(folder: Path, result: SuiteResult) -> None:
    """Drop the earlier results of a suite that has now run whole."""
    with suppress(OSError):  # it goes once it is empty
        (folder / store.RESUMED).rmdir()
    if not result.narrowed:
        for name in (store.EARLIER_TOTALS, store.EARLIER_CASES):
            (folder / result.name / name).unlink(missing_ok=True)
        if not result.lacks_curve:
            shutil.rmtree(folder / f"{result.name}{store.CURVE}", ignore_errors=True)


def replace_other_splits(reports: Path, result: CellResult) -> None:
    """Remove the suites that this run is asked for from the cell's folders of any other split.

    A folder whose run is still going is left alone. A run with arguments that may narrow it removes
    only the suites that it has run whole.
    """
    replaced = {name for name in result.required if result.asks_for(name)}
    if result.may_narrow:
        replaced &= {suite.name for suite in result.suites if not suite.narrowed}
        if not replaced:
            return
    with store.lock(reports):
        for other in _other_splits(reports, result):
            if not files.is_locked(store.run_lock(other)):
                _keep_only(other, set(result.required) - replaced)


def _other_splits(reports: Path, result: CellResult) -> Iterator[Path]:
    total = str(result.shard.total) if result.shard else None
    for other in list(reports.iterdir()):
        match = re.fullmatch(rf"{re.escape(result.name)}(?:-shard-\d+-of-(\d+))?", other.name)
        if match and match[1] != total and (other / store.RECORD).is_file():
            yield other


def _worth_keeping(folder: Path, result: CellResult) -> CellResult | None:
    """Return the folder's last record, if the new run will not replace all of its results."""
    with suppress(CitasksError):
        if result.leaves_out_suites or result.may_narrow:
            return store.load_cell(folder)
    return None


def _clear(path: Path, previous: CellResult, result: CellResult) -> None:
    """Remove or set aside one file or suite of the previous run, as far as the new one replaces it."""
    if not path.is_dir():
        if path.name == store.ENVIRONMENT:
            path.unlink()
    elif (
        path.name not in result.required and (suite := path.name.removesuffix(store.CURVE)) in result.required
    ):
        if result.asks_for(suite) and not result.may_narrow:
            shutil.rmtree(path)
    elif path.name not in result.required:
        if path.name.partition(".")[0] != store.STEPS:  # a session of the user's own runs no steps
            shutil.rmtree(path)
    elif result.asks_for(path.name):
        _set_aside(path, previous, result.sources) if result.may_narrow else shutil.rmtree(path)


def _set_aside(folder: Path, previous: CellResult, sources: str) -> None:
    """Mark a suite's results as earlier ones, which stand for whatever the new run leaves out."""
    suite, totals = store.read_suite(folder, previous, folder.name), store.load_totals(folder, previous)
    last = next((each for each in previous.suites if each.name == folder.name), None)
    if last and last.narrowed:  # such as "no test was selected", which was about that run's arguments
        known = {case.key for case in store.read_earlier(folder, folder.name).cases}
        suite.cases = [case for case in suite.cases if case.key in known or case.kind is not CaseKind.PROBLEM]
    for case in suite.cases:
        case.earlier = case.earlier or previous.run
    store.write_earlier(folder, suite)
    (folder / store.EARLIER_TOTALS).unlink(missing_ok=True)
    if totals and not totals.narrowed:
        store.save_totals(folder / store.EARLIER_TOTALS, totals)
    elif totals and totals.sources != sources:
        mixed = EDITABLE if totals.sources == EDITABLE else store.MIXED
        store.save_totals(folder / store.EARLIER_TOTALS, replace(totals, sources=mixed))
    for name in (store.JUNIT, store.CASES, store.TOTALS, store.CONDITIONS):
        (folder / name).unlink(missing_ok=True)


def _keep_only(folder: Path, suites: set[str]) -> None:
    """Reduce a cell's folder to these suites, or remove it if it has to do with none of them."""
    with suppress(CitasksError):  # a damaged record keeps nothing
        cell = store.load_cell(folder)
        if kept := tuple(name for name in sorted(suites) if cell.asks_for(name) or (folder / name).is_dir()):
            for name in set(cell.required or cell.planned) - suites:
                shutil.rmtree(folder / name, ignore_errors=True)
            remaining = tuple(each for each in cell.suites if (folder / each.name).is_dir())
            planned = tuple(name for name in cell.planned if name in suites)
            store.save_cell(folder, replace(cell, suites=remaining, planned=planned, only=kept))
            return
    shutil.rmtree(folder)
