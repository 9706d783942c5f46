"""Expands `[[tool.citasks.matrix]]` into cells, and refuses those that no wheel exists for."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from citasks.core.base import torch_releases
from citasks.core.base.errors import did_you_mean
from citasks.core.base.gpu_vendors import VENDORS
from citasks.core.base.results import AXES
from citasks.core.base.version import driver_version, python_series, release_numbers
from citasks.core.config import schema
from citasks.core.config.model import Axes, Cell, Project
from citasks.core.config.schema import Invalid, Version
from citasks.core.config.settings import Settings
from citasks.core.config.suites import PYTHON_FORM

MOST_CELLS = 2_000

FORMS = {
    "python": PYTHON_FORM,
    "torch": (
        r"\d+\.\d+(\.\d+)?|nightly|latest|installed",
        'Write "1.11", "1.11.0", "nightly", "latest" or "installed"; the build goes in `cuda`.',
    ),
    "cuda": (
        "|".join(["cpu", *(vendor.cuda_form for vendor in VENDORS.values())]),
        f"""Write "cpu", {", or ".join(vendor.cuda_example for vendor in VENDORS.values())}.""",
    ),
    "variant": (r"[A-Za-z]\w*", 'Use letters, digits and _, as in "oldest".'),
}


def expand(project: Project, base: Mapping[str, Any], blocks: object, path: str) -> tuple[Cell, ...]:
    """Make a cell for each point of each block, whose placeholders `make_cell` has yet to fill in.

    `base` is the project's own settings, which a block overrides.
    """
    origins: dict[str, str] = {}
    cells: list[Cell] = []
    for index, block in enumerate(blocks if isinstance(blocks, list) else [blocks]):
        where = f"{path}[{index}]"
        block = schema.as_table(block, where)
        table, own_keys = _overridden(base, block), schema.keys(Settings)
        added = schema.read_part_keys("settings", table, [*AXES, *own_keys], where)
        settings = schema.read(Settings, schema.only(table, own_keys), where, part_keys=added)
        check_suite_names(project, settings, where)
        for axes in _points(block, where):
            if axes.name in origins:
                raise Invalid(
                    where,
                    f"the cell {axes.name} is already in {origins[axes.name]}.",
                    'Remove one, or tell them apart with a key such as variant = "oldest".',
                )
            if len(cells) == MOST_CELLS:
                raise Invalid(where, f"the matrix has more than {MOST_CELLS:,} cells.", "List fewer values.")
            origins[axes.name] = where
            cells.append(_unfilled_cell(project, axes, settings))
    return tuple(cells)


def make_cell(project: Project, axes: Axes, settings: Settings) -> Cell:
    cell = _unfilled_cell(project, axes, settings)
    return replace(cell.fill(cell), part_keys=project.part_keys)


def _unfilled_cell(project: Project, axes: Axes, settings: Settings) -> Cell:
    wanted = project.suites if settings.only_suites is None else settings.only_suites
    suites = tuple(suite for suite in project.suites.values() if suite.name in wanted and suite.is_for(axes))
    point: dict[str, Any] = axes.axes
    return Cell(**point, root=project.root, settings=settings, suites=suites, footprint=project.footprint)


def driver_python() -> str:
    return python_series(driver_version())


def check_suite_names(project: Project, settings: Settings, path: str) -> None:
    for name in settings.only_suites or ():
        if name not in project.suites:
            raise Invalid(
                f"{path}.only-suites", f"there is no suite {name!r}.", did_you_mean(name, project.suites)
            )


def _overridden(base: Mapping[str, Any], block: Mapping[str, Any]) -> dict[str, Any]:
    table = {**base, **{key: value for key, value in block.items() if key not in AXES}}
    if "env" in base and isinstance(block.get("env"), dict):
        table["env"] = {**base["env"], **block["env"]}
    return table


def _points(block: Mapping[str, Any], path: str) -> Iterator[Axes]:
    if "cuda" in block and "torch" not in block:
        raise Invalid(
            f"{path}.cuda", "it picks a build of torch, and this block has no torch.", "Add `torch`."
        )
    values = [_axis(block, axis, f"{path}.{axis}") for axis in AXES]
    for point in itertools.product(*values):
        axes = Axes(*point)
        _check_wheel_exists(axes, path)
        yield axes


def _axis(block: Mapping[str, Any], axis: str, path: str) -> tuple[str, ...]:
    if axis not in block:
        return (driver_python() if axis == "python" else "",)
    values: tuple[str, ...] = schema.convert(tuple[Version, ...], block[axis], path)
    form, next_step = FORMS[axis]
    if not values:
        raise Invalid(path, "an empty list gives no cells.", next_step)
    for value in values:
        if not re.fullmatch(form, value):
            raise Invalid(path, f"{value!r} is not valid here.", next_step)
    return values


def _check_wheel_exists(axes: Axes, path: str) -> None:
    releases = torch_releases.matching(axes.torch)
    listed = (python for release in releases for python in (*release.pythons, *release.free_threaded))
    pythons = sorted(dict.fromkeys(listed), key=release_numbers)
    if releases and python_series(axes.python) not in pythons:
        raise Invalid(
            path,
            f"torch {axes.torch} has no wheel for Python {axes.python}; it has for {', '.join(pythons)}.",
            "Change one of the two, or give each torch a matrix block of its own.",
        )
