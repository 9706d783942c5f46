"""What a release stored of its runs opens whole: history, saved locks, bundles, coverage and bisections."""

import json
import re
import shlex
import shutil

import pytest

from tests.core.environment.packages import Index, publish_installed
from tests.release.conftest import TODAY, Project, releases_since, with_keys_of

pytestmark = releases_since("139fef2")

CONFIGURATION = """
    [tool.citasks]
    install = ["layers"]
    suites.unit = { pytest = "tests", coverage = true }

    [tool.coverage]
    run.include = ["model.py"]
    report.fail_under = 75
"""
FILES = {
    ".gitignore": "test-reports\n__pycache__\n.nox\n",
    "model.py": """
        import layers

        def version():
            return layers.__version__

        def never_called():
            return None
    """,
    "tests/__init__.py": "",
    "tests/test_model.py": """
        import model

        def test_version():
            assert model.version() == "1.0"

        def test_other():
            pass
    """,
}


def example_of(release, task):
    manual = (release / "docs/commands.md").read_text()
    return shlex.split(re.search(rf"^\| \[`{task}`.*? \| `(.*?)` \|", manual, re.MULTILINE)[1])


@pytest.fixture(scope="module")
def index(release, tmp_path_factory):
    """Empty wheels stand in for citasks' own dependencies, which a bundle holds and these tests have."""
    index = Index(tmp_path_factory.mktemp("index"))
    tested = (release / "citasks/resources/tested-versions.txt").read_text()
    for name, version in [("pip", "25.0"), *re.findall(r"^([\w-]+)==([\w.]+)", tested, re.MULTILINE)]:
        index.add(name, version)
    for name in ("pytest", "coverage"):
        publish_installed(index, name)
    index.add("layers", "1.0")
    yield index
    index.close()


@pytest.fixture(scope="module")
def stored(release, index, tmp_path_factory):
    """The release runs green and makes a bundle. Then `layers` 1.1 breaks a test, which it bisects."""
    home = tmp_path_factory.mktemp("runs")
    project = Project(home).vendor().use(release)
    project.env |= {"UV_DEFAULT_INDEX": index.url(), "UV_CACHE_DIR": str(home / "uv")}
    project.env["CITASKS_HISTORY"] = str(home / "history")
    project.configure(CONFIGURATION)
    project.write(FILES)
    project.nox(env={"CITASKS_RUN": "green"}).expect(0)
    project.reports.rename(home / "green")
    project.invoke(*example_of(release, "bundle")).expect(0)
    index.add("layers", "1.1", date="2026-06-01")
    project.nox("--", "--refresh", env={"CITASKS_RUN": "red"}).expect(1)
    project.invoke("bisect", "--repeats=2").expect(0)
    project.reports.rename(home / "red")
    return home


@pytest.fixture
def project(project, stored, index):
    """The same sources with today's citasks, on a machine that has only what the release stored."""
    project.env |= {"UV_DEFAULT_INDEX": index.url(), "UV_CACHE_DIR": str(stored / "uv")}
    project.configure(CONFIGURATION)
    project.write(FILES)
    return project


def summary_of(reports):
    return json.loads((reports / "summary.json").read_text())


def test_its_history_tells_since_when_a_test_fails(project, stored, tmp_path):
    project.env["CITASKS_HISTORY"] = str(shutil.copytree(stored / "history", tmp_path / "history"))
    said = project.nox(env={"CITASKS_RUN": "later"}).expect(1).stdout
    assert "failing since run red" in said
    assert "last green run of unit, run green" in said
    assert "layers: 1.0 -> 1.1" in said


def test_its_saved_lock_is_replayed(project, stored):
    project.nox("--", "--replay-report", stored / "green").expect(0)
    assert project.outcomes() == [("test_other", "passed"), ("test_version", "passed")]


def test_its_bundle_serves_without_an_index(project, stored, index, tmp_path):
    index.requests.clear()
    project.nox(env={"CITASKS_BUNDLE": str(stored / "bundle"), "UV_CACHE_DIR": str(tmp_path / "uv")}).expect(
        0
    )
    assert project.outcomes() == [("test_other", "passed"), ("test_version", "passed")]
    assert index.requests == []


def test_its_coverage_is_combined(project, stored):
    shutil.copytree(stored / "green", project.reports, ignore=shutil.ignore_patterns("summary.json"))
    project.invoke("merge-reports", "--expect-all").expect(0)
    then, now = (summary_of(reports)["coverage"] for reports in (stored / "green", project.reports))
    assert (then["percent"], then["gated"]) == (80, True)
    assert with_keys_of(then, now) == then


def test_its_bisection_stays_in_the_report(project, stored):
    shutil.copytree(stored / "red", project.reports, ignore=shutil.ignore_patterns("summary.json"))
    project.invoke("merge-reports").expect(1)
    then, now = (summary_of(reports)["bisections"] for reports in (stored / "red", project.reports))
    assert then[0]["findings"][0]["paste"] == 'pin = ["layers<1.1"]'
    assert with_keys_of(then, now) == then


def test_its_red_report_is_bisected(project, stored, release):
    shutil.copytree(stored / "red", project.reports, ignore=shutil.ignore_patterns("bisection-*"))
    said = project.invoke(*example_of(release, "bisect"), "--repeats=2").expect(0).stdout
    assert "The cause is layers 1.1." in said


def test_its_report_with_a_test_that_was_rerun_merges_as_it_did(project, stored, release):
    shutil.copytree(stored / "red", project.reports)
    project.use(release).nox("--", "-k", "test_other", env={"CITASKS_RUN": "red"})
    merged = []
    for version in (release, TODAY):
        project.use(version).invoke("merge-reports").expect(1)
        merged.append(project.outcomes())
    assert merged == [[("test_other", "passed"), ("test_version", "failure")]] * 2
