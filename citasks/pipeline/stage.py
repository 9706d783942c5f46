"""What a noxfile's own steps and sessions are given."""

import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from citasks import console, process
from citasks.config.model import Cell
from citasks.errors import CitasksError
from citasks.pipeline.recording import Recording
from citasks.results import Case, Outcome


@dataclass(frozen=True)
class Stage:
    cell: Cell
    python: Path
    variables: Mapping[str, str]

    def run(self, *arguments: str | Path, timeout: float | None = None) -> str:
        """Run a program in the cell's environment and the project's folder. Returns its standard output."""
        return process.run(
            arguments, timeout=timeout, cwd=self.cell.root, env=self.variables, echo=True
        ).stdout


OwnStep = Callable[[Stage], object]


def run_own_steps(recording: Recording, steps: Sequence[OwnStep], stage: Stage) -> None:
    """Each is a case in the suite `steps`, which fails if the step raises."""
    for step in steps:
        name = getattr(step, "__name__", repr(step))
        with recording.step(name):
            recording.own_steps.append(_as_case(name, step, stage))
            recording.add_cases("steps", recording.own_steps)


def _as_case(name: str, step: OwnStep, stage: Stage) -> Case:
    started = time.monotonic()
    try:
        step(stage)
    except (Exception, SystemExit) as error:
        detail = str(error) if isinstance(error, CitasksError) else traceback.format_exc()
        console.error(detail)
        message = (str(error) or repr(error)).splitlines()[0]
        return Case("steps", name, Outcome.FAILED, time.monotonic() - started, message, detail)
    return Case("steps", name, Outcome.PASSED, time.monotonic() - started)
