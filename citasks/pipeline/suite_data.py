"""Provides a cell's data and mounts for as long as it runs."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

from citasks import console
from citasks.config.model import Cell
from citasks.config.suites import Suite
from citasks.data.cancellation import Cancellation
from citasks.errors import UsageError, did_you_mean


class SuiteData(ExitStack):
    """The data and mounts of a cell. What `suites` need is downloaded while the environment is made.

    Leaving it cancels the fetches that still run, and gives up the mounts.
    """

    def __init__(self, cell: Cell, suites: Sequence[Suite]) -> None:
        super().__init__()
        self._cell = cell
        self._fetches: dict[str, Future[Path]] = {}
        if cell.mounts:
            from citasks.data.mounts.lifetime import remove_leftovers

            remove_leftovers(cell.mounts.values(), cell.root)
        for name in (name for suite in suites for name in suite.data or ()):
            self._start(name)

    def provide(self, suite: Suite) -> dict[str, str]:
        """Wait for the suite's data and mount its mounts. Returns the values of their placeholders."""
        data = {f"data.{name}": str(self.data(name)) for name in suite.data or ()}
        return data | {f"mounts.{name}": str(self.mount(name)) for name in suite.mounts}

    def data(self, name: str) -> Path:
        _check_name("data", name, self._cell.data)
        fetch = self._start(name)
        if not fetch.done():
            console.say(f"Waiting for the data {name!r}")
        return fetch.result()

    def mount(self, name: str) -> Path:
        from citasks.data.mounts.lifetime import mounted

        _check_name("mounts", name, self._cell.mounts)
        return self.enter_context(mounted(self._cell.mounts[name], self._cell.root))

    def _start(self, name: str) -> Future[Path]:
        if name not in self._fetches:
            self._fetches[name] = Future()
            cancellation = Cancellation()
            self.callback(cancellation.cancel)
            # A daemon, so that an interrupt does not wait for a download.
            threading.Thread(target=self._fetch, args=[name, cancellation], daemon=True).start()
        return self._fetches[name]

    def _fetch(self, name: str, cancellation: Cancellation) -> None:
        try:
            from citasks.data.fetch import fetch

            folder = fetch(self._cell.data[name], self._cell.root, quiet=True, cancellation=cancellation)
            self._fetches[name].set_result(folder)
        except BaseException as error:
            self._fetches[name].set_exception(error)


def _check_name(table: str, name: str, known: Mapping[str, object]) -> None:
    if name not in known:
        raise UsageError(f"There is no [tool.citasks.{table}.{name}].", did_you_mean(name, known))
