"""The task fetch-data."""

from invoke import Context

from citasks.core.command import CELL, DRY_RUN, NAME, Repeated, command, load_project


@command(help={**NAME, **CELL, **DRY_RUN}, iterable=["name"])
def fetch_data(context: Context, name: Repeated = None, cell: str = "", dry_run: bool = False) -> None:
    """Fetch downloads, models and repositories."""
    from citasks.core.base import console
    from citasks.core.table_tasks import named_tables, try_each
    from citasks.parts.data.fetch import fetch
    from citasks.parts.data.keys import Data, data_for, data_of
    from citasks.parts.data.repositories import fetch_for_cells

    def fetch_table(data: Data) -> None:
        if data.url:
            folder = fetch(data, project.root, dry_run=dry_run)
            if not dry_run:
                console.say(f"{data.name} is ready in {folder}.")
        elif dry_run:
            place = data.into or "the Hub's cache"
            console.say(f"Would fetch {data.name} from {data.title} into {place}.")
        else:
            fetch_for_cells(data, project.select(cell) if cell else project.cells)

    project = load_project(context)
    try_each(named_tables(project, cell, "data", name, data_of, data_for), fetch_table)
