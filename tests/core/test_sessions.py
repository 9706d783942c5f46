import json
import re
import signal

import psutil
import pytest

from tests.workspace import BIN, NOXFILE, PYTHON, finish, wait_until

MATRIX = """
    [tool.citasks]
    suites.unit.pytest = "tests"
    matrix = [
        { python = "3.8", torch = "1.11", default = true },
        { python = "3.8", torch = "1.12" },
        { python = "3.10", torch = "1.11", cuda = ["cpu", "11.3"] },
        { python = "3.11" },
    ]
"""
OLD, NEWER = "tests-3.8(torch='1.11')", "tests-3.8(torch='1.12')"
CPU, CUDA = "tests-3.10(torch='1.11', cuda='cpu')", "tests-3.10(torch='1.11', cuda='11.3')"


@pytest.mark.parametrize(
    ("arguments", "cells"),
    [
        ([], [OLD]),
        (["-s", CUDA], [CUDA]),
        (["-s", "tests-3.8"], [OLD, NEWER]),
        (["-s", "tests"], [OLD, NEWER, CPU, CUDA, "tests-3.11"]),
        (["-s", "py3.10-torch1.11-cpu"], ["py3.10-torch1.11-cpu"]),
        (["-t", "torch1_11"], [OLD, CPU, CUDA]),
        (["-k", "torch and not cuda"], [OLD, NEWER]),
    ],
)
def test_cells_are_selected_by_id_group_name_tag_and_default(workspace, arguments, cells):
    workspace.configure(MATRIX)
    listed = json.loads(workspace.nox("-l", "--json", *arguments).expect(0).stdout)
    assert [each["session"] for each in listed if each["description"].startswith("Run unit")] == cells


def test_a_cells_name_survives_noxsession(workspace):
    workspace.configure(MATRIX)
    listing = workspace.nox("-l", env={"NOXSESSION": "py3.10-torch1.11-cuda11.3"}).expect(0).stdout
    assert "* py3.10-torch1.11-cuda11.3 -> Run unit on Python 3.10, torch 1.11 cu113" in listing


def test_every_session_and_task_has_a_description(workspace):
    workspace.configure(MATRIX)
    sessions = re.findall(r"^[*-] .*", workspace.nox("-l").expect(0).stdout, re.MULTILINE)
    tasks = json.loads(workspace.invoke("--list", "--list-format", "json").expect(0).stdout)["tasks"]
    assert len(sessions) == 7
    assert all(" -> " in line for line in sessions)
    assert [task["name"] for task in tasks if len(task["help"] or "") < 20] == []


def test_a_wrong_configuration_is_a_few_lines_and_exit_code_2(workspace):
    workspace.configure("[tool.citasks]\ndorp = []")
    assert workspace.nox("-l").expect(2).stderr.count("\n") == 2


def test_a_missing_interpreter_fails_and_is_in_the_report(workspace):
    workspace.configure('[tool.citasks]\nsuites.unit.pytest = "tests"\nmatrix = [{ python = "3.42" }]')
    assert "3.42" in workspace.nox(env={"CI": ""}).expect(1).stderr
    assert ("environment", "error") in workspace.outcomes()


def test_forcing_another_python_on_a_cell_is_refused(workspace):
    workspace.configure(MATRIX)
    assert "cannot run on Python 3.9" in workspace.nox("-s", OLD, "--force-python", "3.9").expect(2).stderr


SUITES = """
    [tool.citasks.suites]
    first.command = ["python", "-c", "raise SystemExit(1)"]
    second = { command = ["python", "-c", "pass"], needs = "first" }
    third = { command = ["python", "-c", "pass"], needs = "second" }
    lacking = { command = ["python", "-c", "pass"], data = "gone" }
    last.command = ["python", "-c", "import sys; assert open(sys.argv[1] + '/a.txt').read()", "{data.here}"]
    [tool.citasks.data]
    gone = { url = "gone.zip", into = "gone" }
    here = { url = "a.txt", into = "my data" }
"""


def by_suite(workspace):
    summary = json.loads((workspace.root / f"test-reports/py{PYTHON}/cell.json").read_text())
    return {suite["name"]: next(k for k, n in suite["counts"].items() if n) for suite in summary["suites"]}


def test_a_needed_command_runs_in_every_shard(workspace):
    workspace.configure("""
        [tool.citasks.suites]
        train.command = "touch weights"
        export = { command = "mv weights model", needs = "train" }
        unit = { pytest = "tests", needs = "export" }
    """)
    tests = """
        import os, pytest

        @pytest.mark.parametrize("number", range(2))
        def test_exported(number):
            os.remove("model")
    """
    workspace.write({"tests/test_it.py": tests})
    for shard in ("1/2", "2/2"):
        workspace.nox("--", "--shard", shard).expect(0)
    workspace.invoke("merge-reports", "--expect-all").expect(0)
    assert [outcome for _, outcome in workspace.outcomes()] == ["passed"] * 6


def test_every_suite_runs_after_a_failure_unless_it_needs_that_suite(workspace):
    workspace.configure(SUITES)
    workspace.write({"a.txt": "data"})
    workspace.nox().expect(1)
    assert by_suite(workspace) == {
        "first": "failed",
        "second": "skipped",
        "third": "skipped",
        "lacking": "errors",
        "last": "passed",
    }
    workspace.nox("--", "-xv").expect(1)
    assert ("last", "skipped") in workspace.outcomes("test-reports/narrowed/junit.xml")
    workspace.nox("--", "--suite", "last", "--suite=second").expect(0)
    assert by_suite(workspace) == {"second": "passed", "last": "passed"}
    assert "Did you mean 'last'?" in workspace.nox("--", "--suite", "lats").expect(2).stderr


