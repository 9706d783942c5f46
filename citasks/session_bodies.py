"""What each of citasks' sessions does, and what it must ask nox to that end. A listing never imports this."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import nox

from citasks.core.absences import has_work
from citasks.core.base import console, files
from citasks.core.base.errors import UsageError
from citasks.core.cell_run import CellRun
from citasks.core.checks import install_checks, run_checks
from citasks.core.config.model import Cell, Project, note_other_systems
from citasks.core.installing import install_cell
from citasks.core.publishing import merge_ended_runs, publish_final
from citasks.core.reports import store
from citasks.core.run import run_cell
from citasks.core.selection import Selection, python_on_path
from citasks.core.steps import Step
from citasks.stage import OwnStep, Stage


def cell_session(
    project: Project,
    cell: Cell,
    before: Sequence[OwnStep],
    after: Sequence[OwnStep],
    session: nox.Session,
    *,
    host_merges: bool,
) -> bool:
    """Run the cell. nox has no last step, so it also merges the reports, unless another is sure to."""
    _heed_systems(project, cell, session)
    if session._runner.global_config.install_only:
        _install_cell(project, cell, session)
        return True
    passed = is_left = False
    try:
        selection = _read_selection(project, cell, session)
        _heed_test_path(project, cell, selection, session)
        run = CellRun(project, cell, selection, selection.suites(cell))
        stage = Stage(run)
        passed = run_cell(run, _as_steps(before, stage), _as_steps(after, stage))
        follow_ups = run.recording.follow_ups if run.recording else []
        is_left = not follow_ups and (host_merges or _leaves_the_merge(project, cell, session, passed=passed))
    finally:
        if not is_left:
            passed &= merge_ended_runs(project, _yet_to_start(project, session))
    for follow_up in follow_ups:
        follow_up()
    return passed


def _heed_systems(project: Project, cell: Cell, session: nox.Session) -> None:
    """Refuse cells of another system before any runs. Skip one that a tag has chosen beside some of ours."""
    runner, profile = session._runner, project.profile()
    has_ours = any(other.runs_here and other.id in runner.manifest for other in project.cells)
    if runner.global_config.sessions or not has_ours:
        queued = set(_queued(session))
        for other in project.cells:
            if not other.runs_here and (other.id == cell.id or queued & {other.id, other.name}):
                selection = Selection.parse(session.posargs).within(profile, other)
                if has_work(CellRun(project, other, selection, selection.suites(other))):
                    other.require_its_system()
    elif not cell.runs_here:
        session.skip(f"it is for {cell.os}")
    elif not (_names_sessions(session) or _yet_to_start(project, session)):
        note_other_systems(project.cells_of(profile) if profile else project.default_cells)


def _heed_test_path(project: Project, cell: Cell, selection: Selection, session: nox.Session) -> None:
    """Skip a cell that has only commands if the command line names tests. Refuse it if no cell runs them."""
    # Only pytest could tell a later path from an option's value, and such a cell may have no pytest.
    path = next(iter(selection.arguments), "-")
    if path.startswith("-") or any(suite.pytest is not None for suite in selection.suites(cell)):
        return
    runner = session._runner
    is_worker = runner.global_config.parallel_worker  # it is not told what else the command runs
    for other in project.cells:
        is_chosen = is_worker or other.id in runner.manifest or other.name in runner.manifest
        names = Selection.parse(session.posargs).within(selection.profile, other).names
        tested = [suite.name for suite in other.suites if suite.pytest is not None]
        if is_chosen and other.runs_here and set(tested) & set(names or tested):
            session.skip(f"it runs only commands, which cannot be narrowed to {path}")
    raise UsageError(
        f"{path} is for pytest, but the suites that would run in {cell.name} are only commands.",
        "Choose a suite that has `pytest`, or use `python3 -m citasks exec -- pytest PATH`.",
    )


def _install_cell(project: Project, cell: Cell, session: nox.Session) -> None:
    selection = _read_selection(project, cell, session)
    install_cell(CellRun(project, cell, selection, selection.suites(cell) if cell.suites else ()))
    is_last = not (_yet_to_start(project, session) or _names_sessions(session) or selection.profile)
    if project.checks and is_last:
        install_checks(project, Selection())


def _read_selection(project: Project, cell: Cell, session: nox.Session) -> Selection:
    if session.python != cell.python:
        raise UsageError(
            f"{cell.id} cannot run on Python {session.python}.", "Add that Python to the matrix."
        )
    selection = Selection.parse(session.posargs, python_in_place(session)).within(project.profile(), cell)
    return replace(selection, by_default=not _names_sessions(session))


def _as_steps(functions: Sequence[OwnStep], stage: Stage) -> list[Step]:
    return [Step(getattr(act, "__name__", repr(act)), partial(act, stage)) for act in functions]


def checks_session(project: Project, session: nox.Session) -> bool:
    selection = replace(Selection.parse(session.posargs), profile=project.profile())
    if selection.profile and not _names_sessions(session):
        selection = replace(selection, arguments=())  # those of a bare `nox` are for pytest
    if selection.profile and not (selection.profile.checks or selection.arguments):
        console.say(f"The profile {selection.profile.name} has no checks.")
        return True
    if session._runner.global_config.install_only:
        install_checks(project, selection)
        return True
    return run_checks(project, selection).ok


def report_session(project: Project, session: nox.Session) -> bool:
    if session.posargs not in ([], ["--expect-all"]):
        raise UsageError(
            "`report` takes only --expect-all.", "For other sources, use the merge-reports task."
        )
    return publish_final(project, expect_all=bool(session.posargs))


def python_in_place(session: nox.Session) -> Path | None:
    """Return the interpreter to install into under --no-venv. nox has no public way to ask for its flags."""
    flags = session._runner.global_config
    return python_on_path() if flags.no_venv or flags.force_venv_backend == "none" else None


def _queued(session: nox.Session) -> list[str]:
    """Name the sessions that nox will run after this one. It has no public way to ask for them.

    A group may have a cell's id, and is named as "".
    """
    return ["" if runner.func.requires else runner.name for runner in session._runner.manifest._queue]


def _yet_to_start(project: Project, session: nox.Session) -> list[str]:
    queued = set(_queued(session))
    return [
        cell.name
        for cell in project.cells
        if cell.runs_here and queued & {cell.id, cell.name} and session.name not in (cell.id, cell.name)
    ]


def _leaves_the_merge(project: Project, cell: Cell, session: nox.Session, *, passed: bool) -> bool:
    """Say whether another cell of this command is sure to end after this one, and so to merge for it."""
    flags, queue = session._runner.global_config, _queued(session)
    if flags.parallel_worker:
        shard = Selection.parse(session.posargs).shard
        folders = [store.cell_folder(project.reports, other.name, shard) for other in project.cells]
        is_gated = any(
            suite.footprint.is_gated for suite in cell.suites
        )  # another process would not fail for it
        return not is_gated and any(files.is_locked(store.run_lock(folder)) for folder in folders)
    if not queue or (flags.stop_on_first_error and not passed):
        return False
    return any(other.runs_here and queue[0] in (other.id, other.name) for other in project.cells)


def _names_sessions(session: nox.Session) -> bool:
    flags = session._runner.global_config
    return bool(flags.sessions or flags.tags or flags.keywords or flags.pythons)
