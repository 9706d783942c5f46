"""Turns the journals of a run that was killed or cut short into reports."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from citasks import files
from citasks.errors import CitasksError
from citasks.reports import store
from citasks.results import SuiteResult
from citasks.suites import journal


def lock_file(cell_folder: Path) -> Path:
    """Name the lock that is held while a cell runs, which tells a live run from a killed one."""
    return cell_folder.with_name(f".{cell_folder.name}.lock")


def recover(reports: Path) -> None:
    """Turn the journals of killed runs into reports. Such a cell stays unfinished, and so fails the merge."""
    for folder in store.cell_folders(reports):
        if files.is_locked(lock_file(folder)) or not any(folder.glob(f"*/{journal.FILE}")):
            continue
        with files.locked(lock_file(folder)), suppress(CitasksError):  # the merge names a damaged record
            result = store.load_cell(folder)
            suites = (*result.suites, *salvage_suites(folder, "citasks was killed", own_run=False))
            store.save_cell(folder, replace(result, suites=suites))


def salvage_suites(cell_folder: Path, why: str, *, own_run: bool = True) -> list[SuiteResult]:
    results = []
    for file in sorted(cell_folder.glob(f"*/{journal.FILE}")):
        reopened = journal.Journal(file.parent)
        journal.salvage(file.parent, reopened, why, own_run=own_run)
        seconds = sum(case.seconds for case in reopened.cases())
        results.append(journal.write_report(file.parent, reopened, seconds))
    return results
