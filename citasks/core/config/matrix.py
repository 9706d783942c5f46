"""Expands `[[tool.citasks.matrix]]` into cells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from citasks.core.base.errors import did_you_mean
from citasks.core.base.results import USUAL_AXES
from citasks.core.base.version import driver_version, python_series
from citasks.core.config import placeholders, schema
from citasks.core.config.axes import PACKAGES, VARIABLES, Axes, short_name
from citasks.core.config.model import Cell, Project
from citasks.core.config.points import (
    KEYS,
    Point,
    check_wheel_exists,
    list_points,
    normalize_name,
    show_value,
    spell_requirement,
)
from citasks.core.config.schema import Invalid
from citasks.core.config.settings import Settings

MOST_CELLS = 2_000
LONGEST_NAME = 130  # of a cell, which becomes part of the names of files


def expand(project: Project, base: Mapping[str, Any], blocks: object, path: str) -> tuple[Cell, ...]:
    """Make a cell for each point of each block, whose placeholders `make_cell` has yet to fill in.

    `base` is the project's own settings, which a block overrides.
    """
    read = [
        (f"{path}[{index}]", *_read_block(project, base, block, f"{path}[{index}]"))
        for index, block in enumerate(blocks if isinstance(blocks, list) else [blocks])
    ]
    blank = _make_blank_point([points[0] for _, _, points in read])
    origins: dict[str, str] = {}
    cells: list[Cell] = []
    for where, settings, points in read:
        for point in points:
            axes = Axes(blank | {axis: show_value(axis, value) for axis, value in point.items()})
            check_wheel_exists(axes, where)
            _check_name(axes, origins, where)
            origins[axes.name] = where
            cells.append(_unfilled_cell(project, axes, _apply_point(settings, point)))
            _check_variables(cells[-1], point, where)
    _check_placeholders(
        (project.suites, project.part_keys, *(settings for _, settings, _ in read)), blank, path
    )
    return tuple(cells)


def make_cell(project: Project, axes: Axes, settings: Settings) -> Cell:
    cell = _unfilled_cell(project, axes, settings)
    return replace(cell.fill(cell), axes=axes.axes, part_keys=project.part_keys)


def _unfilled_cell(project: Project, axes: Axes, settings: Settings) -> Cell:
    wanted = project.suites if settings.only_suites is None else settings.only_suites
    suites = tuple(suite for suite in project.suites.values() if suite.name in wanted and suite.is_for(axes))
    return Cell(axes.axes, root=project.root, settings=settings, suites=suites, footprint=project.footprint)


def driver_python() -> str:
    return python_series(driver_version())


def check_suite_names(project: Project, settings: Settings, path: str) -> None:
    for name in settings.only_suites or ():
        if name not in project.suites:
            raise Invalid(
                f"{path}.only-suites", f"there is no suite {name!r}.", did_you_mean(name, project.suites)
            )


def _overridden(base: Mapping[str, Any], block: Mapping[str, Any]) -> dict[str, Any]:
    table = {**base, **{key: value for key, value in block.items() if key not in KEYS}}
    if "env" in base and isinstance(block.get("env"), dict):
        table["env"] = {**base["env"], **block["env"]}
    return table


def _read_block(
    project: Project, base: Mapping[str, Any], given: object, path: str
) -> tuple[Settings, list[Point]]:
    block = schema.as_table(given, path)
    table, own_keys = _overridden(base, block), schema.keys(Settings)
    added = schema.read_part_keys("settings", table, [*KEYS, *own_keys], path)
    settings = schema.read(Settings, schema.only(table, own_keys), path, part_keys=added)
    check_suite_names(project, settings, path)
    points = list_points(block, path)
    for name in settings.drop:
        if f"{PACKAGES}.{normalize_name(name)}" in points[0]:
            raise Invalid(
                f"{path}.{PACKAGES}.{name}", "`drop` keeps it out.", "Give this block its own `drop`."
            )
    return settings, points


def _make_blank_point(points: Sequence[Point]) -> Point:
    """Give all cells the same axes: the usual ones, packages and variables as they are written, and `os`."""
    used = [axis for point in points for axis in point]
    ordered = [*USUAL_AXES, *sorted(used, key=lambda axis: (axis == "os", axis.startswith(VARIABLES)))]
    return {**dict.fromkeys(ordered, ""), "python": driver_python()}


def _apply_point(settings: Settings, point: Point) -> Settings:
    packages = [spell_requirement(name, value) for name, value in _pick_axes(point, PACKAGES).items()]
    return replace(settings, packages=tuple(packages), env={**settings.env, **_pick_axes(point, VARIABLES)})


def _pick_axes(point: Point, table: str) -> dict[str, str]:
    return {short_name(axis): value for axis, value in point.items() if axis.startswith(table)}


def _check_name(axes: Axes, origins: Mapping[str, str], path: str) -> None:
    name = axes.name
    if name in origins:
        raise Invalid(
            path,
            f"the cell {name}, as {axes.id} is named, is already in {origins[name]}.",
            'Remove one, or tell them apart in two blocks with a key such as variant = "oldest".',
        )
    if len(name) > LONGEST_NAME:
        problem = f"the name {name} has more than {LONGEST_NAME} characters."
        raise Invalid(path, problem, "Move long values to `env`, in a block with a `variant`.")
    if len(origins) == MOST_CELLS:
        raise Invalid(path, f"the matrix has more than {MOST_CELLS:,} cells.", "List fewer values.")


def _check_variables(cell: Cell, point: Point, path: str) -> None:
    """Refuse what would run a suite under another value than its cell is named for."""
    for name in _pick_axes(point, VARIABLES):
        where = f"{path}.{VARIABLES}.{name}"
        if name in cell.settings.unset:
            raise Invalid(where, "`unset` removes it.", "Give this block its own `unset`.")
        for suite in cell.suites:
            if name in (*suite.env, *suite.unset):
                problem = f"the suite {suite.name} sets or unsets it, in a cell that is named for its value."
                raise Invalid(where, problem, "Remove it there, or keep the suite out of these cells.")


def _check_placeholders(tables: object, blank: Point, path: str) -> None:
    for used in placeholders.used_in(tables):
        if used.startswith((f"{PACKAGES}.", f"{VARIABLES}.")) and used not in blank:
            raise Invalid(
                path, f"no block has the axis of the placeholder {{{used}}}.", did_you_mean(used, blank)
            )
