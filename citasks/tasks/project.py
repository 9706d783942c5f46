"""The tasks init, plan, exec, bundle, run-suite, adjust-requirements and prune-cache."""

from pathlib import Path
from typing import TYPE_CHECKING

from invoke import Context, Exit

from citasks.errors import UsageError
from citasks.tasks.command import command, load_project, number, project_root, pytest_arguments

if TYPE_CHECKING:
    from citasks.config.model import Cell, Project


@command(
    help={
        "provider": "Also write the pipeline file of github, azure, gitlab, buildkite, jenkins or circleci.",
        "from": "Pin a wheel (a path, a URL or citasks==X) or a git+ URL, in place of the vendored folder.",
        "upgrade": "Replace the project's citasks with this one or --from's. Refuses to lose local edits.",
        "force": "With --upgrade: replace it in spite of local edits.",
        "dry-run": "Show what would be written.",
    }
)
def init(
    context: Context,
    provider: str = "",
    upgrade: bool = False,
    force: bool = False,
    dry_run: bool = False,
    from_: str = "",
) -> None:
    """Vendor or pin citasks in this project, and draft its configuration."""
    from citasks.adopt.init import adopt

    adopt(project_root(context), provider=provider, upgrade=upgrade, force=force, dry_run=dry_run, spec=from_)


@command(iterable=["cell"], help={"cell": "A cell's id or name, or a group such as tests-3.8. Default: all."})
def plan(context: Context, cell: list[str]) -> None:
    """Show what each cell would do, without doing any of it."""
    from citasks.pipeline.plan import show_plan

    for each in _selected(load_project(context), cell):
        show_plan(each)


@command(
    iterable=["cell"],
    positional=[],
    help={"output": "The folder to write, or a bundle to add to.", "cell": "As for plan. Default: all."},
)
def bundle(context: Context, cell: list[str], output: str = "") -> None:
    """Write all that the cells and the checks need on a host without a network."""
    from citasks.pipeline.bundle import write_bundle

    if not output:
        raise UsageError("bundle needs a folder to write.", "Add --output DIR.")
    project = load_project(context)
    write_bundle(project, _selected(project, cell), Path(output).resolve())


@command(
    name="exec",
    help={
        "cell": "A cell's id or name. It may be left out if only one is the default.",
        "suite": "The suite whose requirements, variables, data and devices to provide.",
        "editable": "Use the environment in which the checkout itself is installed.",
    },
)
def exec_(context: Context, cell: str = "", suite: str = "", editable: bool = False) -> None:
    """Run the command that follows --, or else a shell, in a cell's environment."""
    from citasks.pipeline.unrecorded import execute

    raise Exit(code=execute(load_project(context), cell, suite, pytest_arguments(), editable=editable))


def _selected(project: "Project", selectors: list[str]) -> list["Cell"]:
    return [found for selector in selectors for found in project.select(selector)] or list(project.cells)


@command(
    help={
        "name": "The suite. Arguments after -- go to pytest.",
        "python": "The environment's interpreter. Default: the python on PATH.",
        "shard": "I/N: run only the I-th of N parts, counting from 1.",
    }
)
def run_suite(context: Context, name: str, python: str = "", shard: str = "") -> None:
    """Run one suite in an existing environment, with reports."""
    from citasks.pipeline.cell import run_in_existing
    from citasks.pipeline.selection import Selection, python_on_path
    from citasks.results import Shard

    arguments = pytest_arguments()
    selection = Selection((name,), Shard.parse(shard) if shard else None, arguments=tuple(arguments))
    if not run_in_existing(load_project(context), python_on_path(python), selection):
        raise Exit(code=1)


@command(
    iterable=["drop"],
    positional=["file"],
    help={
        "file": "A requirement file, or a pyproject.toml.",
        "drop": "A package to leave out. May be repeated.",
        "torch": "Pin torch and its companions to this version, such as 1.11.",
        "oldest": "Pin each package to its lower bound.",
        "output": "Write here, in place of standard output.",
    },
)
def adjust_requirements(
    context: Context, file: str, drop: list[str], torch: str = "", oldest: bool = False, output: str = ""
) -> None:
    """Print a requirement file, includes followed, with packages dropped and torch pinned."""
    from citasks.requirements.rewriting import Rules, rewrite

    names = [name.strip() for each in drop for name in each.split(",") if name.strip()]
    rewrite(Path(file), Rules(names, torch, oldest), Path(output) if output else None)


@command(
    help={
        "older-than": "Remove what has not been used for this many days (default 30).",
        "max-size": "Then remove the least recently used, down to this many GB (default: the cache's limit).",
        "dry-run": "Only say what would go.",
    }
)
def prune_cache(context: Context, older_than: str = "30", max_size: str = "", dry_run: bool = False) -> None:
    """Bound the cache of environments, wheels, SDKs and downloads."""
    from citasks import cache, cache_pruning, console

    days = number(older_than, "--older-than")
    size = (number(max_size, "--max-size") if max_size else cache_pruning.size_limit()) * 1e9
    verb = "would remove" if dry_run else "removed"
    gone = left = 0
    for entry, fate in cache_pruning.prune(days, size, dry_run=dry_run):
        if fate != "kept":
            what = f"{entry.path.parent.name}/{entry.path.name} ({entry.size / 1e6:.0f} MB)"
            console.say(f"{verb} {what}" if fate == "removed" else f"spared {what}, which is in use")
        gone, left = (gone + entry.size, left) if fate == "removed" else (gone, left + entry.size)
    console.say(f"{verb} {gone / 1e9:.1f} GB, leaving {left / 1e9:.1f} GB in {cache.folder()}")
