"""A week of a project on GitHub, whose workflows act runs as `pipeline` writes them.

Every day needs Monday's run, and no other.
"""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from citasks.parts.adopt.edits import Edits
from citasks.parts.adopt.init import ignore_outputs
from citasks.parts.adopt.pipelines import write_pipeline
from tests.core.environment.packages import BACKEND, BUILD_SYSTEM, Index, publish_installed
from tests.parts.pipelines.runners import GIT, GitHub, Namespace
from tests.workspace import BIN, PYTHON, Workspace, need, need_root

CELL = f"py{PYTHON}"
SHARDS = [f"{CELL}-1of2", f"{CELL}-2of2"]
CONFIGURATION = """
[tool.citasks]
package = "pkg"
[tool.citasks.suites.unit]
pytest = ["tests"]
coverage = true
when-changed = ["pkg/**", "tests/**", "!docs"]
artifacts = ["logs"]
[tool.citasks.suites.hub]
command = ["sh", "-c", 'test "$HUB_TOKEN" = hub-secret']
secrets = ["HUB_TOKEN"]
[tool.citasks.checks.todo]
command = ["sh", "-c", "! grep -r TODO docs && test -z $HUB_TOKEN"]
[tool.citasks.profiles.pr]
suites = ["unit"]
checks = true
drafts = false
[tool.citasks.profiles.labelled]
on = ["label:it's: full"]
suites = ["hub"]
[tool.citasks.profiles.nightly]
schedule = "5 2 * * *"
suites = ["unit"]
shards = 2
[tool.citasks.pipeline]
keep = ["weights"]
codecov = true
slack = "OUR_HOOK"
"""
TESTS = """
import os, pathlib
import pytest

OUTSIDE = pathlib.Path(os.environ["OUTSIDE"])

@pytest.fixture(autouse=True)
def noted(request):
    with open(OUTSIDE / "ran", "a") as file:
        print(request.node.name, file=file)
    if not os.path.exists("weights"):
        os.mkdir("weights")
        (OUTSIDE / "downloaded").touch()
    pathlib.Path("weights/model").touch()
    os.makedirs("logs/.hydra", exist_ok=True)
    pathlib.Path("logs/.hydra/config.yaml").write_text("lr: 1")

def test_package():
    import pkg

def test_dependency():
    import loader
    assert loader.__version__ < "2"

def test_service():
    assert os.environ["GITHUB_RUN_ATTEMPT"] != os.environ.get("OUTAGE")
"""
ALL_PASS = {"test_dependency": "passed", "test_package": "passed", "test_service": "passed"}


NIGHTLY = {"schedule": "5 2 * * *"}


@pytest.fixture(scope="module")
def namespace():
    need("act", "ip")
    need_root("a network namespace")
    with Namespace() as namespace:
        yield namespace


@pytest.fixture(scope="module")
def index(tmp_path_factory, namespace):
    index = namespace.call(Index, tmp_path_factory.mktemp("index"))
    for name in ("pytest", "coverage"):
        publish_installed(index, name)
    index.add("loader", "1.0")
    yield index
    index.close()


@pytest.fixture(scope="module")
def slack(namespace):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with namespace.call(HTTPServer, ("127.0.0.1", 0), Handler) as server:
        server.messages = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def variables(tmp_path_factory, index):
    folder = tmp_path_factory.mktemp("machines")
    return {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "OUTSIDE": str(folder),
        "PIP_INDEX_URL": index.url(),
        "PIP_CONFIG_FILE": os.devnull,
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "CITASKS_LOCKS": str(folder / "locks"),
    }


def make_project(folder, provider, configuration):
    project = Workspace(folder / "project", folder / "tools").vendor()
    project.configure(BUILD_SYSTEM + configuration)
    project.write(
        {"backend.py": BACKEND, "METADATA": "Requires-Dist: loader\n", "pkg/__init__.py": "A = 1\n"}
    )
    project.write({"tests/test_it.py": TESTS, "docs/guide.md": "Read me.\n"})
    ignore_outputs(Edits(project.root))
    write_pipeline(Edits(project.root), provider)
    return project


@pytest.fixture(scope="module")
def github(tmp_path_factory, namespace, variables, slack):
    folder = tmp_path_factory.mktemp("github")
    hook = f"http://127.0.0.1:{slack.server_port}/T0/B0/abcdefgh"
    secrets = {"HUB_TOKEN": "hub-secret", "OUR_HOOK": hook, "CODECOV_TOKEN": "for-codecov"}
    return GitHub(make_project(folder, "github", CONFIGURATION), folder, namespace, variables, secrets)


@pytest.fixture(scope="module")
def monday(github):
    return github.start("schedule", NIGHTLY)


@pytest.fixture
def outside(monday, variables):
    """The folder in which the project's tests leave their traces, emptied of Monday's."""
    folder = Path(variables["OUTSIDE"])
    (folder / "ran").write_text("")
    (folder / "downloaded").unlink(missing_ok=True)
    return folder


def list_kept(github):
    return [entry.name for entry in (github.store / "caches").glob("*-kept-*")]


