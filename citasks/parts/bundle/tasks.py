"""The task bundle."""

from pathlib import Path

from invoke import Context

from citasks.core.base.errors import UsageError
from citasks.core.command import command, load_project, select_cells


@command(
    iterable=["cell"],
    positional=[],
    help={
        "output": "The folder to write, or a bundle to add to. It is required.",
        "cell": "A cell's id or name, or a group such as tests-3.8. Repeat it for more. Default: all.",
    },
)
def bundle(context: Context, cell: list[str], output: str = "") -> None:
    """Write all that a host without a network needs."""
    from citasks.core.config.model import keep_runnable, note_other_systems
    from citasks.parts.bundle.write import write_bundle

    if not output:
        raise UsageError("bundle needs a folder to write.", "Add --output DIR.")
    project = load_project(context)
    cells = select_cells(project, cell)
    note_other_systems(cells)
    write_bundle(project, keep_runnable(cells), Path(output).resolve())
