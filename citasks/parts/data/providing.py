"""Fetches a cell's data while its environment is made, and hands it to the suites."""

import threading
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from citasks.core.archives.cancellation import Cancellation
from citasks.core.base import console
from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.base.files import path_in
from citasks.core.base.temporary import temporary_folder
from citasks.core.cell_run import CellRun
from citasks.core.config.model import Cell
from citasks.core.config.schema import Arguments
from citasks.core.config.suites import Suite
from citasks.core.runner.job import SuiteJob
from citasks.parts.data.hub_access import show_models
from citasks.parts.data.keys import data_for, data_of
from citasks.parts.data.repositories import Repositories, as_replayed, provide_repositories


class Fetches(ExitStack):
    """The downloads of one run of a cell. Leaving it cancels those that still go on."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self._root = cell.root
        self._tables = data_of(cell)
        self._folders: dict[str, Future[Path]] = {}

    def start(self, name: str) -> Future[Path]:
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

    def _fetch(self, name: str, cancellation: Cancellation) -> None:
        try:
            from citasks.parts.data.fetch import fetch  # here, so that the cell need not wait for `requests`

            folder = fetch(self._tables[name], self._root, quiet=True, cancellation=cancellation)
            self._folders[name].set_result(folder)
        except BaseException as error:
            self._folders[name].set_exception(error)


def start_fetches(run: CellRun) -> None:
    for suite in run.suites:
        for name in _list_downloads(run.cell, suite):
            run.shared(Fetches).start(name)

    def provide(suite: Suite) -> None:
        provide_repositories(run, suite)
        for name in _list_downloads(run.cell, suite):
            run.shared(Fetches).wait_for(name)

    run.providers.append(provide)


def provide_table(run: CellRun, name: str) -> Path:
    """Fetch data that a noxfile asks for, and return its folder."""
    tables = data_of(run.cell)
    if name not in tables:
        raise UsageError(f"There is no [tool.citasks.data.{name}].", did_you_mean(name, tables))
    if tables[name].url:
        return run.shared(Fetches).wait_for(name)
    return run.shared(Repositories).fetch(as_replayed(tables[name], run)).folder


@contextmanager
def with_data(run: CellRun, job: SuiteJob) -> Iterator[SuiteJob]:
    """Wait for the suite's data, and keep `clean` away from that of all suites."""
    job.additions.protectors.append(partial(_spare_fetched, run.cell))
    tables, downloads = data_of(run.cell), _list_downloads(run.cell, job.suite)
    repositories = provide_repositories(run, job.suite)
    folders = {name: run.shared(Fetches).wait_for(name) for name in downloads}
    folders |= {name: fetched.folder for name, fetched in repositories.items()}
    if folders and run.recording:
        from citasks.parts.data.fetch import content_digest

        job.additions.inputs["data"] = [
            *(content_digest(tables[name], job.root) for name in downloads),
            *((fetched.commit, fetched.files) for fetched in repositories.values()),
        ]
    job = job.filled({f"data.{name}": str(folder) for name, folder in folders.items()})
    job = _set_checkouts_apart(run.cell, job)
    models = [(tables[name], fetched) for name, fetched in repositories.items() if tables[name].hub]
    if not models:
        yield job
        return
    with temporary_folder() as folder:
        yield replace(job, variables=show_models(models, folder / "hub", job.variables))


def _list_downloads(cell: Cell, suite: Suite) -> list[str]:
    return [name for name in data_for(suite) if data_of(cell)[name].url]


def _set_checkouts_apart(cell: Cell, job: SuiteJob) -> SuiteJob:
    """Tell pytest and the import guard that other repositories are no part of the project.

    pytest still collects an ignored folder if it runs in it, or is given a path in it.
    """
    checkouts = [path_in(cell.root, data.into) for data in data_of(cell).values() if data.git]
    if not checkouts:
        return job
    suite = job.suite
    if suite.pytest is not None:
        ignored = (f"--ignore={folder}" for folder in checkouts)
        suite = replace(suite, pytest=Arguments((*ignored, *suite.pytest)))
    others = "\n".join(str(folder.resolve()) for folder in checkouts)
    return replace(job, suite=suite, variables={**job.variables, "CITASKS_PACKAGE_OTHERS": others})


def _spare_fetched(cell: Cell, matched: Collection[Path], locks: ExitStack) -> set[Path]:
    from citasks.parts.data.fetch import fetched_paths

    downloads = [data for data in data_of(cell).values() if data.url]
    fetched = fetched_paths(downloads, cell.root, matched, locks)
    folders = {folder for path in fetched for folder in path.parents}
    if not (fetched | folders).isdisjoint(matched):
        console.say("`clean` matches fetched data, which stays.")
    return fetched
