"""What the part `data` attaches to."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from citasks.core.base.files import path_in
from citasks.core.config import placeholders
from citasks.core.config.keys import Footprint
from citasks.core.config.load import PATH
from citasks.core.config.model import Project
from citasks.core.config.schema import Invalid, check_names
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
            writes=tuple(data.into for data in tables if data.into),
            checkouts=tuple(data.into for data in tables if data.git),
            credentials=_token_variables(tables),
            caches=("~/.cache/huggingface/hub",) if any(data.hub for data in tables) else (),
        )
        checkouts = _place_checkouts(project)
        project = project.map_suites(partial(_link_suite, project)).with_footprint(footprint)
        return project.map_suites(partial(placeholders.fill, values=checkouts)) if checkouts else project

    def prepare_cell(self, run: "CellRun") -> None:
        if any(map(data_for, run.suites)):
            from citasks.parts.data.providing import start_fetches

            start_fetches(run)

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        if not DataKeys.of(run.cell).data:
            return nullcontext(job)
        from citasks.parts.data.providing import with_data

        return with_data(run, job)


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
    is_online = suite.env.get("HF_HUB_OFFLINE", "1").upper() not in ("1", "ON", "YES", "TRUE")
    if is_online and any(data.hub for data in needed):
        raise Invalid(
            f"{PATH}.suites.{suite.name}.env",
            "a suite that needs `hub` data runs with the Hub offline.",
            "Remove HF_HUB_OFFLINE, or give the suite a `data` without the models.",
        )
    reads = tuple(data.url or data.git for data in needed if not data.hub)
    footprint = Footprint(reads=reads, credentials=_token_variables(needed), has_outside_files=True)
    return suite.with_keys(SuiteDataKeys(names)).with_footprint(footprint)


def _place_checkouts(project: Project) -> dict[str, str]:
    """Give the checkouts' placeholders their values, as `requirements` need them before a suite starts."""
    tables = DataKeys.of(project).data
    folders = {
        name: Path(os.path.normpath(path_in(project.root, data.into)))
        for name, data in tables.items()
        if data.into
    }
    checkouts = {name: folder for name, folder in folders.items() if tables[name].git}
    for name, checkout in checkouts.items():
        others = [folder for other, folder in folders.items() if other != name]
        if checkout in others or project.root.is_relative_to(checkout):
            raise Invalid(
                f"{PATH}.data.{name}.into",
                "a checkout cannot share its folder with the project or with other data.",
                "Give it a folder of its own.",
            )
    return {f"data.{name}": str(folder) for name, folder in checkouts.items()}


def _token_variables(tables: Iterable[Data]) -> tuple[str, ...]:
    return tuple(data.token_env for data in tables if data.token_env)


PART = DataPart()
