"""Keeps a cell's record up to date as it runs, and reports it however the run ends."""

import importlib
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from citasks import console, files, process
from citasks.config.model import Project
from citasks.errors import CitasksError
from citasks.pipeline import summary
from citasks.reports import store
from citasks.reports.history import changes_since_green
from citasks.results import Case, CellResult, Outcome, Step, SuiteResult
from citasks.suites import journal

LAUNCHER = ("python3", "-m", "citasks")


class Recording:
    def __init__(self, project: Project, result: CellResult, rerun: Sequence[str]) -> None:
        self.project = project
        self.result = result
        self.rerun = tuple(rerun)
        self.passed_over: set[str] = set()  # suites that an earlier failure kept from running
        self.own_steps: list[Case] = []
        self.folder = store.begin_cell(project.reports, result)

    def update(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)
        store.save_cell(self.folder, self.result)

    def add(self, suite: SuiteResult) -> None:
        others = (each for each in self.result.suites if each.name != suite.name)
        self.update(suites=(*others, suite))

    def add_cases(self, suite: str, cases: Sequence[Case]) -> None:
        cases = [replace(case, rerun=case.rerun or process.show(self.rerun)) for case in cases]
        self.add(store.write_suite(self.folder, suite, cases, sum(case.seconds for case in cases)))

    def add_error(self, suite: str, name: str, error: BaseException) -> None:
        console.error(str(error))
        message = str(error).partition("\n")[0]
        self.add_cases(suite, [Case(suite, name, Outcome.ERROR, message=message, detail=str(error))])

    def has_failed(self, suite: str) -> bool:
        return any(each.name == suite and not each.counts.ok for each in self.result.suites)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        started, ok = time.monotonic(), False
        try:
            with console.fold(name):
                yield
            ok = not self.has_failed(name)
        finally:
            self.update(steps=(*self.result.steps, Step(name, time.monotonic() - started, ok)))


@contextmanager
def record(project: Project, result: CellResult, rerun: Sequence[str]) -> Iterator[Recording]:
    """`result` has what is known at the start."""
    folder = store.cell_folder(project.reports, result.name, result.shard)
    console.announce_secrets()
    with files.locked(lock_file(folder), waiting_for=f"running {result.id}"):
        (project.reports / ".gitignore").write_text("*\n")
        recording = Recording(project, result, rerun)
        _import_meanwhile("citasks.reports.publish")
        try:
            yield recording
        except (CitasksError, OSError) as error:
            _cut_short(recording, error)
        except KeyboardInterrupt as interrupt:
            name = signal.Signals(getattr(interrupt, "signal_number", signal.SIGINT)).name
            _cut_short(recording, CitasksError(f"the run was interrupted by {name}"))
            raise
        except BaseException as error:
            _cut_short(recording, CitasksError(f"citasks itself failed: {error!r}"))
            raise
        finally:
            _finish(recording)


def _import_meanwhile(module: str) -> None:
    """A moment later, when citasks is only waiting for the tests."""
    timer = threading.Timer(0.3, importlib.import_module, [module])
    timer.daemon = True
    timer.start()


def _cut_short(recording: Recording, error: BaseException) -> None:
    salvaged = salvage_suites(recording.folder, str(error).partition("\n")[0])
    for suite in salvaged:
        recording.add(suite)
    if all(suite.counts.ok for suite in salvaged):
        steps = recording.result.steps
        recording.add_error("setup", steps[-1].name if steps and not steps[-1].ok else "run", error)


def _finish(recording: Recording) -> None:
    from citasks.reports import publish

    project, result = recording.project, replace(recording.result, finished=True)
    recording.update(finished=True, changed=changes_since_green(project.root, result))
    publish.write_reports(project.reports, partial=True, durations=project.root / project.durations)
    publish.annotate_ci(recording.result, project.root)
    summary.show_summary(recording.result, project.reports)


def lock_file(cell_folder: Path) -> Path:
    """Held for as long as the cell runs, which tells a live run from a killed one."""
    return cell_folder.with_name(f".{cell_folder.name}.lock")


def recover(reports: Path) -> None:
    """A recovered cell stays unfinished, and so fails the report."""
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
