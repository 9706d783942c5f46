"""What a noxfile's own sessions and steps can do with a cell."""

import shutil
import textwrap

import pytest

from tests.workspace import NOXFILE, PYTHON

PROJECT = """
    [tool.citasks]
    matrix = [{ variant = "old", install = "six==1.15.0" }, { variant = "new", install = "six==1.16.0" }]
    data.sample = { url = "sample.txt", into = "data" }
    mounts.shared = { source = "sub", target = "mounted" }
    suites.good.command = "test -f {data.sample}/sample.txt"
    suites.unit.pytest = "tests"
"""
HEAD = """
import nox
from citasks.sessions import Stage, cells, open_cell, register
ROOT = Path(__file__).parent
"""
OLD = f"py{PYTHON}-old"


@pytest.fixture
def noxfile(workspace):
    def write(text, last="register(ROOT)"):
        workspace.write(
            {"noxfile.py": NOXFILE.partition("from citasks")[0] + HEAD + textwrap.dedent(text) + last}
        )

    workspace.configure(PROJECT)
    tests = "def test_good(): pass\ndef test_bad(): assert False\n"
    workspace.write({"sample.txt": "content", "sub/marker": "", "tests/test_it.py": tests})
    return write


def test_a_session_is_parametrized_over_the_cells_and_sees_their_versions_and_data(workspace, noxfile):
    noxfile("""
        @nox.session(python=False)
        @nox.parametrize("cell", cells(ROOT), ids=[cell.variant for cell in cells(ROOT)])
        def own(session, cell):
            with open_cell(ROOT, cell, session=session) as stage:
                assert isinstance(stage, Stage) and (stage.mount("shared") / "marker").exists()
                text = (stage.data("sample") / "sample.txt").read_text()
                print("found", stage.cell.variant, stage.environment.packages["six"], text)
    """)
    stdout = workspace.nox("-s", "own").expect(0).stdout
    assert "found old 1.15.0 content" in stdout and "found new 1.16.0 content" in stdout
    assert "resolving" in workspace.nox("-s", "own(old)", "--", "--refresh").expect(0).stdout


def test_run_takes_variables_a_folder_and_a_failure(workspace, noxfile):
    noxfile(f"""
        @nox.session(python=False)
        def own(session):
            with open_cell(ROOT, "{OLD}") as stage:
                script = 'echo "$ADDED ${{GONE-unset}}" *; echo oh >&2; exit 3'
                output = stage.run("sh", "-c", script, env=dict(ADDED="1", GONE=None), cwd="sub", check=False)
                print("got", repr(str(output)), output.returncode, output.ok, repr(output.stderr))
                stage.run("false")
    """)
    ran = workspace.nox("-s", "own", env={"GONE": "here"}).expect(1)
    assert r"got '1 unset marker\n' 3 False 'oh\n'" in ran.stdout
    assert "`false` exited with code 1" in ran.stderr


def test_a_sessions_suite_is_reported_fails_it_and_does_not_pass_for_the_cell(workspace, noxfile):
    noxfile(f"""
        @nox.session(python=False)
        def own(session):
            with open_cell(ROOT, "{OLD}") as stage:
                stage.run_suite("good")
                result = stage.run_suite("unit", *session.posargs, check=False)
                print("got", result.counts, [case.name for case in result.failures], list(stage.results))
                stage.run_suite("unit", *session.posargs)
    """)
    ran = workspace.nox("-s", "own").expect(1)
    assert "got 1 failed, 1 passed ['test_bad'] ['good', 'unit']" in ran.stdout
    assert "The suite unit failed" in ran.stderr
    workspace.nox("-s", "own", "--", "-k", "good").expect(0)
    assert workspace.outcomes() == [("good", "passed"), ("test_bad", "failure"), ("test_good", "passed")]
    shutil.rmtree(workspace.root / "test-reports")
    workspace.nox("-s", "own", "--", "-k", "good").expect(0)
    assert (
        f"The suite unit of {OLD} is partial"
        in workspace.nox("-s", "report", "--", "--expect-all").expect(1).text
    )


def test_a_step_after_the_suites_sees_their_results(workspace, noxfile):
    step = 'def last(stage): print("got", {name: result.ok for name, result in stage.results.items()})\n'
    noxfile(step, last="register(ROOT, after=[last])")
    assert "got {'good': True, 'unit': False}" in workspace.nox("-s", OLD).expect(1).stdout


def test_a_suite_that_a_step_runs_belongs_to_the_cell(workspace, noxfile):
    noxfile(
        'def early(stage): stage.run_suite("unit", "-k", "bad", check=False)\n',
        "register(ROOT, before=[early])",
    )
    workspace.nox("-s", OLD, "--", "-k", "good").expect(1)
    assert ("test_bad", "failure") in workspace.outcomes()


@pytest.mark.parametrize(("call", "words"), [("data('sampel')", "'sample'"), ("run_suite('unti')", "'unit'")])
def test_an_unknown_name_gets_the_closest_one(workspace, noxfile, call, words):
    noxfile(f"""
        @nox.session(python=False)
        def own(session):
            with open_cell(ROOT, "{OLD}") as stage:
                stage.{call}
    """)
    assert f"Did you mean {words}" in workspace.nox("-s", "own").expect(2).stderr
