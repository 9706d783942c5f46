"""Fetches the models and git repositories of one run of a cell, and records and replays their commits."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from citasks.core.base import console
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import CellResult
from citasks.core.cell_run import CellRun
from citasks.core.config.model import Cell
from citasks.core.config.suites import Suite
from citasks.parts.data.hub_access import HubAccess
from citasks.parts.data.keys import Data, Fetched, data_for, data_of

NAME = "data"  # in a cell's record, which has the tables' commits by suite


class Repositories(ExitStack):
    """Each is fetched when the first suite needs it. Its checkout then stays as it is until the run ends."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self._cell = cell
        self._outcomes: dict[tuple[Data, HubAccess | None], Fetched | CitasksError] = {}

    def fetch(self, data: Data, suite: Suite | None = None) -> Fetched:
        data = data.required(f"data.{data.name}")
        access = HubAccess.of(self._cell, suite) if data.hub else None
        if (data, access) not in self._outcomes:
            try:
                self._outcomes[data, access] = self._fetch_now(data, access)
            except CitasksError as error:  # the next suite need not sit through the retries
                self._outcomes[data, access] = error
        outcome = self._outcomes[data, access]
        if isinstance(outcome, CitasksError):
            raise outcome
        return outcome

    def _fetch_now(self, data: Data, access: HubAccess | None) -> Fetched:
        from citasks.parts.data.checkouts import check_out
        from citasks.parts.data.hub import fetch_model

        try:
            fetched = fetch_model(data, access) if access else check_out(data, self._cell.root, self)
        except OSError as error:
            raise CitasksError(
                f"Cannot fetch {data.title}: {error}.", "Check that path, and the free space there."
            ) from None
        console.say(f"{data.name} is {data.source} at {fetched.commit}, in {fetched.folder}.")
        return fetched


def provide_repositories(run: CellRun, suite: Suite) -> dict[str, Fetched]:
    """Fetch what the suite needs. It is recorded at once, as the suite's environment may yet fail."""
    tables, fetched = data_of(run.cell), {}
    for name in data_for(suite):
        if not tables[name].url:
            data = as_replayed(tables[name], run, suite.configured_name)
            fetched[name] = run.shared(Repositories).fetch(data, suite)
    if fetched and run.recording:
        extra = run.recording.result.extra
        of_suite = {name: repository.commit for name, repository in fetched.items()}
        commits = {**extra.get(NAME, {}).get("commits", {}), suite.configured_name: of_suite}
        run.recording.update(extra={**extra, NAME: {"commits": commits}})
    return fetched


def fetch_for_cells(data: Data, cells: Sequence[Cell]) -> None:
    """Fetch a repository outside a run. A model goes into each cache that a suite of these cells uses."""
    cells = [cell for cell in cells if data_of(cell)[data.name] == data]
    users: list[tuple[Cell, Suite | None]] = [
        (cell, suite) for cell in cells for suite in cell.suites if data.name in data_for(suite)
    ]
    distinct = {data.git or HubAccess.of(*user): user for user in users or [(cells[0], None)]}
    for cell, suite in distinct.values():
        with Repositories(cell) as repositories:
            repositories.fetch(data, suite)


def recorded_commits(result: CellResult, suite: str) -> Mapping[str, str]:
    """Return the tables' commits in a run. Those that this suite had win over those of the others."""
    by_suite = result.extra.get(NAME, {}).get("commits", {})
    of_all = {name: commit for commits in by_suite.values() for name, commit in commits.items()}
    return {**of_all, **by_suite.get(suite, {})}


def as_replayed(data: Data, run: CellRun, suite: str = "") -> Data:
    if not run.replayed:
        return data
    for result in reversed(run.replayed):
        commits = recorded_commits(result, suite)
        if data.name in commits:
            return replace(data, revision=commits[data.name])
    raise CitasksError(
        f"The replayed report has no commit of the data {data.name}.",
        "That run did not fetch it. Drop --replay-report, or name other suites with --suite.",
    )
