"""nox's --install-only: makes what a cell needs, and runs nothing."""

from citasks.core.absences import are_all_excused, find_absences
from citasks.core.base import console
from citasks.core.base.errors import CitasksError
from citasks.core.cell_run import CellRun
from citasks.core.environment.prepare import suite_environment
from citasks.core.summary import show_environment


def install_cell(run: CellRun) -> None:
    """Make the cell's environments, and wait for what parts have begun to fetch."""
    if run.suites and are_all_excused(run.suites, find_absences(run)):
        return
    try:
        with run:
            run.prepare_parts()
            show_environment(run.environment().record)
            for suite in run.suites:
                run.provide(suite)
                if suite.has_own_environment:
                    with suite_environment(run.cell, suite, run.environment(), run.options) as environment:
                        show_environment(environment.record)
    except (CitasksError, OSError) as error:
        if not run.cell.settings.advisory:
            raise
        console.warn(f"the advisory cell {run.cell.name} was not installed: {error}")
