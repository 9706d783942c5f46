"""Reports on disk as the pipeline leaves them, and the merged ones read back."""

import json
import xml.etree.ElementTree as ET
import zipfile
from dataclasses import fields, replace

from citasks.core.base.results import USUAL_AXES, Case, CellResult, Outcome, Request, Shard
from citasks.core.reports import reruns, store
from tests.workspace import outcome


def passed(name, seconds=0.0, **more):
    return Case("tests.test_a", name, Outcome.PASSED, seconds, test_id=f"tests/test_a.py::{name}", **more)


def failed(name, message="assert False", **more):
    return replace(passed(name, **more), outcome=Outcome.FAILED, message=message)


def store_cell(reports, name, suites, *, collected="", durations="", **more):
    """Store a run. `more` has fields of its record, of its request, and its axes, side by side."""
    facts = {"id": name, "run": "7", "started": "2026-03-02T10:00:00+00:00"}
    asked = {field.name: more.pop(field.name) for field in fields(Request) if field.name in more}
    facts["request"] = Request(**{"planned": tuple(suites), **asked})
    facts["axes"] = {axis: more.pop(axis, "") for axis in USUAL_AXES} | more.pop("axes", {})
    finished = more.pop("finished", True)
    if "shard" in more:
        more["shard"] = more["shard"] and Shard(*more["shard"])
    cell = CellResult(name=name, **facts | more)
    folder = reruns.begin_cell(reports, cell)
    reruns.replace_other_splits(reports, cell)
    results = [
        store.write_suite(folder, suite, cases, sum(case.seconds for case in cases))
        for suite, cases in suites.items()
    ]
    results = [replace(result, collected=collected, durations=durations) for result in results]
    cell = replace(cell, suites=tuple(results), finished=finished)
    store.save_cell(folder, cell)
    return cell


def rewrite(file, member, text):
    """Replace a member of a run's file in the history."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (members | {member: text}).items():
            archive.writestr(name, content)


def merged(reports):
    return ET.parse(reports / "junit.xml").getroot()


def outcomes(reports):
    return sorted((case.get("name"), outcome(case)) for case in merged(reports).iter("testcase"))


def errors(reports):
    return [error.get("message") for error in merged(reports).iter("error")]


def summary(reports):
    return json.loads((reports / "summary.json").read_text())
