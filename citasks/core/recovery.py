"""Turns the journals of a run that was killed or cut short into reports."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from citasks.core.base import files
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import SuiteResult
from citasks.core.base.temporary import sweep_temporary_folders
from citasks.core.reports import store
from citasks.core.runner import journal


def recover(reports: Path) -> None:
    """Turn the journals of killed runs into reports. Such a cell stays unfinished, and so fails the merge."""
    for folder in store.cell_folders(reports):
        if not files.is_locked(store.run_lock(folder)) and any(folder.glob(f"*/{journal.FILE}")):
            with files.locked(store.run_lock(folder)):
                recover_cell(folder)
    sweep_temporary_folders()


def recover_cell(folder: Path) -> None:
    """Recover one cell, whose lock the caller holds."""
    with suppress(CitasksError):  # the merge names a damaged record
        result = store.load_cell(folder)
        if salvaged := salvage_suites(folder, "citasks was killed", own_run=False):
            store.save_cell(folder, replace(result, suites=(*result.suites, *salvaged)))


def salvage_suites(cell_folder: Path, why: str, *, own_run: bool = True) -> list[SuiteResult]:
    results = []
    for file in sorted(cell_folder.glob(f"*/{journal.FILE}")):
        reopened = journal.Journal(file.parent)
        journal.salvage(file.parent, reopened, why, own_run=own_run)
        seconds = sum(case.seconds for case in reopened.cases())
        results.append(journal.write_report(file.parent, reopened, seconds))
    return results
