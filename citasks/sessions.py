"""The nox front: a session for each cell, `checks` and `report`. It is also the API of a noxfile."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path

import nox

from citasks.core.base import console, process, signals
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.providers import run_name
from citasks.core.config.load import load
from citasks.core.config.model import Cell, Project, keep_runnable, note_other_systems
from citasks.stage import OwnStep, Stage

Body = Callable[[nox.Session], bool]


def register(root: Path, *, before: Sequence[OwnStep] = (), after: Sequence[OwnStep] = ()) -> None:
    """Define the sessions of the project in `root`. Each cell runs `before` and `after` around its suites."""
    # A run makes little garbage. Searching for it among all the modules, above all at exit, takes longer.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with _expected_errors():
        project = load(Path(root))
        profile = project.profile()
    defaults = keep_runnable(project.cells_of(profile) if profile else project.default_cells)
    run_name()
    process.command_name()
    signals.interrupt_on_signals()  # `nox -j` stops its sessions only on a KeyboardInterrupt
    if "--parallel-worker" in sys.argv:
        signals.stop_with_parent()
    logging.getLogger("urllib3").propagate = False  # nox prints all logs, and this has URLs with their tokens
    # A job that runs on another machine is told so. Its builds and tests are not.
    host_merges = bool(os.environ.pop("CITASKS_HOST_MERGES", ""))
    taken, asked = set(nox.registry.get()), _asked_for()
    groups = {} if "tests" in taken else _groups(project, asked)

    def session_of(cell: Cell) -> str:
        """A cell without torch has the id of its Python's group. When that is asked for, it goes by name."""
        return cell.name if cell.id in groups else cell.id

    for cell in project.cells:
        body = partial(_run_cell, project, cell, before, after, host_merges=host_merges)
        default = cell in defaults
        _define(session_of(cell), _describe(cell), body, python=cell.python, tags=cell.tags, default=default)
        if cell.name in asked and session_of(cell) != cell.name:
            _define(cell.name, _describe(cell), body, python=cell.python)
    for name, description, job, default in (
        ("checks", "Run the code-quality checks.", _checks, bool(profile and profile.checks)),
        ("report", "Merge the reports that are there, with those of killed runs.", _report, False),
    ):
        prefixed = f"citasks-{name}"  # a pipeline asks for this, as the noxfile may have its own `checks`
        name = prefixed if name in taken or prefixed in asked else name
        _define(name, description, partial(job, project), default=default)
    for name, members in groups.items():
        _define_group(name, members, list(map(session_of, keep_runnable(members))))


def cells(root: Path) -> tuple[Cell, ...]:
    """List the cells of the project in `root`, for a session of your own to be parametrized over."""
    with _expected_errors():
        return load(Path(root)).cells


@contextmanager
def open_cell(root: Path, cell: str | Cell, *, session: nox.Session | None = None) -> Iterator[Stage]:
    """Make or reuse a cell's environment, for a session of your own. `cell` may be its id or name.

    With `session`, nox's --no-venv and a --refresh after `--` are obeyed.
    """
    from citasks.core.cell_run import CellRun
    from citasks.core.selection import Selection
    from citasks.session_bodies import python_in_place

    with _expected_errors():
        project = load(Path(root))
        chosen, *others = project.select_cell_first(cell) if isinstance(cell, str) else [cell]
        if others:
            raise UsageError(f"{cell!r} stands for several cells.", f"Name one, such as {chosen.name!r}.")
        selection = Selection()
        if session:
            selection = Selection(refresh="--refresh" in session.posargs, in_place=python_in_place(session))
        with CellRun(project, chosen, selection) as run:
            environment = run.environment()
            run.prepare_parts()
            yield Stage(run)
            environment.watch.check()


def _define(
    name: str,
    description: str,
    body: Body,
    *,
    python: str | None = None,
    tags: Sequence[str] = (),
    default: bool = False,
) -> None:
    def session(session: nox.Session) -> None:
        with _expected_errors():
            if not body(session):
                raise nox.command.CommandFailed

    session.__doc__ = description
    # The backend is "none" because citasks makes the environments: nox's ignore changed requirements.
    nox.session(
        name=name, python=python, venv_backend="none", tags=tags, default=default, allow_parallel=True
    )(session)


def _asked_for() -> set[str]:
    """Return the words that may name a session on this command line.

    `tests`, `tests-3.8` and each cell's name become sessions only when they are asked for. Otherwise they
    would double the listing, and `-k "not cuda"` would select `tests`, and so every cell.
    """
    for_nox = takewhile(lambda word: word != "--", sys.argv[1:])  # after that, `tests` is a path for pytest
    words = [*for_nox, *os.environ.get("NOXSESSION", "").split(","), *(nox.options.sessions or ())]
    return {word.strip().removeprefix("--session=").removeprefix("--sessions=") for word in words}


def _groups(project: Project, asked: set[str]) -> dict[str, list[Cell]]:
    """Return the groups that are asked for, with their cells, unless a cell's id already says it all."""
    groups = {"tests": list(project.cells)}
    for cell in project.cells:
        groups.setdefault(f"tests-{cell.python}", []).append(cell)
    return {
        name: cells
        for name, cells in groups.items()
        if name in asked and [cell.id for cell in cells] != [name]
    }


def _define_group(name: str, cells: Sequence[Cell], members: list[str]) -> None:
    def group(session: nox.Session) -> None:
        note_other_systems(cells)

    group.__doc__ = f"Stands for {', '.join(members)}."
    nox.session(name=name, venv_backend="none", requires=members, default=False, allow_parallel=True)(group)


def _describe(cell: Cell) -> str:
    torch = f", torch {cell.torch} {cell.build}".rstrip() if cell.torch else ""
    suites = ", ".join(suite.name for suite in cell.suites) or "no suite"
    system = "" if cell.runs_here else f" It is for {cell.os}."
    return f"Run {suites} on Python {cell.python}{torch} ({cell.name}).{system}"


def _run_cell(
    project: Project,
    cell: Cell,
    before: Sequence[OwnStep],
    after: Sequence[OwnStep],
    session: nox.Session,
    *,
    host_merges: bool,
) -> bool:
    from citasks.session_bodies import cell_session

    return cell_session(project, cell, before, after, session, host_merges=host_merges)


def _checks(project: Project, session: nox.Session) -> bool:
    from citasks.session_bodies import checks_session

    return checks_session(project, session)


def _report(project: Project, session: nox.Session) -> bool:
    from citasks.session_bodies import report_session

    return report_session(project, session)


@contextmanager
def _expected_errors() -> Iterator[None]:
    try:
        with process.interruptible():
            yield
    except UsageError as error:
        console.error(str(error))
        sys.exit(error.exit_code)
    except (CitasksError, OSError) as error:
        console.error(str(error))
        raise nox.command.CommandFailed from None
