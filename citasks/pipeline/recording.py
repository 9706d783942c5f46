"""Begins, records and publishes a cell's result, however its run ends."""

import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from citasks import console, files, process
from citasks.config.model import Cell, Project
from citasks.errors import CitasksError
from citasks.pipeline import summary
from citasks.pipeline.recovery import lock_file, recover, salvage_suites
from citasks.reports import store
from citasks.reports.history import changes_since_green
from citasks.results import Case, CellResult, Shard, Step, SuiteResult


class Recording:
    """A cell's result while it runs. Every change is saved at once, in case the process is killed."""

    def __init__(self, project: Project, folder: Path, result: CellResult, rerun: Sequence[str]) -> None:
        self.project = project
        self.result = result
        self.rerun = tuple(rerun)
        self.passed_over: set[str] = set()  # suites that an earlier failure kept from running
        self.own_steps: list[Case] = []
        self.folder = folder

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
        self.add_cases(suite, [Case.of_error(suite, name, error)])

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


def blank_result(cell: Cell, shard: Shard | None, planned: Iterable[str] = ()) -> CellResult:
    """Return what is known of a cell's result before it starts."""
    axes: dict[str, Any] = cell.axes
    return CellResult(cell.id, cell.name, shard=shard, planned=tuple(planned), **axes)


@contextmanager
def begin(project: Project, result: CellResult, rerun: Sequence[str] = ()) -> Iterator[Recording]:
    """Replace the cell's last report with an unfinished one, and keep other runs out of its folder."""
    folder = store.cell_folder(project.reports, result.name, result.shard)
    console.announce_secrets()
    with ExitStack() as held:
        try:
            held.enter_context(files.locked(lock_file(folder), waiting_for=f"running {result.id}"))
            store.begin_cell(project.reports, result)
        except PermissionError as error:
            raise CitasksError(
                f"Cannot replace the last report of {folder.name} in {project.reports}: {error}.",
                "Another user, or a container that ran as root, wrote it. Delete that folder.",
            ) from None
        yield Recording(project, folder, result, rerun)


@contextmanager
def record(
    project: Project, result: CellResult, rerun: Sequence[str] = (), *, summarize: bool = True
) -> Iterator[Recording]:
    """Begin a cell's report, and finish and publish it however the block ends.

    An expected error becomes a case in the report, and is not raised.
    """
    with begin(project, result, rerun) as recording:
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
            changed = changes_since_green(project.root, replace(recording.result, finished=True))
            recording.update(finished=True, changed=changed)
            publish(project, [recording.result], summarize=summarize)


def publish(project: Project, results: Sequence[CellResult], *, summarize: bool = True) -> None:
    """Merge the reports as they stand, and tell the CI provider and the log of these results."""
    from citasks.reports.ci_summary import annotate_ci
    from citasks.reports.publish import write_reports

    write_reports(project.reports, partial=True, durations=project.root / project.durations)
    for result in results:
        annotate_ci(result, project.root)
        if summarize:
            summary.show_summary(result, project.reports)


def publish_final(
    project: Project, *, expect_all: bool = False, sources: Sequence[str] = (), output: Path | None = None
) -> bool:
    """Make the last merge of a run, in which nothing is pending any more. Returns whether it passed."""
    from citasks.reports.publish import final_report

    recover(project.reports)
    expected = [cell.name for cell in project.cells] if expect_all else []
    durations = project.root / project.durations
    return final_report(
        project.reports, sources=sources, output=output, expected=expected, durations=durations
    )


def _cut_short(recording: Recording, error: BaseException) -> None:
    salvaged = salvage_suites(recording.folder, str(error).partition("\n")[0])
    for suite in salvaged:
        recording.add(suite)
    if all(suite.counts.ok for suite in salvaged):
        steps = recording.result.steps
        recording.add_error("setup", steps[-1].name if steps and not steps[-1].ok else "run", error)
