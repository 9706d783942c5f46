"""The task compare-curve."""

import time
from pathlib import Path

from invoke import Context, Exit

from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.command import command, load_project, number, whole_number


@command(
    iterable=["series"],
    help={
        "actual": "This run's curve: CSV, JSON or JSON Lines.",
        "baseline": "The curve to compare it with.",
        "tolerance": "How far a point may be from the baseline's. Default: 0.",
        "relative": "The tolerance is a ratio of the baseline: 0.01 is 1%.",
        "better": "lower or higher: a point on that side of the baseline always passes.",
        "tail": "Compare only the baseline's last N points.",
        "series": "A series to compare; may be repeated. Default: all but steps, epochs, times and speeds.",
        "step": "The column that points are matched by, if its name is not a usual one.",
        "min-speed": "The least throughput, as a ratio of the baseline's: 0.95.",
        "speed": "The throughput's key or column, if its name is not a usual one.",
        "max-age": "Fail if the curve was written more than this many seconds ago, also with --update.",
        "history": "The file that keeps each run's final values. Default: the project's history.",
        "name": "The comparison's name in the report. Default: from the curve's path.",
        "update": "Compare nothing, and make this curve the baseline, unless it is empty or not finite.",
    },
)
def compare_curve(
    context: Context,
    actual: str = "",
    baseline: str = "",
    tolerance: str = "0",
    relative: bool = False,
    better: str = "",
    tail: str = "",
    series: list[str] | None = None,
    step: str = "",
    min_speed: str = "",
    speed: str = "",
    max_age: str = "",
    history: str = "",
    name: str = "",
    update: bool = False,
) -> None:
    """Compare a loss curve with its baseline, and report it."""
    from citasks.core.base import console
    from citasks.core.config.schema import Count
    from citasks.parts.curves.check import update_baseline
    from citasks.parts.curves.compare_curve import compare_and_report
    from citasks.parts.curves.keys import Curve

    if not (actual and baseline):
        raise UsageError("compare-curve needs two files.", "Give --actual FILE and --baseline FILE.")
    if Path(baseline).is_dir():
        raise UsageError(f"--baseline got the folder {baseline}.", "Name the file in it.")
    if better not in ("", "lower", "higher"):
        raise UsageError(f"--better got {better!r}.", did_you_mean(better, ["lower", "higher"]))
    curve = Curve(
        actual,
        baseline,
        tolerance=number(tolerance, "--tolerance"),
        relative=relative,
        better="lower" if better == "lower" else "higher" if better else None,
        tail=Count(whole_number(tail, "--tail")) if tail else None,
        series=tuple(series or ()),
        step=step,
        min_speed=number(min_speed, "--min-speed") if min_speed else None,
        speed=speed,
        history=history,
    )
    not_before = time.time() - number(max_age, "--max-age") if max_age else 0.0
    if update:
        update_baseline(curve, Path.cwd(), not_before=not_before)
        console.say(f"{baseline} is now a copy of {actual}.")
    elif not compare_and_report(curve, load_project(context, required=False), name, not_before):
        raise Exit(code=1)
