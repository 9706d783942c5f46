"""The task bundle."""

from pathlib import Path

from invoke import Context

from citasks.core.base.errors import UsageError
from citasks.core.command import command, load_project, select_cells


@command(
    iterable=["cell"],
    positional=[],
    help={"output": "The folder to write, or a bundle to add to.", "cell": "As for plan. Default: all."},
)
def bundle(context: Context, cell: list[str], output: str = "") -> None:
    """Write all that the cells and the checks need on a host without a network."""
    from citasks.core.config.model import keep_runnable, note_other_systems
    from citasks.parts.bundle.write import write_bundle

    if not output:
        raise UsageError("bundle needs a folder to write.", "Add --output DIR.")
    project = load_project(context)
    cells = select_cells(project, cell)
    note_other_systems(cells)
    write_bundle(project, keep_runnable(cells), Path(output).resolve())
