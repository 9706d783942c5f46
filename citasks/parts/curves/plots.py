"""Stores in a suite's folder what the page needs to draw its curves."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from citasks.core.base import files
from citasks.core.base.errors import CitasksError
from citasks.parts.curves.keys import PLOTS
from citasks.parts.curves.numbers import spell_number

FORMAT = 2  # in format 1, every value is a number
MOST_POINTS = 600  # about one for each pixel of a plot's width

Plot = dict[str, Any]


def save_plots(suite_folder: Path, plots: Sequence[Plot]) -> None:
    files.write_json(suite_folder / PLOTS, FORMAT, {"plots": plots})


def load_plots(suite_folder: Path) -> list[Plot]:
    try:
        plots = files.read_json(suite_folder / PLOTS, FORMAT).get("plots")
    except CitasksError:
        return []  # most suites have none, and no result depends on a plot
    return [plot for plot in plots if isinstance(plot, dict)] if isinstance(plots, list) else []


def thin_series(
    values: Mapping[float, float], keep: Collection[float | None], missing: Collection[float] = ()
) -> list[tuple[float, float | str]]:
    """Thin out a series. A step without a finite value has a word, such as "NaN", as JSON has no such number.

    Each stretch keeps its lowest and highest point and its first word, so that a spike or a hole stays. So do
    both ends, and the steps in `keep` with the step before each.
    """
    words = {step: spell_number(value) for step, value in values.items() if not math.isfinite(value)}
    words |= dict.fromkeys(missing, "missing")
    steps = sorted({*values, *words})
    kept = {*steps[:1], *steps[-1:]}
    kept.update(step for pair in pairwise(steps) if pair[1] in keep for step in pair)
    length = math.ceil(2 * len(steps) / MOST_POINTS) or 1
    for start in range(0, len(steps), length):
        stretch = steps[start : start + length]
        by_value = sorted((step for step in stretch if step not in words), key=values.__getitem__)
        holes = [step for step in stretch if step in words]
        kept.update(by_value[:1], by_value[-1:], holes[:1])
    return [(step, words.get(step) or values[step]) for step in sorted(kept)]