def test_on_monday_the_nightly_is_green_and_keeps_its_folders(github, monday, slack):
    assert (set(SHARDS) <= set(monday.results), monday.failed) == (True, set())
    assert monday.outcomes == ALL_PASS
    assert len(list((monday.artifacts / "test-reports").rglob(".hydra/config.yaml"))) == len(SHARDS)
    assert "pkg/__init__.py" in (github.store / "codecov-for-codecov").read_text()
    assert len(list_kept(github)) == 1 and not slack.messages


def test_on_tuesday_a_draft_runs_nothing(github, outside):
    (run,) = github.pull_request({"pkg/__init__.py": "A = 2\n"}, draft=True)
    assert not run.results


def test_on_wednesday_a_label_adds_its_profile_and_a_failed_job_runs_again(github, outside):
    changed = {"pyproject.toml": BUILD_SYSTEM + CONFIGURATION + "# which gives the cache another key\n"}
    labels = [{"name": "bug"}, {"name": "It's: full"}]
    first, second = github.pull_request(changed, attempts=2, variables={"OUTAGE": 1}, labels=labels)
    assert (first.failed, second.failed) == ({CELL, "report"}, set())
    assert second.outcomes == ALL_PASS | {"hub": "passed", "todo": "passed"}
    assert second.summary["counts"]["flaky"] == 1  # the first attempt was resumed
    assert not (outside / "downloaded").exists() and len(list_kept(github)) == 1


def test_on_thursday_the_merge_queue_loses_a_job_and_fails(github, outside):
    run = github.start("merge_group", {}, variables={"LOST": f"job-{CELL}@*"})
    assert (set(run.results), run.failed) == ({"plan", CELL, "checks", "report"}, {"report"})
    assert f"The cell {CELL} left no report" in run.log


def test_on_friday_a_workflow_that_is_out_of_date_fails(github, outside):
    (run,) = github.pull_request({"pyproject.toml": BUILD_SYSTEM + CONFIGURATION.replace("5 2", "6 2")})
    assert run.failed == {"plan", "report"} and "citasks.scheduled.yml is out of date" in run.log


def test_on_the_weekend_a_new_release_breaks_the_nightly_and_is_named(github, outside, index, slack, request):
    request.addfinalizer(index.add("loader", "2.0").unlink)
    shutil.rmtree(github.folder / "home/.cache/citasks")  # as a hosted machine is new
    run = github.start("schedule", NIGHTLY)
    assert run.outcomes == ALL_PASS | {"test_dependency": "failure"}
    (broken,) = run.failed.intersection(SHARDS)
    split = json.loads((run.artifacts / f"job-{broken}@attempt-1/split.json").read_text())
    assert len(split["cells"][CELL]["unit"]) == len(ALL_PASS)

    (failure,), (source,) = run.summary["failures"], run.summary["sources"]
    assert failure["history"]["new"] and failure["history"]["last_pass"]
    assert [change["packages"] for change in source["changes"]] == [{"loader": ["1.0", "2.0"]}]
    (message,) = slack.messages
    assert "'2.0' &lt; '2'" in message["text"] and "/actions/runs/" in message["text"]


def test_gitlabs_file_plans_a_child_pipeline_whose_report_gives_the_verdict(tmp_path, namespace, variables):
    need("gitlab-ci-local", "rsync")
    table = CONFIGURATION.partition("[tool.citasks.profiles.labelled]")[0].replace("drafts = false", "")
    project = make_project(tmp_path, "gitlab", table)
    project.write({"docs/guide.md": "TODO\n"})

    def start(source, *arguments):
        project.run(*GIT, "add", "-A").expect(0)
        # gitlab-ci-local does not say that it is GitLab, and does not run in its CI_PROJECT_DIR.
        told = {"GITLAB_CI": "true", "CI_PIPELINE_SOURCE": source, "CITASKS_HISTORY": ".nox/history"}
        command = [
            *("gitlab-ci-local", *arguments, "--force-shell-executor", "--shell-isolation", "--no-color"),
            *("--no-artifacts-to-source", "--ignore-predefined-vars=CI_PIPELINE_SOURCE,GITLAB_CI"),
            *(f"--variable={name}={value}" for name, value in told.items()),
        ]
        own = {**variables, "HOME": str(tmp_path / "home"), "GITHUB_RUN_ATTEMPT": "1"}
        return namespace.call(
            subprocess.run, command, cwd=project.root, env=own, capture_output=True, text=True
        )

    for command in (["init", "-qb", "main"], ["commit", "-q", "--allow-empty", "-m", "first"]):
        project.run(*GIT, *command).expect(0)
    assert start("push", "plan").returncode == 0
    # Its `trigger` replaces whole jobs where GitLab merges them, so the child is started by itself.
    shutil.copy(project.root / ".gitlab-ci-local/artifacts/plan/matrix.yml", project.root)
    project.write({"child.yml": "include: [{local: matrix.yml}, {local: .gitlab-ci.yml}]"})
    child = start("parent_pipeline", "--file=child.yml")
    assert child.returncode and "FAIL  report" in child.stdout, child.stdout + child.stderr
    report = ".gitlab-ci-local/artifacts/report/test-reports/junit.xml"
    assert dict(project.outcomes(report)) == ALL_PASS | {"todo": "failure"}
    assert list(project.root.glob(".gitlab-ci-local/cache/**/run-*"))
