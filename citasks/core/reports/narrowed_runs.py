"""Decides what the main report shows of narrowed runs: what has no whole run, and its own run's failures."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from citasks.core.base import files, providers
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import CellResult
from citasks.core.reports import store
from citasks.core.reports.completeness import JobReport


def suites_of(folder: Path, cell: CellResult) -> set[str]:
    """Name the suites that the folder's run was asked for, and those that earlier runs have left there."""
    return {name for name in cell.request.required if cell.request.asks_for(name) or (folder / name).is_dir()}


def find_outranked(folders: Iterable[Path], *, is_final: bool = False) -> dict[Path, set[str]]:
    """Find for each narrowed run among the folders those of its suites that another has run whole.

    Nothing outranks a failure in the pipeline or command of a whole result, or of the final merge.
    """
    whole: dict[str, set[str]] = {}
    narrowed = {}
    runs = {providers.run_name()} if is_final else set()
    for folder in folders:
        with suppress(CitasksError):  # the merge names a damaged record
            cell = store.load_cell(folder)
            if cell.narrowed:
                narrowed[folder] = cell
            else:
                whole.setdefault(cell.name, set()).update(suites_of(folder, cell))
                runs.add(cell.run)
    return {
        folder: suites_of(folder, cell) & whole.get(cell.name, set())
        for folder, cell in narrowed.items()
        if not _has_failed_in(runs, folder, cell)
    }


def _has_failed_in(runs: set[str], folder: Path, cell: CellResult) -> bool:
    suites = (store.load_totals(folder / name, cell) for name in store.suite_names(folder, cell))
    is_cut_short = cell.run in runs and not cell.finished
    return is_cut_short or any(suite and suite.run in runs and not suite.ok for suite in suites)


def without_repeats(jobs: Sequence[JobReport]) -> list[JobReport]:
    """Drop the narrowed reports whose suites a whole run or another selection has, lest they seem doubled."""
    kept = [job for job in jobs if not job.cell.narrowed]
    for job in (job for job in jobs if job.cell.narrowed):
        rivals = [other.cell for other in kept if other.suites.keys() & job.suites.keys()]
        has_whole = any(cell.name == job.cell.name and not cell.narrowed for cell in rivals)
        if not (has_whole or any(cell.label == job.cell.label for cell in rivals)):
            kept.append(job)
    return kept


def changes_main_report(reports: Path, results: Sequence[CellResult]) -> bool:
    """Say whether the main report shows any of these runs, or is missing, or waits for a cell."""
    if not all(result.narrowed for result in results):
        return True
    outranked = find_outranked(store.cell_folders(reports))
    for result in results:
        asked = set(filter(result.request.asks_for, result.request.required))
        if asked - outranked.get(store.folder_of(reports, result), set()):
            return True
    with suppress(CitasksError, KeyError):
        return bool(files.read_json(reports / store.SUMMARY, store.FORMAT)["pending"])
    return True
