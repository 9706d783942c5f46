"""The task exec."""

from invoke import Context, Exit

from citasks.core.command import command, load_project, pytest_arguments


@command(
    name="exec",
    help={
        "cell": "A cell's id or name. It may be left out if only one is the default.",
        "suite": "The suite whose requirements, variables, data and devices to provide.",
        "editable": "Use the environment in which the checkout itself is installed.",
    },
)
def exec_(context: Context, cell: str = "", suite: str = "", editable: bool = False) -> None:
    """Run what follows --, or a shell, in a cell's environment."""
    from citasks.parts.shell.execute import execute

    raise Exit(code=execute(load_project(context), cell, suite, pytest_arguments(), editable=editable))
