"""The task fetch-data."""

from invoke import Context

from citasks.core.command import CELL, DRY_RUN, NAME, Repeated, command, load_project


@command(help={**NAME, **CELL, **DRY_RUN}, iterable=["name"])
def fetch_data(context: Context, name: Repeated = None, cell: str = "", dry_run: bool = False) -> None:
    """Download and unpack the configured data, unless it is up to date."""
    from citasks.core.base import console
    from citasks.core.table_tasks import named_tables, try_each
    from citasks.parts.data.fetch import fetch
    from citasks.parts.data.keys import Data, data_for, data_of

    def fetch_table(data: Data) -> None:
        folder = fetch(data, project.root, dry_run=dry_run)
        if not dry_run:
            console.say(f"{data.name} is ready in {folder}.")

    project = load_project(context)
    try_each(named_tables(project, cell, "data", name, data_of, data_for), fetch_table)
