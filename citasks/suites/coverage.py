"""`coverage = true`: tells every process of the suite to measure, and combines what they saved."""

import json
import os
import shutil
from dataclasses import replace

from citasks import console, files, process
from citasks.reports.coverage import measurements
from citasks.suites.job import GUEST, SuiteJob
from citasks.suites.tracker import ResultTracker


def measured(job: SuiteJob) -> SuiteJob:
    """Clear away the last run's data."""
    folder = job.folder / measurements.FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    for path in list(folder.iterdir()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return replace(job, variables={**job.variables, "CITASKS_COVERAGE": _settings(job)})


def combine(tracker: ResultTracker) -> bool:
    """Write the suite's coverage.xml, and its measurement for the merge. Say whether there is one."""
    job = tracker.job
    folder = job.folder / measurements.FOLDER
    if (folder / ".coverage").exists():  # an earlier attempt's, which coverage would write over
        (folder / ".coverage").rename(folder / ".coverage.earlier")
    variables = {name: value for name, value in job.variables.items() if name != "CITASKS_COVERAGE"}
    command = [str(job.python), "-m", "citasks_guest.measuring", _settings(job)]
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
    elif tracker.executed and not job.is_split:
        detail = "No data to report. Check that the suite runs Python, and coverage's `source` and `omit`."
        tracker.add(job.problem("coverage", "coverage could not be reported", detail), show=True)
    return True


def _settings(job: SuiteJob) -> str:
    root = job.root.resolve()
    settings = {
        "folder": job.folder / measurements.FOLDER,
        "root": root,
        "config": job.variables.get("COVERAGE_RCFILE"),
        "omit": [f"{GUEST.parent}/*", f"{root}/noxfile.py", f"{root}/tasks.py"],
    }
    return json.dumps(settings, default=str)
