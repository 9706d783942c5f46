"""Decides which of a cell's suites this run leaves out, and whether each of them is excused."""

import os
from collections.abc import Iterable, Mapping, Sequence

from citasks.core.base import masking
from citasks.core.cell_run import Absence, CellRun
from citasks.core.config.suites import Suite
from citasks.core.part import parts


def find_absences(run: CellRun) -> dict[str, Absence]:
    """Name the suites that will not run. Call this before the run replaces the cell's last report."""
    of_parts: dict[str, Absence] = {}
    for part in parts().values():
        of_parts = {**part.excuse(run), **of_parts}
    absent: dict[str, Absence] = {}
    for suite in run.suites:
        absence = of_parts.get(suite.name) or _lacks_secret(suite) or _lacks_suite(suite, absent)
        if absence:
            absent[suite.name] = absence
    return absent


def has_work(run: CellRun) -> bool:
    """Say whether the run needs the cell's environment, which it does unless it leaves out all its suites."""
    return not run.suites or len(find_absences(run)) < len(run.suites)


def are_all_excused(suites: Sequence[Suite], absent: Mapping[str, Absence]) -> bool:
    return all(suite.name in absent and absent[suite.name].is_excused for suite in suites)


def unset_among(variables: Iterable[str]) -> list[str]:
    values = {name: os.environ.get(name, "").strip() for name in variables}
    return [name for name, value in values.items() if not value or masking.is_unexpanded(value)]


def _lacks_secret(suite: Suite) -> Absence | None:
    lacking = ", ".join(unset_among(suite.secrets))
    if not lacking:
        return None
    next_step = "Export it, or map the secret into this CI step's environment."
    return Absence(f"not run: it needs the secret {lacking}, which is unset or empty", next_step)


def _lacks_suite(suite: Suite, absent: Iterable[str]) -> Absence | None:
    needed = next((name for name in suite.needs if name in absent), "")
    return Absence(f"not run: it needs the suite {needed}, which did not run") if needed else None
