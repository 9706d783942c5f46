"""Reads a curve's file as series of values by step, and its throughput."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from citasks.core.base.errors import CitasksError, did_you_mean
from citasks.parts.curves import numbers
from citasks.parts.curves.keys import Curve
from citasks.parts.curves.tables import MOST_COLUMNS, STEPS, Row, Table, column_name, read_table

SPEEDS = ("samples_per_second", "train_samples_per_second", "throughput", "speed")

# A loss is neither, though it be named `deepspeed_loss` or `duration_loss`.
_SPEED = re.compile(r"(?!.*loss).*(?:throughput|(?<![a-z])speed|(?:_per_|/)s(?:ec|econd)?$)")
_CLOCK = re.compile(
    r"(?!.*loss)(?:.*[_/.])?(?:time|timestamp|runtime|walltime|elapsed|date|duration|seconds)(?:$|_)"
)


@dataclass
class Series:
    values: dict[float, float] = field(default_factory=dict)  # by step
    fault: str = ""  # matters only if this series is compared


@dataclass(frozen=True)
class CurveData:
    name: str  # the file's, as the user gave it
    series: dict[str, Series]
    speed: float | None
    unread: list[str]  # the columns and keys that give no series

    @property
    def measured(self) -> list[str]:
        """What is compared when no series is named: not what counts steps or tells the time."""
        return [
            name
            for name in self.series
            if name not in STEPS and not _SPEED.match(name) and not _CLOCK.match(name)
        ]

    def values(self, name: str) -> dict[float, float]:
        """Return a series in the order of its steps, or raise unless it could be read."""
        if name not in self.series:
            raise CitasksError(f"{self.name} has no series {name}.", did_you_mean(name, self.series))
        fault = self.series[name].fault
        if fault:
            raise CitasksError(f"{self.name} {fault}.")
        return dict(sorted(self.series[name].values.items()))

    def finite_values(self, name: str) -> dict[float, float]:
        """Return a series that is fit to be a baseline, or raise."""
        values = self.values(name)
        for step, value in values.items():
            if not math.isfinite(value):
                raise CitasksError(
                    f"{name} is {numbers.spell_number(value)} at step {step:.15g} in {self.name}."
                )
        return values


def read_curve(cwd: Path, name: str, curve: Curve) -> CurveData:
    step = column_name(curve.step)
    try:
        table = read_table(cwd / name, step)
        mark = numbers.decimal_mark(cell for _, cells in table.rows for cell in cells.values())
        mark = mark or table.likely_mark
        columns = _read_series(table, step, mark)
        series = {column: found for column, found in columns.items() if found.values}
        if not series:
            raise CitasksError("is empty: it has no points", "Look in the log for why none was written.")
    except CitasksError as error:
        raise CitasksError(f"{name} {error.cause}.", error.next_step) from None
    unread = [*(column for column in columns if column not in series), *table.unread]
    return CurveData(name, series, _read_speed(table, column_name(curve.speed), mark or "."), unread)


def _read_series(table: Table, step_name: str, mark: str) -> dict[str, Series]:
    names = dict.fromkeys(name for _, cells in table.rows for name in cells)
    if len(names) > MOST_COLUMNS:
        raise CitasksError(f"has more than {MOST_COLUMNS:,} columns", "Log fewer series.")
    if step_name and names and step_name not in names:
        raise CitasksError(f"has no column {step_name}", did_you_mean(step_name, names))
    step_name = step_name or next((name for name in STEPS if name in names), "")
    series = {name: Series() for name in names if name != step_name}
    for step, (place, cells) in _by_step(table.rows, step_name, mark):
        for name, cell in cells.items():
            if name != step_name and cell not in (None, ""):
                fault = _record(series[name], step, cell, mark)
                if fault and not series[name].fault:
                    series[name].fault = f"has {cell!r:.40} as {name} at {place}: {fault}"
    return series


def _by_step(rows: list[Row], step_name: str, mark: str) -> Iterator[tuple[float, Row]]:
    """Yield each row with its step, or else its position. A row of units may come first, and totals last."""
    stepless = ""
    for position, (place, cells) in enumerate(rows, 1):
        step = numbers.read_number(cells.get(step_name), mark or ".") if step_name else position
        if step is None or not math.isfinite(step):
            is_units = position == 1 and not any(map(numbers.is_number, cells.values()))
            if step_name in cells and not is_units and any(cell not in (None, "") for cell in cells.values()):
                stepless = stepless or place
        elif stepless:
            raise CitasksError(f"has no number as {step_name} at {stepless}", "Keep one run in a file.")
        else:
            yield step, (place, cells)


def _record(series: Series, step: float, cell: object, mark: str) -> str:
    """Add a point, or say what is wrong with it."""
    try:
        value = numbers.read_number(_unwrap(cell), mark)
    except numbers.Ambiguous:
        series.values[step] = math.nan
        return "its comma may mark decimals or thousands, so write it with a point"
    if value is None:
        return "that is no number"
    earlier = series.values.setdefault(step, value)
    if earlier != value and earlier is not value:
        return (
            f"step {step:.15g} already has {earlier:g}, as if one run was appended to another, "
            "so list the file in the suite's `clean`"
        )
    return ""


def _unwrap(cell: object) -> object:
    """Take the value out of a list of one, which is how a tensor of the shape (1,) is logged."""
    if isinstance(cell, list) and len(cell) == 1:
        return cell[0]
    if isinstance(cell, str) and "," not in cell.partition("]")[0]:
        return cell.replace("[", "").replace("]", "")
    return cell


def _read_speed(table: Table, chosen: str, mark: str) -> float | None:
    """Find the throughput: a figure beside the points or on a line of its own, or the median of a column."""
    found: dict[str, list[float]] = {}
    is_speed = functools.cache(chosen.__eq__ if chosen else _SPEED.match)
    for cells in [table.facts, *(cells for _, cells in table.rows)]:
        for name, cell in cells.items():
            if is_speed(name) and (value := numbers.read_number(cell, mark)) is not None:
                found.setdefault(name, []).append(value)
    values = next((found[name] for name in (*SPEEDS, *found) if name in found), [])
    return median(values) if values and all(map(math.isfinite, values)) else None
