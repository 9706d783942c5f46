"""Runs a noxfile's own steps, each as a case of the suite `steps`."""

import time
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

from citasks.core.base import console
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import Case, Outcome
from citasks.core.cell_run import CellRun
from citasks.core.recording import Recording
from citasks.core.reports.store import STEPS


class Step(NamedTuple):
    name: str
    act: Callable[[], object]  # it fails by raising


def run_steps(run: CellRun, recording: Recording, steps: Sequence[Step]) -> None:
    for step in steps:
        with recording.step(step.name):
            recording.own_steps.append(_run_step(run, step))
            recording.add_cases(STEPS, recording.own_steps)


def _run_step(run: CellRun, step: Step) -> Case:
    started = time.monotonic()
    try:
        step.act()
        run.environment().watch.check()
    except (Exception, SystemExit) as error:
        in_the_step = error.__traceback__ and error.__traceback__.tb_next
        stack = "".join(traceback.format_exception(type(error), error, in_the_step))
        detail = str(error) if isinstance(error, CitasksError) else stack
        console.error(detail)
        message = (str(error) or repr(error)).splitlines()[0]
        return Case(STEPS, step.name, Outcome.FAILED, time.monotonic() - started, message, detail)
    return Case(STEPS, step.name, Outcome.PASSED, time.monotonic() - started)
