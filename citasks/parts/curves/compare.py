"""Judges one series against its baseline, and one throughput against another."""

import math
from dataclasses import dataclass

from citasks.core.base.errors import CitasksError
from citasks.parts.curves.keys import Curve
from citasks.parts.curves.series import CurveData

ROUNDING = 1e-12  # 1.05 - 1.0 is a little more than 0.05 in binary, and must still pass


@dataclass(frozen=True)
class Verdict:
    ok: bool
    message: str
    next_step: str = ""
    first_step: float | None = None  # of those compared
    worst_step: float | None = None
    first_outside: float | None = None


@dataclass(frozen=True)
class _Point:
    step: float
    actual: float
    baseline: float


def compare_series(name: str, actual: CurveData, baseline: CurveData, curve: Curve) -> Verdict:
    try:
        points = _match_points(name, actual, baseline, curve)
    except CitasksError as error:
        return Verdict(False, error.cause, error.next_step)
    first = points[0].step
    zero = next((point for point in points if _has_collapsed(point, curve)), None)
    if zero and curve.better == "lower":
        message = (
            f"{name} is exactly 0 at step {zero.step:.15g}, where the baseline has {zero.baseline:.10g}."
        )
        return Verdict(False, message, "A loss of zero is a broken run, not a better one.", first, zero.step)
    worst = max(points, key=lambda point: _deviation(point, curve))
    outside = [point.step for point in points if _is_outside(point, curve)]
    extent = "That is the worst point"
    if outside:
        extent = f"{len(outside)} of {len(points)} points are outside, the first at step {outside[0]:.15g}"
    message = (
        f"{name} is {worst.actual:.10g} at step {worst.step:.15g}, and the baseline {worst.baseline:.10g}: "
        f"{_word_amount(max(_deviation(worst, curve), 0), curve)} {'worse' if curve.better else 'apart'}, "
        f"with a tolerance of {_word_amount(curve.tolerance, curve)}. {extent}."
    )
    return Verdict(not outside, message, "", first, worst.step, min(outside, default=None))


def compare_speed(actual: CurveData, baseline: CurveData, least: float) -> Verdict:
    for data in (actual, baseline):
        if not 0 < (data.speed or 0) < math.inf:
            next_step = "Write samples_per_second into it, or name your key or column with `speed`."
            return Verdict(False, f"{data.name} has no throughput above 0.", next_step)
    assert actual.speed and baseline.speed
    ratio = actual.speed / baseline.speed
    message = (
        f"The speed is {actual.speed:g}, and the baseline's {baseline.speed:g}: "
        f"a ratio of {ratio:.3f}, with a minimum of {least:g}."
    )
    return Verdict(ratio >= least - ROUNDING, message)


def _match_points(name: str, actual: CurveData, baseline: CurveData, curve: Curve) -> list[_Point]:
    """Pair the points by step. The baseline decides which steps count, so a run that stopped early fails."""
    expected, found = baseline.values(name), actual.values(name)
    steps = list(expected)[-(curve.tail or 0) :]
    missing = [step for step in steps if step not in found]
    if missing:
        last = max(found)
        if last < steps[-1]:
            ends = f"{name} ends at step {last:.15g}, and the baseline's at {steps[-1]:.15g}"
            raise CitasksError(f"{actual.name} is truncated: {ends}.", "Look in the log for why it stopped.")
        raise CitasksError(
            f"{actual.name} lacks {name} at {len(missing)} baseline steps, first at {missing[0]:.15g}.",
            "Log at the same steps as the baseline.",
        )
    return [_Point(step, found[step], expected[step]) for step in steps]


def _deviation(point: _Point, curve: Curve) -> float:
    """Measure a point's distance in the tolerance's unit. With `better`, an improvement is negative."""
    rise = point.actual - point.baseline
    worse = {"lower": rise, "higher": -rise, None: abs(rise)}[curve.better]
    if not curve.relative or not worse:
        return worse
    return worse / abs(point.baseline) if point.baseline else math.copysign(math.inf, worse)


def _is_outside(point: _Point, curve: Curve) -> bool:
    scale = 1 if curve.relative else abs(point.baseline)
    return _deviation(point, curve) > curve.tolerance + (ROUNDING * scale if curve.tolerance else 0)


def _has_collapsed(point: _Point, curve: Curve) -> bool:
    return point.actual == 0 and point.baseline > (0 if curve.relative else curve.tolerance)


def _word_amount(deviation: float, curve: Curve) -> str:
    return f"{100 * deviation:.3g}%" if curve.relative else f"{deviation:.3g}"
