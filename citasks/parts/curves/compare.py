"""Judges one series against its baseline, and one throughput against another."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from citasks.core.base.errors import CitasksError
from citasks.parts.curves.keys import Curve
from citasks.parts.curves.numbers import spell_number
from citasks.parts.curves.series import CurveData

ROUNDING = 1e-12  # 1.05 - 1.0 is a little more than 0.05 in binary, and must still pass


@dataclass(frozen=True)
class Verdict:
    ok: bool
    message: str
    next_step: str = ""
    first_step: float | None = None  # of those compared
    worst_step: float | None = None
    first_outside: float | None = None  # before `first_step`, if the run was outside when the tail began
    faults: list[tuple[float, str]] = field(default_factory=list)  # each one's step and label
    final: float | None = None  # the last value, if the series is whole


@dataclass(frozen=True)
class _Point:
    step: float
    actual: float
    baseline: float


@dataclass(frozen=True)
class _Fault:
    """What fails a series whatever the tolerance."""

    step: float
    label: str
    message: str
    next_step: str


def compare_series(name: str, actual: CurveData, baseline: CurveData, curve: Curve) -> Verdict:
    """The baseline decides which steps count. A run that breaks is still compared wherever it has numbers."""
    try:
        expected, found = baseline.finite_values(name), actual.values(name)
    except CitasksError as error:
        return Verdict(False, error.cause, error.next_step)
    steps = list(expected)[-(curve.tail or 0) :]
    points = [
        _Point(step, found[step], value)
        for step, value in expected.items()
        if math.isfinite(found.get(step, math.nan))
    ]
    compared = [point for point in points if point.step >= steps[0]]
    outside = [point.step for point in compared if _is_outside(point, curve)]
    holes = list(_find_holes(name, actual.name, found, steps))
    faults = [*holes, *_find_collapse(name, points, steps[0], curve)]

    # Steps before the tail fail nothing, but they show where a failure began.
    failures = [*outside[:1], *(fault.step for fault in faults)]
    lead_ins = [point.step for step in failures for point in _find_lead_in(points, step, curve)]
    first_outside = min([*outside, *lead_ins], default=None)

    sentences = [fault.message for fault in faults]
    began_early = first_outside is not None and first_outside < steps[0]
    if outside:
        count = f"{len(outside)} of {len(compared)} points{' of the tail' if curve.tail else ''} are outside"
        sentences.append(f"{count}." if began_early else f"{count}, the first at step {outside[0]:.15g}.")
    if began_early:
        sentences.append(f"It left the tolerance at step {first_outside:.15g}, before the tail.")
    if not failures:
        sentences.append("That is the worst point.")
    worst = None
    if outside or not faults:
        worst = max(compared, key=lambda point: _deviation(point, curve))
        # A summary cuts a long message short, and the steps at which the run broke matter most.
        sentences.insert(len(sentences) if faults else 0, _word_distance(name, worst, curve))
    return Verdict(
        ok=not failures,
        message=" ".join(sentences),
        next_step=faults[0].next_step if faults else "",
        first_step=steps[0],
        worst_step=worst.step if worst else None,
        first_outside=first_outside,
        faults=[(fault.step, fault.label) for fault in faults],
        final=None if holes else found[max(found)],
    )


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


def find_skipped(found: dict[float, float], steps: Iterable[float], first_step: float) -> list[float]:
    """List the steps that a run lacks although it went on beyond them."""
    last = max(found)
    return [step for step in steps if first_step <= step < last and step not in found]


def _find_holes(name: str, file: str, found: dict[float, float], steps: Sequence[float]) -> Iterator[_Fault]:
    """Find the first value that is not finite, an early end, and the first of `steps` that was skipped."""
    broken = [step for step, value in found.items() if not math.isfinite(value)]
    if broken:
        spelled = spell_number(found[broken[0]])
        message = f"{name} is {spelled} at step {broken[0]:.15g} in {file}."
        yield _Fault(broken[0], spelled, message, "Look in the log for what led up to that step.")
    last = max(found)
    if last < steps[-1]:
        message = (
            f"{file} is truncated: {name} ends at step {last:.15g}, and the baseline's at {steps[-1]:.15g}."
        )
        yield _Fault(
            last,
            "ends",
            message,
            "Look in the log for why it stopped. If you shortened the run, update the baseline.",
        )
    missing = find_skipped(found, steps, steps[0])
    if missing:
        message = f"{file} lacks {name} at {len(missing)} baseline steps, first at {missing[0]:.15g}."
        yield _Fault(
            missing[0], "missing", message, "Log at the same steps as the baseline, or update the baseline."
        )


def _find_collapse(name: str, points: Sequence[_Point], first_step: float, curve: Curve) -> Iterator[_Fault]:
    """Find where the run fell to 0, if it is still there at a step that is compared."""
    zeros = [point for point in points if point.step >= first_step and _has_collapsed(point, curve)]
    if zeros:
        first = _trace_back(points, zeros[0].step, lambda point: _has_collapsed(point, curve))[0]
        message = (
            f"{name} is exactly 0 at step {first.step:.15g}, where the baseline has {first.baseline:.10g}."
        )
        advice = "A loss of zero is a broken run, not a better one." if curve.better == "lower" else ""
        yield _Fault(first.step, "0", message, advice)


def _find_lead_in(points: Sequence[_Point], step: float, curve: Curve) -> list[_Point]:
    """Return the points that were outside on the way to `step`. A fall to 0 is no return to the baseline."""
    astray = _trace_back(
        points, step, lambda point: _is_outside(point, curve) or _has_collapsed(point, curve)
    )
    return [point for point in astray if _is_outside(point, curve)]


def _trace_back(points: Sequence[_Point], step: float, holds: Callable[[_Point], bool]) -> list[_Point]:
    """Return the unbroken row of points up to `step` of which something holds."""
    earlier = (point for point in reversed(points) if point.step <= step)
    return list(takewhile(holds, earlier))[::-1]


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
    """With `better = "lower"`, 0 would otherwise pass as an improvement."""
    is_far = point.baseline > (0 if curve.relative else curve.tolerance)
    return point.actual == 0 and is_far and (curve.better == "lower" or _is_outside(point, curve))


def _word_distance(name: str, point: _Point, curve: Curve) -> str:
    return (
        f"{name} is {point.actual:.10g} at step {point.step:.15g}, and the baseline {point.baseline:.10g}: "
        f"{_word_amount(max(_deviation(point, curve), 0), curve)} {'worse' if curve.better else 'apart'}, "
        f"with a tolerance of {_word_amount(curve.tolerance, curve)}."
    )


def _word_amount(deviation: float, curve: Curve) -> str:
    rounded = float(f"{deviation:.3g}")  # so that 4000 is not written as 4e+03
    return f"{100 * rounded:g}%" if curve.relative else f"{rounded:g}"
