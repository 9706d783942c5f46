"""Fetches a cell's data while its environment is made, and hands it to the suites."""

import threading
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from citasks.core.archives.cancellation import Cancellation
from citasks.core.base import console
from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.cell_run import CellRun
from citasks.core.config.model import Cell
from citasks.core.config.suites import Suite
from citasks.core.runner.job import SuiteJob
from citasks.parts.data.keys import data_for, data_of


class Fetches(ExitStack):
    """The fetches of one run of a cell. Leaving it cancels those that still go on."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self._root = cell.root
        self._tables = data_of(cell)
        self._folders: dict[str, Future[Path]] = {}

    def start(self, name: str) -> Future[Path]:
        if name not in self._tables:
            raise UsageError(f"There is no [tool.citasks.data.{name}].", did_you_mean(name, self._tables))
        if name not in self._folders:
            self._folders[name] = Future()
            cancellation = Cancellation()
            self.callback(cancellation.cancel)
            # A daemon, so that an interrupt does not wait for a download.
            threading.Thread(target=self._fetch, args=[name, cancellation], daemon=True).start()
        return self._folders[name]

    def wait_for(self, name: str) -> Path:
        folder = self.start(name)
        if not folder.done():
            console.say(f"Waiting for the data {name!r}")
        return folder.result()

    def wait_for_suite(self, suite: Suite) -> None:
        for name in data_for(suite):
            self.wait_for(name)

    def _fetch(self, name: str, cancellation: Cancellation) -> None:
        try:
            from citasks.parts.data.fetch import fetch  # here, so that the cell need not wait for `requests`

            folder = fetch(self._tables[name], self._root, quiet=True, cancellation=cancellation)
            self._folders[name].set_result(folder)
        except BaseException as error:
            self._folders[name].set_exception(error)


def start_fetches(run: CellRun) -> None:
    fetches = run.shared(Fetches)
    for suite in run.suites:
        for name in data_for(suite):
            fetches.start(name)
    run.providers.append(fetches.wait_for_suite)


def with_data(run: CellRun, job: SuiteJob) -> SuiteJob:
    """Wait for the suite's data, and keep `clean` away from that of all suites."""
    job.additions.protectors.append(partial(_spare_fetched, run.cell))
    names = data_for(job.suite)
    folders = {f"data.{name}": str(run.shared(Fetches).wait_for(name)) for name in names}
    if names and run.recording:
        from citasks.parts.data.fetch import content_digest

        job.additions.inputs["data"] = [content_digest(data_of(run.cell)[name], job.root) for name in names]
    return job.filled(folders)


def _spare_fetched(cell: Cell, matched: Collection[Path], locks: ExitStack) -> set[Path]:
    from citasks.parts.data.fetch import fetched_paths

    fetched = fetched_paths(data_of(cell).values(), cell.root, matched, locks)
    folders = {folder for path in fetched for folder in path.parents}
    if not (fetched | folders).isdisjoint(matched):
        console.say("`clean` matches fetched data, which stays.")
    return fetched
