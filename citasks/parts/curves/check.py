"""Turns a curve into test cases: one for each series, and one for the speed."""

import time
from collections.abc import Collection, Sequence
from pathlib import Path

from citasks.core.base import console, files, process
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import Case, Outcome
from citasks.core.selection import LAUNCHER
from citasks.parts.curves.compare import Verdict, compare_series, compare_speed, find_skipped
from citasks.parts.curves.keys import Curve
from citasks.parts.curves.plots import Plot, save_plots, thin_series
from citasks.parts.curves.series import SPEEDS, CurveData, Series, read_curve
from citasks.parts.curves.tables import column_name
from citasks.parts.history.remember import leave_for_history
from citasks.parts.history.run_file import TREND
from citasks.parts.history.trends import CurveRun, extended_trend, record_curve_run

SPEED = "speed"


def check_curve(
    curve: Curve,
    cwd: Path,
    *,
    not_before: float,
    suite_folder: Path,
    history: Path | Sequence[CurveRun],
    run: str,
) -> list[Case]:
    """Compare a curve with its baseline, and save its plots.

    A bad file is a failed case. `not_before` is when the command that writes the curve started.
    `history` is the curve's own file, or else its earlier runs.
    """
    try:
        actual = _read_actual(curve, cwd, not_before)
        baseline = _read_baseline(curve, cwd)
        verdicts = {
            name: compare_series(name, actual, baseline, curve) for name in _choose_series(curve, baseline)
        }
    except CitasksError as error:
        case = _make_case(Path(curve.actual).name, Verdict(False, error.cause, error.next_step))
        case.blocked_by = "" if (cwd / curve.actual).is_file() else suite_folder.name
        return [case]
    finals = {name: verdict.final for name, verdict in verdicts.items() if verdict.final is not None}
    if finals and actual.speed:
        finals[SPEED] = actual.speed
    if curve.min_speed is not None:
        verdicts[SPEED] = compare_speed(actual, baseline, curve.min_speed)
    runs, remark = _remember_run(history, run, finals)
    left_out = _describe_left_out(curve, baseline)
    if left_out:
        console.say(left_out)
    names = dict.fromkeys([*verdicts, *finals])
    save_plots(
        suite_folder,
        [_describe_plot(name, verdicts.get(name), actual, baseline, curve, runs) for name in names],
    )
    leave_for_history(suite_folder, TREND, _trim_trend(runs, names))
    advice = f"If the change is intended: {_update_command(curve, cwd)}"
    remark = f"{left_out}\n{remark}".strip()
    return [_make_case(name, verdict, advice, remark) for name, verdict in verdicts.items()]


def update_baseline(curve: Curve, cwd: Path, *, not_before: float) -> None:
    """Make the actual curve the baseline, unless it is one that no run could pass against."""
    actual = _read_actual(curve, cwd, not_before)
    for name in _choose_series(curve, actual):
        actual.finite_values(name)
    with files.replacing(cwd / curve.baseline) as file:
        file.write((cwd / curve.actual).read_bytes())


def _read_actual(curve: Curve, cwd: Path, not_before: float) -> CurveData:
    path = cwd / curve.actual
    if not path.is_file():
        raise CitasksError(f"{curve.actual} was not written.", f"Check that the run saves it as {path}.")
    written = path.stat().st_mtime
    # Files are stamped by a coarser clock than time.time(), on some file systems in whole seconds.
    if written < not_before - (2 if written.is_integer() else 0.02):
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(written))
        raise CitasksError(
            f"{curve.actual} was left by an earlier run: it was last written at {when}.",
            "Look in the log for why this run did not write it. "
            "On a network file system, check the server's clock.",
        )
    return read_curve(cwd, curve.actual, curve)


def _read_baseline(curve: Curve, cwd: Path) -> CurveData:
    path = cwd / curve.baseline
    if not path.is_file():
        next_step = f"To make this run the baseline: {_update_command(curve, cwd)}"
        raise CitasksError(f"The baseline {curve.baseline} does not exist.", next_step)
    if path.samefile(cwd / curve.actual):
        raise CitasksError(f"{curve.actual} is its own baseline, so it cannot fail.", "Name two files.")
    return read_curve(cwd, curve.baseline, curve)


