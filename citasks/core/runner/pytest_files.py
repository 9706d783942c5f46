"""Writes pytest's own records of a suite, where no one session has seen all its tests."""

import json
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from citasks.core.reports.junit import JUnitSuite
from citasks.core.reports.junit.write import writing
from citasks.core.runner.scratch import process_folder
from citasks.core.runner.tracker import ResultTracker


def complete_own_junit(tracker: ResultTracker) -> None:
    """Write the file that the suite's `--junitxml` names."""
    job, collection, journal = tracker.job, tracker.collection, tracker.journal
    if not (collection and collection.junit_file) or (tracker.is_one_session and not collection.kept):
        return
    seconds = time.monotonic() - job.started
    suite = JUnitSuite(collection.junit_suite, seconds=seconds, properties=list(journal.suite_properties))
    prefix = collection.junit_prefix and f"{collection.junit_prefix}."
    draft, target = process_folder(job.folder) / "junit.xml", job.cwd / collection.junit_file
    with writing(draft, "pytest tests", is_like_pytest=True) as writer:
        writer.add(suite, (replace(case, classname=prefix + case.classname) for case in journal.cases()))
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(draft, target)  # through a link or into a device, as pytest writes


def complete_last_failed(tracker: ResultTracker) -> None:
    """Write the list that `--lf` reads. Like pytest, do without one that cannot be read or written."""
    collection = tracker.collection
    if not (collection and collection.pytest_cache) or tracker.is_one_session:
        return
    file = Path(collection.pytest_cache, "v/cache/lastfailed")
    failed = {}
    with suppress(OSError, ValueError):
        failed = json.loads(file.read_bytes())
    for test in collection.targets:
        outcome = tracker.journal.outcome(test)
        if outcome and outcome.is_bad:
            failed[test] = True
        elif outcome:
            failed.pop(test, None)
    with suppress(OSError):
        file.write_text(json.dumps(failed))
