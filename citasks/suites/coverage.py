"""`coverage = true`: tells every process of the suite to measure, and combines what they saved."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from citasks import console, process
from citasks.results import Case, Outcome
from citasks.suites.job import GUEST, SuiteJob

CONFIGURATIONS = {
    ".coveragerc": "",
    "setup.cfg": "[coverage:",
    "tox.ini": "[coverage:",
    "pyproject.toml": "[tool.coverage",
}


def measured(job: SuiteJob) -> SuiteJob:
    shutil.rmtree(job.folder / "coverage", ignore_errors=True)  # an earlier run's would be combined too
    (job.folder / "coverage").mkdir(parents=True, exist_ok=True)
    return replace(job, variables={**job.variables, "CITASKS_COVERAGE": _settings(job)})


def combine(job: SuiteJob) -> list[Case]:
    """Write coverage.xml. A case comes back if that fails, or if the project's `fail_under` is missed."""
    variables = {name: value for name, value in job.variables.items() if name != "CITASKS_COVERAGE"}
    command = [str(job.python), "-m", "citasks_guest.measuring", _settings(job)]
    done = process.run(command, timeout=1800, cwd=job.root, env=variables, check=False)
    if not done.ok:
        if job.is_split and "No data to" in done.output:
            return []
        return [job.problem("coverage", "coverage could not be reported", done.output)]
    result = json.loads(done.stdout.splitlines()[-1])
    summary = f"{result['total']:.1f}% of the code ran"
    console.say(f"Coverage: {summary}; see {job.relative(str(job.folder))}/coverage/")
    if result["total"] < result["least"] and not (job.is_split or job.arguments):
        return [
            job.problem("coverage", f"{summary}, and fail_under is {result['least']:g}", "", Outcome.FAILED)
        ]
    return []


def _settings(job: SuiteJob) -> str:
    # Each process must get the same file: left to itself, coverage looks in that process's cwd.
    config = job.variables.get("COVERAGE_RCFILE") or _configuration(job.root)
    omit = [f"{GUEST.parent}/*", f"{job.root}/noxfile.py", f"{job.root}/tasks.py"]
    settings = {"folder": job.folder / "coverage", "root": job.root, "config": config, "omit": omit}
    return json.dumps(settings, default=str)


def _configuration(root: Path) -> str:
    for name, section in CONFIGURATIONS.items():
        if (root / name).is_file() and section in (root / name).read_text(errors="replace"):
            return str(root / name)
    return ""
