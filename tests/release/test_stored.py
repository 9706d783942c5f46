"""What a release stored opens whole: reports, durations, histories, the last green run and the cache."""

import json
import shutil
import sys
import xml.etree.ElementTree as ET

import pytest

from tests.release.conftest import TODAY, Project, with_keys_of
from tests.workspace import PYTHON, finish, wait_until

CONFIGURATION = """
    [tool.citasks]
    install = "six==VERSION"
    only-suites = ["unit", "cached", "named"]
    data.legacy = { url = "weights.txt", into = "legacy" }
    checks.lint = { command = "false", advisory = true }

    [tool.citasks.suites]
    unit = { pytest = "tests/test_unit.py", retries = 1 }
    killed.pytest = "tests/test_killed.py"
    cached.command = "cp losses/cached.csv a.csv"
    cached.curve = { actual = "a.csv", baseline = "baseline.csv", tolerance = 0.5 }
    named.command = "cp losses/named.csv b.csv"
    named.curve = { actual = "b.csv", baseline = "baseline.csv", tolerance = 0.5, history = "history.json" }
"""
FILES = {
    "weights.txt": "1",
    "baseline.csv": "step,loss\n1,1.0",
    "tests/test_unit.py": """
        import os, pathlib, time, pytest

        RUN = pathlib.Path("run").read_text()

        def test_passes(): assert os.path.exists("legacy/weights.txt")
        def test_skips(): pytest.skip("no GPU")
        def test_slow(): time.sleep(RUN == "1")

        def test_fails():
            print("what the test printed")
            assert RUN != "2", "why the test failed"

        def test_flaky():
            tried = os.path.exists("tried")
            open("tried", "w").close()
            assert tried or RUN != "2"
    """,
    "tests/test_killed.py": """
        import time

        def test_before(): pass
        def test_during(): open("hanging", "w").close(); time.sleep(60)
        def test_after(): pass
    """,
}
CURVES = ("cached", "named", "alone")
COMPARE = "compare-curve --actual losses/alone.csv --baseline baseline.csv --tolerance 0.5"
JOBS = ["nox -- --shard 1/2", "nox -- --shard 2/2", COMPARE]


def loss(run, curve):
    """A value that names its run and its curve. Only that of run 1 is within the tolerance."""
    return f"{run}.0{CURVES.index(curve)}98765"


def begin(project, run, six):
    project.configure(CONFIGURATION.replace("VERSION", six))
    project.write({f"losses/{curve}.csv": f"step,loss\n1,{loss(run, curve)}" for curve in CURVES})
    project.write({"run": str(run)})
    project.env["CITASKS_RUN"] = str(run)


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    """The release runs green, then red with a newer six, then is killed. Its reports move to `gathered`."""
    project = Project(tmp_path_factory.mktemp("stored")).vendor().use(release)
    project.write(FILES)
    begin(project, 1, "1.15.0")
    project.citasks("nox").expect(0)
    project.citasks(*COMPARE.split()).expect(0)
    shutil.copy(project.reports / "durations.json", project.root / ".citasks-durations.json")
    shutil.rmtree(project.reports)

    begin(project, 2, "1.16.0")
    (project.root / "tried").unlink()
    for job in JOBS:
        project.citasks(*job.split()).expect(1)
    project.citasks("nox", "-s", "checks").expect(0)
    quick = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    child = project.start(sys.executable, "-m", "citasks", "run-suite", "killed", env=quick)
    wait_until((project.root / "hanging").exists)
    child.kill()
    finish(child)
    project.reports.rename(project.root / "gathered")
    return project


def without_killed_time(table):
    """The test that was killed gets its time when its journal is read, which differs from merge to merge."""
    unsteady = "seconds" if table.get("name") == "killed" else "tests/test_killed.py::test_during"
    return {key: value for key, value in table.items() if key != unsteady}


