"""`coverage = true`: tells every process of the suite to measure, and combines what they saved."""

import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace

from citasks.core.base import console, files, process
from citasks.core.base.results import Case, SuiteResult
from citasks.core.base.version import HOME
from citasks.core.runner.additions import SuiteListener
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.tracker import ResultTracker
from citasks.parts.coverage import measurements
from citasks.parts.coverage.keys import COVERAGE

VARIABLE = "CITASKS_STARTUP_COVERAGE"
RIVALS = "also-measured-by.txt"  # beside the measurement
RIVAL_ADVICE = (
    "That pauses the measurement of `coverage = true`, whose figure would be too low.\n"
    "Take `--cov` or `coverage run` out of the suite, or add `--no-cov` to pytest's arguments. "
    "To keep your own measurement instead, remove `coverage = true`."
)


def measured(job: SuiteJob) -> SuiteJob:
    """Clear away the last run's data, and have every Python of the suite measure."""
    folder = job.folder / measurements.FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    for path in list(folder.iterdir()):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    job.additions.listeners.append(Measuring())
    modules = f"{job.variables.get('CITASKS_STARTUP', '')} parts.coverage.guest".strip()
    return replace(
        job, variables={**job.variables, "CITASKS_STARTUP": modules, VARIABLE: _encode_settings(job)}
    )


class Measuring(SuiteListener):
    def __init__(self) -> None:
        self._has_measurement = False

    def check(self, tracker: ResultTracker) -> Iterable[Case]:
        self._has_measurement = _combine(tracker)
        return ()

    def end(self, tracker: ResultTracker, result: SuiteResult) -> SuiteResult:
        return result.with_extra(COVERAGE) if self._has_measurement else result


def _combine(tracker: ResultTracker) -> bool:
    """Write the suite's coverage.xml, and its measurement for the merge. Say whether there is one."""
    job = tracker.job
    folder = job.folder / measurements.FOLDER
    if (folder / RIVALS).exists():
        rivals = " and ".join(sorted(set((folder / RIVALS).read_text(encoding="utf-8").split())))
        message = f"coverage was measured a second time, by {rivals}"
        tracker.add(job.problem("coverage", message, RIVAL_ADVICE), show=True)
        return False
    if (folder / ".coverage").exists():  # an earlier attempt's, which coverage would write over
        (folder / ".coverage").rename(folder / f".coverage.earlier-{os.urandom(4).hex()}")
    variables = {
        name: value for name, value in job.variables.items() if not name.startswith("CITASKS_STARTUP")
    }
    command = [str(job.python), "-m", "citasks_guest.parts.coverage.guest", _encode_settings(job)]
    done = process.run(command, timeout=1800, cwd=job.root, env=variables, check=False)
    if not done.ok:
        if tracker.executed or not tracker.journal.is_red:
            tracker.add(job.problem("coverage", "coverage could not be reported", done.output), show=True)
        return False
    result = json.loads(done.stdout.splitlines()[-1])
    name = f"measured-{os.urandom(4).hex()}.json"
    files.write_text(folder / name, json.dumps({"format": measurements.FORMAT, **result}))
    if result["files"]:
        console.say(f"Coverage: {result['total']:.1f}% of the code ran; see {job.relative(str(folder))}/")
    elif tracker.journal.is_red or tracker.is_narrowed:  # a process that crashes saves nothing
        console.say("Coverage: no code was measured.")
    elif tracker.executed and not job.is_split:
        detail = "No data to report. Check that the suite runs Python, and coverage's `source` and `omit`."
        tracker.add(job.problem("coverage", "coverage could not be reported", detail), show=True)
    return True


def _encode_settings(job: SuiteJob) -> str:
    root = job.root.resolve()
    settings = {
        "folder": job.folder / measurements.FOLDER,
        "rivals": job.folder / measurements.FOLDER / RIVALS,
        "root": root,
        "config": job.variables.get("COVERAGE_RCFILE"),
        "omit": [f"{HOME}/*", f"{root}/noxfile.py", f"{root}/tasks.py"],
    }
    return json.dumps(settings, default=str)
