"""nox's --install-only: makes what a cell needs, and runs nothing."""

from citasks.core.absences import has_work
from citasks.core.base import console
from citasks.core.base.errors import CitasksError
from citasks.core.cell_run import CellRun
from citasks.core.environment.prepare import prepare_environments
from citasks.core.summary import show_environment


def install_cell(run: CellRun) -> None:
    """Make the cell's environments, and wait for what parts have begun to fetch."""
    if run.selection.flags and not has_work(run):
        return
    try:
        with run:
            run.prepare_parts()
            for environment in prepare_environments(run.cell, run.suites, run.options):
                show_environment(environment.record)
            for fetch in run.fetches:
                fetch()
    except (CitasksError, OSError) as error:
        if not run.cell.settings.advisory:
            raise
        console.warn(f"the advisory cell {run.cell.name} was not installed: {error}")