def merge(project, version, gathered):
    """The summary, the JUnit file and the durations that this version makes of those reports."""
    shutil.rmtree(project.reports, ignore_errors=True)
    shutil.copytree(gathered, project.reports)
    project.use(version).citasks("merge-reports").expect(1)
    junit = ET.parse(project.reports / "junit.xml")
    for killed in junit.iterfind("testsuite[@name='suite-killed: killed']"):
        for element in killed.iter():
            element.attrib.pop("time", None)
    suites = [
        {
            "attributes": suite.attrib,
            "properties": {each.get("name"): each.get("value") for each in suite.iter("property")},
            "cases": [ET.tostring(case, "unicode") for case in suite.iter("testcase")],
        }
        for suite in junit.iter("testsuite")
    ]
    files = {
        name: json.loads((project.reports / f"{name}.json").read_text(), object_hook=without_killed_time)
        for name in ("summary", "durations")
    }
    return {"junit": suites, **files}


def test_its_reports_merge_as_they_did(release, stored, project):
    then, now = (merge(project, version, stored.root / "gathered") for version in (release, TODAY))
    summary = then["summary"]
    assert {"test_fails", "loss", "test_during", "test_after"} <= {
        each["name"] for each in summary["failures"]
    }
    assert summary["flaky"] and summary["advisory"] and summary["counts"]["skipped"]
    # The first two releases gave a test that was not run a cause of its own. It counts for what stopped it.
    old, new = ({c["message"]: c["count"] for c in each["summary"].pop("causes")} for each in (then, now))
    old["citasks was killed during the test"] += old.pop("not run: citasks was killed", 0)
    assert new == old
    assert with_keys_of(then, now) == then


def test_the_page_shows_its_failures_logs_and_curves(stored, project):
    merge(project, TODAY, stored.root / "gathered")
    rerun = f"nox -s py{PYTHON} -- --suite unit tests/test_unit.py::test_fails"
    shown = ["why the test failed", "what the test printed", rerun]
    shown += [loss(run, curve) for run in (1, 2) for curve in CURVES]
    page = (project.reports / "index.html").read_text()
    assert [text for text in shown if text not in page] == []
    linked = [log for log in project.reports.rglob("*.log") if str(log.relative_to(project.reports)) in page]
    assert any("why the test failed" in log.read_text() for log in linked)


def test_its_merged_junit_file_alone_merges_as_it_did(release, stored, project):
    merge(project, release, stored.root / "gathered")
    project.write({"gathered/job/junit.xml": (project.reports / "junit.xml").read_bytes()})
    cases = len(project.cases())
    then, now = (merge(project, version, project.root / "gathered") for version in (release, TODAY))
    assert then["summary"]["counts"]["total"] == cases
    assert with_keys_of(then, now) == then


@pytest.fixture(scope="module")
def continued(stored):
    """What today's code prints for a third run, in the project and with the cache that the release left."""
    begin(stored.use(TODAY), 3, "1.16.0")
    return [stored.citasks(*job.split()).expect(1).stdout for job in JOBS]


def test_its_durations_split_the_shards(stored, continued):
    reports = (f"test-reports/py{PYTHON}-shard-{index}-of-2/unit/junit.xml" for index in (1, 2))
    assert sorted(map(stored.outcomes, reports), key=len) == [
        [("test_slow", "passed")],
        [
            ("test_fails", "passed"),
            ("test_flaky", "passed"),
            ("test_passes", "passed"),
            ("test_skips", "skipped"),
        ],
    ]


@pytest.mark.parametrize("curve", CURVES)
def test_the_trend_of_its_curves_goes_on(stored, continued, curve):
    page = (stored.reports / "index.html").read_text()
    assert [run for run in (1, 2, 3) if loss(run, curve) in page] == [1, 2, 3]


def test_its_last_green_run_tells_what_changed(continued):
    assert "six: 1.15.0 -> 1.16.0" in continued[0]


def test_its_environments_can_be_pruned(release, project):
    project.configure("[tool.citasks]\nsuites.a.command = 'true'")
    project.use(release).nox("--install-only").expect(0)
    assert list(project.cache.rglob("pyvenv.cfg"))
    project.use(TODAY).citasks("prune-cache", "--max-size", "0").expect(0)
    assert list(project.cache.rglob("pyvenv.cfg")) == []
