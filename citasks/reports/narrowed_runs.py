"""Decides what the main report shows of narrowed runs: only the suites of which it has no whole run."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from citasks import files
from citasks.errors import CitasksError
from citasks.reports import store
from citasks.results import CellResult


def suites_of(folder: Path, cell: CellResult) -> set[str]:
    """Name the suites that the folder's run was asked for, and those that earlier runs have left there."""
    return {name for name in cell.required if cell.asks_for(name) or (folder / name).is_dir()}


def find_outranked(folders: Iterable[Path]) -> dict[Path, set[str]]:
    """Find for each narrowed run among the folders those of its suites that another has run whole."""
    whole: dict[str, set[str]] = {}
    narrowed = []
    for folder in folders:
        with suppress(CitasksError):  # the merge names a damaged record
            cell = store.load_cell(folder)
            if cell.narrowed:
                narrowed.append((folder, cell.name, suites_of(folder, cell)))
            else:
                whole.setdefault(cell.name, set()).update(suites_of(folder, cell))
    return {folder: suites & whole.get(name, set()) for folder, name, suites in narrowed}


def changes_main_report(reports: Path, results: Sequence[CellResult]) -> bool:
    """Say whether the main report shows any of these runs, or is missing, or waits for a cell."""
    if not all(result.narrowed for result in results):
        return True
    outranked = find_outranked(store.cell_folders(reports))
    for result in results:
        asked = set(filter(result.asks_for, result.required))
        if asked - outranked.get(store.folder_of(reports, result), set()):
            return True
    with suppress(CitasksError, KeyError):
        return not results or bool(files.read_json(reports / store.SUMMARY, store.FORMAT)["pending"])
    return True
