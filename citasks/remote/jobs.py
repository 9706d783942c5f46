"""A job is a cell, or one shard of it, that another machine or a container runs by starting nox."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from citasks import version
from citasks.config.model import Cell, Project, Shard
from citasks.config.suites import Suite
from citasks.errors import UsageError, did_you_mean

MOST_JOBS = 10_000


@dataclass(frozen=True)
class RemoteJob:
    cell: Cell
    shard: Shard | None = None
    only_suites: tuple[str, ...] = ()
    pytest_arguments: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Safe in a shell and as an artifact's name: `py3.8-torch1.11-2of4`."""
        return f"{self.cell.name}-{self.shard.index}of{self.shard.total}" if self.shard else self.cell.name

    @property
    def suites(self) -> list[Suite]:
        return [suite for suite in self.cell.suites if not self.only_suites or suite.name in self.only_suites]

    def command(self, python: str, *, venv: bool) -> list[str]:
        """To be run in the `front_folder`."""
        nox = [python, "-m", "citasks", "nox", *([] if venv else ["--no-venv"]), "-s", self.cell.name]
        ours = [f"--shard={self.shard}"] if self.shard else []
        ours += [f"--suite={name}" for name in self.only_suites]
        return [*nox, "--", *ours, *self.pytest_arguments]


def choose_cells(project: Project, selectors: Sequence[str] | None, otherwise: Sequence[Cell]) -> list[Cell]:
    chosen = {cell.name: cell for selector in selectors or () for cell in project.select(selector)}
    if project.cells and not (chosen or otherwise):
        raise UsageError("Every cell has `default = false`.", "Name one with --cell.")
    return list(chosen.values() or otherwise)


def all_shards(total: int) -> list[Shard | None]:
    if total > MOST_JOBS:
        raise UsageError(f"{total} shards are more than {MOST_JOBS}.", "Ask for fewer.")
    return [Shard(index, total) for index in range(1, total + 1)] if total > 1 else [None]


def plan_jobs(
    cells: Sequence[Cell],
    shards: Sequence[Shard | None],
    suites: Sequence[str] = (),
    pytest_arguments: Sequence[str] = (),
) -> list[RemoteJob]:
    """Cells times shards, less the cells that have none of `suites`."""
    known = {suite.name for cell in cells for suite in cell.suites}
    for name in suites:
        if name not in known:
            raise UsageError(f"No chosen cell has a suite {name!r}.", did_you_mean(name, known))
    jobs = []
    for cell in cells:
        own = tuple(suite.name for suite in cell.suites if suite.name in suites)
        if own or not suites:
            jobs += [RemoteJob(cell, shard, own, tuple(pytest_arguments)) for shard in shards]
    return jobs


def front_folder(project: Project) -> Path:
    """Where noxfile.py and the vendored citasks lie, which may be above the project."""
    for folder in (Path(version.__file__).parent.parent, project.root, *project.root.parents):
        if (folder / "noxfile.py").is_file() and (folder / "citasks").is_dir():
            return folder.resolve()
    raise UsageError(
        f"A job starts the vendored citasks, and there is none beside a noxfile.py in {project.root}.",
        "Run `citasks init` to vendor it.",
    )
