"""Serves the tasks that act on some of a part's named tables, such as `[tool.citasks.KEY.NAME]`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

from citasks.core.base import console
from citasks.core.base.errors import CitasksError, UsageError, did_you_mean
from citasks.core.config.model import Cell, Project
from citasks.core.config.suites import Suite


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


def named_tables(
    project: Project,
    selector: str,
    key: str,
    names: Sequence[str] | None,
    tables_of: Callable[[Cell], Mapping[str, T]],
    needed_by: Callable[[Suite], Sequence[str]],
) -> list[T]:
    """List the named tables, or else all, once for each way in which cells fill in their placeholders."""
    cells = project.select(selector) if selector else project.cells
    known = tables_of(cells[0])
    if not known and not names:
        console.say(f"There is nothing under [tool.citasks.{key}].")
    tables = []
    for name in names or known:
        if name not in known:
            raise UsageError(f"There is no [tool.citasks.{key}.{name}].", did_you_mean(name, known))
        users = [cell for cell in cells if any(name in needed_by(suite) for suite in cell.suites)]
        tables += [tables_of(cell)[name] for cell in users or cells]
    return list(dict.fromkeys(tables))


def try_each(tables: Iterable[T], act: Callable[[T], None]) -> None:
    """Go on past a failure, so that one run names all that fail."""
    failed = []
    for table in tables:
        try:
            act(table)
        except CitasksError as error:
            console.error(f"{table.name}: {error}")
            failed.append(table.name)
    if failed:
        raise CitasksError(f"Failed: {', '.join(dict.fromkeys(failed))}.")
