"""Stores in a suite's folder what the page needs to draw its curves."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from citasks.core.base import files
from citasks.core.base.errors import CitasksError
from citasks.parts.curves.keys import PLOTS

FORMAT = 1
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


def thinned(values: Mapping[float, float], keep: Collection[float | None]) -> list[tuple[float, float]]:
    """Thin out a series.

    Each stretch keeps its lowest and highest point, so that a spike stays. So do both ends, and the steps
    in `keep`.
    """
    points = sorted(point for point in values.items() if math.isfinite(point[1]))
    stretch = math.ceil(2 * len(points) / MOST_POINTS) or 1
    kept = {*points[:1], *points[-1:], *(point for point in points if point[0] in keep)}
    for start in range(0, len(points), stretch):
        by_value = sorted(points[start : start + stretch], key=lambda point: point[1])
        kept |= {by_value[0], by_value[-1]}
    return sorted(kept)
