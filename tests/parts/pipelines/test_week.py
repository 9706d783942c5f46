"""A week of a project on GitHub, played job by job from the file that `init` writes.

Every day needs Monday's run, and no other.
"""

import json
import os
import re
import xml.etree.ElementTree as ET

import pytest

from citasks.parts.adopt.edits import Edits
from citasks.parts.adopt.init import ignore_outputs
from citasks.parts.adopt.pipelines import write_pipeline
from tests.core.environment.packages import BACKEND, BUILD_SYSTEM, Index, publish_installed
from tests.parts.pipelines.github import GitHub
from tests.workspace import BIN, PYTHON, Workspace, outcome

CELL = f"py{PYTHON}"
SHARDS = [f"{CELL}-1of2", f"{CELL}-2of2"]
CONFIGURATION = """
[tool.citasks]
package = "pkg"
[tool.citasks.suites.unit]
pytest = ["tests"]
when-changed = ["pkg/**", "tests/**", "!docs"]
artifacts = ["logs"]
[tool.citasks.checks.todo]
command = ["sh", "-c", "! grep -r TODO docs"]
[tool.citasks.profiles.pr]
checks = true
[tool.citasks.profiles.nightly]
schedule = "5 2 * * *"
shards = 2
bisect-minutes = 5
"""
TESTS = """
import os, pathlib
import pytest

OUTSIDE = pathlib.Path(os.environ["OUTSIDE"])

@pytest.fixture(autouse=True)
def noted(request):
    with open(OUTSIDE / "ran", "a") as file:
        print(request.node.name, file=file)
    os.makedirs("logs/.hydra", exist_ok=True)
    pathlib.Path("logs/.hydra/config.yaml").write_text("lr: 1")

def test_package():
    import pkg

def test_dependency():
    import loader
    assert loader.__version__ < "2"

def test_service():
    assert not (OUTSIDE / "outage").exists()
"""
ALL_PASS = {"test_dependency": "passed", "test_package": "passed", "test_service": "passed"}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = Index(tmp_path_factory.mktemp("index"))
    publish_installed(index, "pytest")
    index.add("loader", "1.0")
    yield index
    index.close()


@pytest.fixture(scope="module")
def github(tmp_path_factory, index):
    folder = tmp_path_factory.mktemp("github")
    project = Workspace(folder / "project", folder / "tools").vendor()
    project.configure(BUILD_SYSTEM + CONFIGURATION)
    project.write({"backend.py": BACKEND, "METADATA": "Requires-Dist: loader\n", "pkg/__init__.py": ""})
    project.write({"tests/test_it.py": TESTS, "docs/guide.md": "Read me.\n"})
    ignore_outputs(Edits(project.root))
    write_pipeline(Edits(project.root), "github")
    variables = {"PATH": f"{BIN}:{os.environ['PATH']}", "OUTSIDE": str(folder), "PIP_INDEX_URL": index.url()}
    variables |= {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never"}
    return GitHub(project, folder, variables | {"CITASKS_LOCKS": str(folder / "locks")})


@pytest.fixture(scope="module")
def monday(github):
    return github.schedule()


@pytest.fixture(autouse=True)
def morning(github, monday, index):
    (github.folder / "ran").write_text("")
    index.requests.clear()


def ran(github):
    return sorted((github.folder / "ran").read_text().split())


def outcomes(run):
    cases = list(ET.parse(run.artifacts["test-reports"] / "junit.xml").iter("testcase"))
    found = {case.get("name"): outcome(case) for case in cases}
    assert len(found) == len(cases)
    return found


def summary(run):
    return json.loads((run.artifacts["test-reports"] / "summary.json").read_text())


def test_on_monday_the_nightly_is_green(monday):
    monday.expect(["plan", *SHARDS, "report"])
    assert outcomes(monday) == ALL_PASS
    assert len(list(monday.artifacts["test-reports"].rglob(".hydra/config.yaml"))) == len(SHARDS)


def test_on_tuesday_a_change_of_the_docs_runs_the_checks_and_installs_nothing(github, index, monday):
    run = github.pull_request({"docs/guide.md": "Read me first.\n"})
    run.expect(["plan", CELL, "checks", "report"])
    assert outcomes(run) == {"unit": "skipped", "todo": "passed"}
    assert "not affected" in (run.artifacts["test-reports"] / "junit.xml").read_text()
    assert (ran(github), index.requests) == ([], [])
    assert run.group and run.group != monday.group


def test_on_wednesday_a_failing_check_fails_the_required_job(github):
    run = github.pull_request({"docs/guide.md": "TODO\n"})
    run.expect(["plan", CELL], failed=["checks", "report"])
    assert outcomes(run) == {"unit": "skipped", "todo": "failure"}


def test_on_thursday_a_lost_job_fails_the_required_job(github):
    run = github.pull_request({"pkg/__init__.py": "NEW = 1\n"}, lost=[CELL])
    run.expect(["plan", "checks"], failed=[CELL, "report"])
    assert f"The cell {CELL} left no report" in run.jobs["report"].summary


def test_on_friday_only_the_failed_job_runs_again(github):
    (github.folder / "outage").touch()
    run = github.pull_request({"tests/test_it.py": TESTS + "# reviewed\n"})
    (github.folder / "outage").unlink()
    run.expect(["plan", "checks"], failed=[CELL, "report"])
    checks = run.jobs["checks"]

    run.attempt().expect(["plan", CELL, "checks", "report"])
    assert ran(github) == sorted([*ALL_PASS, *ALL_PASS])
    assert run.jobs["checks"] is checks
    assert outcomes(run) == ALL_PASS | {"todo": "passed"}


def test_on_the_weekend_a_new_release_breaks_the_nightly_and_is_named(github, index, request):
    request.addfinalizer(index.add("loader", "2.0").unlink)
    saturday = github.schedule()
    (broken,) = (name for name in SHARDS if not saturday.jobs[name].ok)
    saturday.expect({"plan", *SHARDS} - {broken}, failed=[broken, "report"])
    assert outcomes(saturday) == ALL_PASS | {"test_dependency": "failure"}
    split = json.loads((saturday.artifacts[f"job-{broken}"] / "split.json").read_text())
    assert len(split["cells"][CELL]["unit"]) == len(ALL_PASS)

    (failure,), (source,) = summary(saturday)["failures"], summary(saturday)["sources"]
    assert failure["history"]["new"] and failure["history"]["last_pass"]
    assert [change["packages"] for change in source["changes"]] == [{"loader": ["1.0", "2.0"]}]
    assert re.search(r"loader.*1\.0.*2\.0", saturday.jobs["report"].summary)
    assert "1 new" in saturday.jobs["report"].summary
    assert "new: it did not fail in run 1 " in saturday.jobs[broken].summary

    for job in (broken, "report"):
        assert 'pin = ["loader<2.0"]' in saturday.jobs[job].summary

    github.commit({"pyproject.toml": BUILD_SYSTEM + CONFIGURATION.replace("bisect-minutes = 5", "")})
    (failure,) = summary(github.schedule())["failures"]
    assert failure["history"]["since"]["run"] == saturday.github["run_id"]
