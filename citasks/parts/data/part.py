"""What the part `data` attaches to."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from citasks.core.config import placeholders
from citasks.core.config.keys import Footprint
from citasks.core.config.load import PATH
from citasks.core.config.model import Project
from citasks.core.config.schema import check_names
from citasks.core.config.suites import Suite
from citasks.core.part import Part
from citasks.parts.data.keys import Data, DataKeys, SuiteDataKeys, data_for

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun
    from citasks.core.runner.job import SuiteJob


class DataPart(Part):
    keys = {"project": DataKeys, "suite": SuiteDataKeys}

    def link(self, project: Project) -> Project:
        tables = DataKeys.of(project).data.values()
        footprint = Footprint(
            writes=tuple(data.into for data in tables), credentials=_token_variables(tables)
        )
        return project.map_suites(partial(_link_suite, project)).with_footprint(footprint)

    def prepare_cell(self, run: "CellRun") -> None:
        if any(map(data_for, run.suites)):
            from citasks.parts.data.providing import start_fetches

            start_fetches(run)

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        if not DataKeys.of(run.cell).data:
            return nullcontext(job)
        from citasks.parts.data.providing import with_data

        return nullcontext(with_data(run, job))


def _link_suite(project: Project, suite: Suite) -> Suite:
    """List all the data that the suite needs."""
    tables, listed = DataKeys.of(project).data, SuiteDataKeys.of(suite).data
    if listed is None:
        claimed = {name for other in project.suites.values() for name in data_for(other)}
        listed = tuple(name for name in tables if name not in claimed)
    names = tuple(dict.fromkeys([*listed, *placeholders.names_after("data", suite)]))
    check_names(names, tables, f"{PATH}.suites.{suite.name}.data")
    if not names:
        return suite
    needed = [tables[name] for name in names]
    footprint = Footprint(
        reads=tuple(data.url for data in needed), credentials=_token_variables(needed), has_outside_files=True
    )
    return suite.with_keys(SuiteDataKeys(names)).with_footprint(footprint)


def _token_variables(tables: Iterable[Data]) -> tuple[str, ...]:
    return tuple(data.token_env for data in tables if data.token_env)


PART = DataPart()
