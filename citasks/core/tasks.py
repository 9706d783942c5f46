"""The tasks plan, run-suite, merge-reports, adjust-requirements and prune-cache."""

from pathlib import Path

from invoke import Context, Exit

from citasks.core.base.errors import UsageError
from citasks.core.command import command, load_project, number, pytest_arguments, select_cells


@command(
    iterable=["cell"],
    help={"cell": "A cell's id or name, or a group such as tests-3.8. Repeat it for more. Default: all."},
)
def plan(context: Context, cell: list[str]) -> None:
    """Show what each cell would install and run."""
    from citasks.core.plan import show_plan

    for chosen in select_cells(load_project(context), cell):
        show_plan(chosen)


@command(
    help={
        "name": "The suite. Arguments after -- go to pytest.",
        "python": "The environment's interpreter. Default: the python on PATH.",
        "shard": "I/N: run only the I-th of N parts, counting from 1.",
    }
)
def run_suite(context: Context, name: str, python: str = "", shard: str = "") -> None:
    """Run one suite in an existing environment."""
    from citasks.core.base.results import Shard
    from citasks.core.existing import run_in_existing
    from citasks.core.selection import Selection, python_on_path

    arguments = pytest_arguments()
    selection = Selection((name,), Shard.parse(shard) if shard else None, arguments=tuple(arguments))
    if not run_in_existing(load_project(context), python_on_path(python), selection):
        raise Exit(code=1)


@command(
    iterable=["drop"],
    positional=["file"],
    help={
        "file": "A requirement file, or a pyproject.toml.",
        "drop": "A package to leave out, though pip may still bring it as a dependency. May be repeated.",
        "torch": "Pin torch and its companions to this version, such as 1.11, 1.11.0 or 1.11.0+cu113. "
        "It adds torch if the file lacks it.",
        "oldest": "Turn >=1.2 into ==1.2. No index is asked, so >3.1 only becomes 3.1.*.",
        "output": "Write to this file, which must be neither an input nor tracked by git. Changed "
        "constraints go to NAME-constraints.txt beside it. Default: standard output.",
    },
)
def adjust_requirements(
    context: Context, file: str, drop: list[str], torch: str = "", oldest: bool = False, output: str = ""
) -> None:
    """Print requirements with packages dropped and torch pinned."""
    from citasks.core.requirements.rewriting import Rules, rewrite

    names = [name.strip() for listed in drop for name in listed.split(",") if name.strip()]
    rewrite(Path(file), Rules(names, torch, oldest), Path(output) if output else None)


@command(
    help={
        "older-than": "Remove what has not been used for this many days. Default: 30.",
        "max-size": "Then remove the least recently used, down to this many GB. "
        "Default: CITASKS_CACHE_SIZE, or else 50.",
        "dry-run": "Only say what would go.",
    }
)
def prune_cache(context: Context, older_than: str = "30", max_size: str = "", dry_run: bool = False) -> None:
    """Remove old environments, wheels, SDKs and downloads."""
    from citasks.core.base import cache, cache_pruning, console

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


@command(
    iterable=["source"],
    help={
        "source": "A folder, file or quoted glob to merge; may be repeated. One that matches nothing is "
        "an error. Default: test-reports.",
        "output": "Where to write the merged JUnit file. The other files stay in test-reports. "
        "Default: test-reports/junit.xml.",
        "expect-all": "Fail unless every suite of every cell has a whole report; in CI, one from this run.",
        "profile": "Expect that profile's cells, suites and checks. It implies --expect-all.",
    },
)
def merge_reports(
    context: Context,
    source: list[str],
    output: str = "",
    expect_all: bool = False,
    profile: str | None = None,
) -> None:
    """Merge JUnit reports; exit 1 if anything failed or is missing."""
    from citasks.core.publishing import publish_final

    if profile == "":
        raise UsageError("--profile got an empty name.", "Check the variable that should hold it.")
    expect_all, profile = expect_all or bool(profile), profile or ""
    project = load_project(context, required=expect_all)
    if not all(source):
        raise UsageError("--source got an empty path.", "Check the variable that should hold it.")
    merged = Path(output).expanduser() if output else None
    if not publish_final(project, expect_all=expect_all, profile=profile, sources=source, output=merged):
        raise Exit(code=1)
