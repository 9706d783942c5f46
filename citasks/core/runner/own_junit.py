"""Writes the file that a suite's `--junitxml` names, where pytest's own would lack something."""

import shutil
import time
from dataclasses import replace

from citasks.core.reports.junit import JUnitSuite
from citasks.core.reports.junit.write import writing
from citasks.core.runner.scratch import process_folder
from citasks.core.runner.tracker import ResultTracker


def complete_own_junit(tracker: ResultTracker) -> None:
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