def test_a_command_runs_in_exactly_one_shard(workspace):
    workspace.configure("[tool.citasks.suites]\na.command = 'true'\nb.command = 'true'")
    for index in (1, 2, 3):
        workspace.nox("--", "--shard", f"{index}/3").expect(0)
    workspace.nox("-s", "report").expect(0)
    assert workspace.outcomes() == [("a", "passed"), ("b", "passed")]


def test_shards_whose_tests_were_all_skipped_fail_together(workspace):
    workspace.configure("[tool.citasks.suites]\nunit.pytest = 'tests'")
    workspace.write(
        {"tests/test_it.py": "import pytest\ndef test_a(): pytest.skip()\ndef test_b(): pytest.skip()"}
    )
    for index in (1, 2):
        workspace.nox("--", "--shard", f"{index}/2").expect(0)
    assert "every test was skipped" in workspace.nox("-s", "report").expect(1).text


def test_a_path_for_pytest_is_not_taken_for_the_group_of_all_cells(workspace):
    workspace.configure("[tool.citasks]\nsuites.a.pytest = []\nmatrix = [{ variant = ['cpu', 'gpu'] }]")
    listed = workspace.nox("-l", "-k", "not gpu", "--", "tests").expect(0).stdout
    assert "- tests-" in listed and "* tests ->" not in listed


def test_cells_side_by_side_end_in_one_report_of_one_run(workspace):
    workspace.configure("[tool.citasks]\nsuites.a.command = 'true'\nmatrix = [{ variant = ['x', 'y'] }]")
    workspace.nox("-j", "2", "-s", "tests").expect(0)
    records = [json.loads(path.read_text()) for path in workspace.root.glob("test-reports/*/cell.json")]
    assert workspace.outcomes() == [("a", "passed")] * 2
    assert records[0]["run"] == records[1]["run"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_cells_side_by_side_stop_with_nox(workspace, number):
    command = "sh -c 'echo $$ > {variant}.pid; exec sleep 100'"
    workspace.configure(
        f'[tool.citasks]\nsuites.a.command = "{command}"\nmatrix = [{{ variant = ["x", "y"] }}]'
    )
    child = workspace.start(BIN / "nox", "-j", "2", "-s", "tests")
    wait_until(lambda: sum(bool(path.read_text()) for path in workspace.root.glob("*.pid")) == 2)
    pids = [int(path.read_text()) for path in workspace.root.glob("*.pid")]
    child.send_signal(number)
    assert finish(child, timeout=30).code != 0
    wait_until(lambda: not any(map(psutil.pid_exists, pids)), timeout=10)


def test_a_failed_cell_shows_what_changed_since_its_last_green_run(workspace):
    workspace.configure("[tool.citasks]\ninstall = 'six==1.15.0'\nsuites.a.command = 'true'")
    workspace.nox().expect(0)
    workspace.configure("[tool.citasks]\ninstall = 'six==1.16.0'\nsuites.a.command = 'false'")
    assert "six: 1.15.0 -> 1.16.0" in workspace.nox().expect(1).stdout


def test_an_advisory_check_is_reported_and_only_another_fails_the_run(workspace):
    checks = "[tool.citasks.checks]\ngood.command = 'true'\nlint = { command = 'false', advisory = true }\n"
    workspace.configure(checks)
    workspace.nox("-s", "checks").expect(0)
    assert workspace.outcomes() == [("good", "passed"), ("lint", "skipped")]
    workspace.configure(checks + "bad.command = 'false'")
    workspace.nox("-s", "checks").expect(1)


OWN = """
import nox
from citasks.sessions import open_cell, register

def prepare(stage):
    stage.run("python", "-c", "open('prepared', 'w')")
def verify(stage):
    assert stage.cell.python == "2.7", "wrong Python"

@nox.session(python=False, default=False)
def report(session):
    with open_cell(Path(__file__).parent, "tests") as stage:
        stage.run("python", "-c", "import os; print('in', os.environ['WHERE'])")

register(Path(__file__).parent, before=[prepare], after=[verify])
"""


def test_a_noxfile_adds_its_own_steps_and_sessions(workspace):
    workspace.configure("[tool.citasks]\nenv.WHERE = 'the cell'\nsuites.a.command = 'test -f prepared'")
    workspace.write({"noxfile.py": NOXFILE.partition("from citasks")[0] + OWN})
    workspace.nox().expect(1)
    assert workspace.outcomes() == [("a", "passed"), ("prepare", "passed"), ("verify", "failure")]
    assert "in the cell" in workspace.nox("-s", "report").expect(0).stdout
    workspace.nox("-s", "citasks-report").expect(1)


def test_a_test_may_sync_a_uv_project_of_its_own(workspace):
    own = '[project]\nname = "app"\nversion = "1"\n'
    test = f"import subprocess\ndef test_it(): subprocess.check_call(['{BIN}/uv', 'sync'], cwd='app')"
    workspace.write({"app/pyproject.toml": own, "test_it.py": test})
    workspace.configure('[tool.citasks.suites.unit]\npytest = "test_it.py"')
    workspace.env["UV_PROJECT_ENVIRONMENT"] = str(workspace.root / "the-callers")
    workspace.nox().expect(0)
    assert (workspace.root / "app/.venv").is_dir()
    assert not (workspace.root / "the-callers").exists()
