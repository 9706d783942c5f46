"""Runs a command or a shell as a suite's tests would run, and leaves the reports alone."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from citasks.core.base import cache, console, host, process
from citasks.core.base.errors import UsageError
from citasks.core.base.temporary import temporary_folder
from citasks.core.cell_run import CellRun
from citasks.core.config.model import Cell, Project, keep_runnable
from citasks.core.config.schema import Arguments
from citasks.core.config.suites import ONE, Suite
from citasks.core.environment import uv
from citasks.core.jobs import open_job
from citasks.core.runner.arguments import Share
from citasks.core.runner.worker_resources import list_workers, make_worker_variables
from citasks.core.selection import Selection

# A shell's start-up files often put another Python first on PATH.
WITHOUT_START_UP_FILES = {"bash": "--norc", "zsh": "--no-rcs", "fish": "--no-config"}


def execute(
    project: Project, cell_name: str, suite_name: str, command: Sequence[str], *, editable: bool
) -> int:
    """Run a command, or else a shell, as a suite's tests would run. Returns its exit code."""
    cell = _choose_one_cell(project, cell_name)
    suites = Selection((suite_name,)).suites(cell) if suite_name else cell.suites
    suite = suites[0] if len(suites) == 1 else Suite("exec", pytest=Arguments(()))
    with CellRun(project, cell, Selection(editable=editable), [suite]) as run:
        with redirect_stdout(sys.stderr):  # standard output is the command's alone
            if len(suites) > 1:
                console.say("No suite's variables, data or devices are set. Name one with --suite for those.")
            run.prepare_parts()
            folder = run.enter_context(temporary_folder())
            job = run.enter_context(
                open_job(run, replace(suite, workers=ONE), Share(), folder, for_commands=True)
            )
        variables = {
            **make_worker_variables(list_workers(job)[0], job),
            cache.HELD: str(host.environment_of(job.python)),
        }
        folders = os.pathsep.join(map(str, host.list_program_folders(job.python)))
        if not shutil.which("pip", path=folders):  # or `pip` would be that of some other Python
            for name in ("pip", "pip3"):
                host.write_alias(job.folder, name, [uv.program(), "pip"])
            variables["PATH"] = os.pathsep.join([str(job.folder), variables["PATH"]])
        if not command:
            shell = host.find_shell()
            option = WITHOUT_START_UP_FILES.get(Path(shell).name)
            command = [shell, option] if option else [shell]
            variables["PS1"] = f"({cell.name}) $ "
        return process.run_attached(command, variables, job.additions.locks)


def _choose_one_cell(project: Project, name: str) -> Cell:
    cells = project.select_cell_first(name) if name else keep_runnable(project.default_cells or project.cells)
    if len(cells) > 1:
        names = ", ".join(cell.name for cell in cells[:10])
        raise UsageError("Several cells fit.", f"Name one with --cell: {names}.")
    return cells[0]