def _choose_series(curve: Curve, baseline: CurveData) -> list[str]:
    names = [column_name(name) for name in curve.series] or baseline.measured
    if not names:
        next_step = f"Name one with `series`: {', '.join(baseline.series)}."
        raise CitasksError(f"{baseline.name} has no series to compare.", next_step)
    return names


def _describe_left_out(curve: Curve, baseline: CurveData) -> str:
    """Name what the baseline has and is not compared, unless the user has chosen the series."""
    compared = set(baseline.measured)
    if curve.min_speed is not None:
        compared.update([column_name(curve.speed)] if curve.speed else SPEEDS)
    names = [name for name in (*baseline.series, *baseline.unread) if name not in compared]
    if curve.series or not names:
        return ""
    return (
        f"Left out of the comparison with {baseline.name}: {', '.join(names)}. "
        "To compare one, log it as a number at each step and list it in `series`."
    )


def _trim_trend(runs: Sequence[CurveRun], names: Collection[str]) -> list[CurveRun]:
    """Keep of each run the series that this one has."""
    kept = [
        {**run, "values": {name: run["values"][name] for name in names if name in run["values"]}}
        for run in runs
    ]
    return [run for run in kept if run["values"]]


def _remember_run(
    history: Path | Sequence[CurveRun], run: str, finals: dict[str, float]
) -> tuple[list[CurveRun], str]:
    """Add this run to the history, and return all runs.

    If that fails, return a remark: the curve still counts.
    """
    if not isinstance(history, Path):
        return extended_trend(history, run, finals), ""
    try:
        return record_curve_run(history, run, finals), ""
    except (CitasksError, OSError) as error:
        return [], f"The history was not updated. {error}"


def _update_command(curve: Curve, cwd: Path) -> str:
    paths = [cwd / curve.actual, cwd / curve.baseline]
    actual, baseline = (
        str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path) for path in paths
    )
    options = ["--actual", actual, "--baseline", baseline, *(f"--series={name}" for name in curve.series)]
    if curve.step:
        options.append(f"--step={curve.step}")
    return process.show([*LAUNCHER, "compare-curve", *options, "--update"])


def _make_case(name: str, verdict: Verdict, advice: str = "", remark: str = "") -> Case:
    if verdict.ok:
        output = f"{verdict.message}\n{remark}".strip()
        return Case("curve", name, Outcome.PASSED, message=verdict.message, output=output)
    detail = f"{verdict.message}\n{verdict.next_step or advice}".strip()
    return Case("curve", name, Outcome.FAILED, message=verdict.message, detail=detail, output=remark)


def _describe_plot(
    name: str,
    verdict: Verdict | None,
    actual: CurveData,
    baseline: CurveData,
    curve: Curve,
    runs: list[CurveRun],
) -> Plot:
    """Describe a series for the page. The speed has only a trend, and a verdict only with `min-speed`."""
    verdict = verdict or Verdict(True, "")
    plot: Plot = {"name": name, **vars(verdict)}
    plot["trend"] = [(run["run"], run["time"], run["values"][name]) for run in runs if name in run["values"]]
    if name == SPEED:
        floor = (curve.min_speed or 0) * (baseline.speed or 0)
        return plot | {"floor": floor if floor > 0 else None}
    found, expected = (data.series.get(name, Series()).values for data in (actual, baseline))
    marked = {verdict.first_step, verdict.worst_step, verdict.first_outside, *dict(verdict.faults)}
    missing = [] if verdict.first_step is None else find_skipped(found, expected, verdict.first_step)
    plot["actual"] = thin_series(found, marked, missing)
    plot["baseline"] = thin_series(expected, marked)
    return plot | {"tolerance": curve.tolerance, "relative": curve.relative, "better": curve.better}
