"""Gives each run a cell, joins cells into matrix blocks, and names sets of cells briefly."""

import itertools
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from citasks.core.base.results import USUAL_AXES
from citasks.core.base.torch_releases import COMPANIONS
from citasks.core.config.axes import PACKAGES, VARIABLES, Axes
from citasks.core.config.matrix import driver_python
from citasks.core.config.profiles import selects
from citasks.parts.adopt.workflows.model import Run
from citasks.parts.adopt.workflows.suites import Table, find_shared_variables

MOST_PAIRED = 100  # words of a selector that are tried with `and`


@dataclass(frozen=True)
class Cell:
    point: tuple[tuple[str, str], ...]  # its axes, with their tables' names
    environment: str  # all that tells it from another at the same point
    settings: Table = field(compare=False)
    labels: tuple[str, ...] = field(compare=False)

    def with_axis(self, axis: str, value: str) -> "Cell":
        point = {**dict(self.point), axis: value}
        return replace(self, point=tuple((axis, value) for axis, value in sorted(point.items()) if value))


def make_cell(run: Run, siblings: Sequence[Run], *, has_systems: bool) -> Cell:
    """A variable or a package's version that differs among the runs of one job becomes an axis."""
    point = {"python": driver_python(), **run.axes}
    if not has_systems:
        del point["os"]
    if "torch" not in point:
        point.pop("cuda", None)
    env = find_shared_variables(run)
    for name, value in list(env.items()):
        values = {other.commands[0].env.get(name, value) for other in siblings}
        if len(values) > 1 and all(re.fullmatch(r"[\w.]{1,16}", text) for text in values):
            point[f"{VARIABLES}.{name}"] = env.pop(name)
    install = dict(run.install)
    if any(re.search(r"\bpip\b", " ".join(command.words)) for command in run.commands):
        install["pip"] = "pip"  # a runner's Python has it, and a cell's has not
    if "torch" in point:
        install.pop("torch", None)
        install |= {name: name for name in COMPANIONS if name in install}  # the cell's torch decides these
    for name, line in list(install.items()):
        exact = re.fullmatch(r"[\w.-]+==(\d+\.\d+\.\d+)", line)
        if exact and any(other.install.get(name, line) != line for other in siblings):
            point[f"{PACKAGES}.{name}"] = exact[1]
            del install[name]
    # With the placeholder, cells share a block although an index has a page for each torch.
    lines = [line.replace(f"torch-{point.get('torch')}+", "torch-{torch}+") for line in install.values()]
    settings: Table = {**run.lists, "install": lines, **run.settings, "env": env}
    settings["system-packages"] = {
        manager: sorted(set(names)) for manager, names in run.system_packages.items()
    }
    if "resolve" in settings:
        settings.pop("lock", None)
    settings = {key: value for key, value in settings.items() if value or value is False}
    environment = json.dumps([settings, run.labels], sort_keys=True)
    return Cell(tuple(sorted(point.items())), environment, settings, run.labels)


def join_blocks(cells: Collection[Cell]) -> list[Table]:
    """Join cells of one environment along each axis in turn, wherever their other axes agree."""
    blocks = [(cell, {axis: [value] for axis, value in cell.point}) for cell in cells]
    order = list_axes(cells)
    for axis in order:
        joined: dict[str, tuple[Cell, dict[str, list[str]]]] = {}
        for cell, block in blocks:
            others = json.dumps([cell.environment, {**block, axis: axis in block}], sort_keys=True)
            first = joined.setdefault(others, (cell, block))[1]
            if first is not block:
                first[axis] += block[axis]
        blocks = list(joined.values())
    tables = []
    for cell, block in blocks:
        table: Table = {}
        for axis in filter(block.__contains__, order):
            owner, _, name = axis.rpartition(".")
            values = block[axis] if block[axis][1:] else block[axis][0]
            (table.setdefault(owner, {}) if owner else table)[name] = values
        tables.append(table | cell.settings)
    return tables


def list_axes(cells: Collection[Cell]) -> list[str]:
    used = dict.fromkeys(axis for cell in cells for axis, _ in cell.point if axis not in USUAL_AXES)
    return [*USUAL_AXES, *sorted(used, key=lambda axis: (axis == "os", axis.startswith(VARIABLES)))]


class Selectors:
    """Names sets of cells by as few tags as a greedy choice finds."""

    def __init__(self, cells: Collection[Cell]) -> None:
        blank = dict.fromkeys(list_axes(cells), "")
        self.axes: Mapping[Cell, Axes] = {cell: Axes(blank | dict(cell.point)) for cell in cells}
        tags = dict.fromkeys(tag for axes in self.axes.values() for tag in axes.tags)
        words = {word: self._select(word) for word in ("*", *tags, *(f"not {tag}" for tag in tags))}
        pairs = itertools.combinations(list(words)[:MOST_PAIRED], 2)
        self.choices: dict[str, Any] = {
            **words,
            **{axes.name: self._select(axes.name) for axes in self.axes.values()},
            **{f"{first} and {second}": words[first] & words[second] for first, second in pairs},
        }

    def spell(self, cells: Collection[Cell]) -> list[str]:
        wanted = set(cells)
        fitting = {text: chosen for text, chosen in self.choices.items() if chosen and chosen <= wanted}
        texts = []
        while wanted:
            best = max(fitting, key=lambda text: len(fitting[text] & wanted), default="")
            if not best or not fitting[best] & wanted:  # two cells have one name, which loading will refuse
                return [self.axes[cell].name for cell in cells]
            texts.append(best)
            wanted -= fitting[best]
        return texts

    def _select(self, selector: str) -> set[Cell]:
        return {cell for cell, axes in self.axes.items() if selects(selector, axes)}
