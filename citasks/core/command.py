"""What all tasks share: the project, the parsing of option values, and errors as exit codes."""

import functools
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invoke import Context, Exit, Task

from citasks.core.base.errors import CitasksError, UsageError

if TYPE_CHECKING:
    from citasks.core.config.model import Cell, Project

Body = Callable[..., None]
Repeated = list[str] | None  # with any other default, invoke takes the option only once

DRY_RUN = {"dry-run": "Show what would be done, and change nothing."}
NAME = {"name": "Only the table of this name. Repeat it for several. Default: all."}
CELL = {"cell": "The cell whose settings and placeholders apply, where those differ between cells."}


def command(*, needs_linux: bool = False, **options: Any) -> Callable[[Body], "Task[Body]"]:
    """Make a task of a body that raises `CitasksError`, and have signals stop it cleanly."""

    def decorate(body: Body) -> "Task[Body]":
        @functools.wraps(body)
        def guarded(*arguments: Any, **keywords: Any) -> None:
            from citasks.core.base import console, host, masking, process

            masking.add_variables(os.environ)
            try:
                if needs_linux:
                    host.require_linux(body.__name__.replace("_", "-"))
                with process.interruptible():
                    body(*arguments, **keywords)
            except (CitasksError, OSError) as error:
                console.error(str(error))
                raise Exit(code=getattr(error, "exit_code", 1)) from None
            except ModuleNotFoundError as error:
                console.error(
                    f"This task needs {error.name}, which {sys.executable} lacks.\n"
                    f"Run `python3 -m citasks {process.show(sys.argv[1:])}`, which installs what it needs."
                )
                raise Exit(code=1) from None
            except KeyboardInterrupt as interrupt:
                console.error("interrupted")
                raise Exit(code=128 + getattr(interrupt, "signal_number", 2)) from None

        # Short flags would shift whenever an option is added, and so break users' scripts.
        return Task(guarded, auto_shortflags=False, **options)

    return decorate


def project_root(context: Context) -> Path:
    return Path(context.config["citasks"]["root"])


def load_project(context: Context, *, required: bool = True) -> "Project":
    from citasks.core.config.load import load

    return load(project_root(context), required=required)


def select_cells(project: "Project", selectors: list[str]) -> list["Cell"]:
    """Return the cells that the selectors stand for. Without any, that is all of them."""
    return [cell for selector in selectors for cell in project.select(selector)] or list(project.cells)


def pytest_arguments() -> list[str]:
    """Return what follows `--`.

    invoke's own `remainder` is one string, which loses the quotes of `-k "a or b"`.
    """
    return sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []


def number(text: str, flag: str) -> float:
    """Parse an option's number. invoke's own conversion would answer a typo with a traceback."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise UsageError(f"{flag} got {text!r}.", "Give a number, 0 or more.")
    return value


def whole_number(text: str, flag: str, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        raise UsageError(f"{flag} got {text!r}.", f"Give a whole number, {least} or more.")
    return int(text)
