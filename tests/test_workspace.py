"""The harness itself: its guards must be able to fire."""

import pytest

from tests.workspace import BIN, REPOSITORY

pytestmark = pytest.mark.quick


def test_a_traceback_through_citasks_fails_a_test_that_only_expects_exit_code_1(workspace):
    unguarded = "from invoke import task\nfrom citasks.core.config.load import load\n\n"
    unguarded += "@task\ndef broken(context):\n    load(__import__('pathlib').Path())\n"
    workspace.write({"tasks.py": unguarded})
    with pytest.raises(AssertionError, match="citasks printed a traceback"):
        workspace.invoke("broken").expect(1)


@pytest.mark.parametrize(
    "test",
    [
        "def test_it(corpus): pass",
        "@pytest.mark.skipif(True, reason='no service')\ndef test_it(): pass",
        "pytest.importorskip('absent')",
    ],
    ids=["fixture", "mark", "module"],
)
def test_a_skip_fails_in_ci(workspace, test):
    workspace.write({"test_skips.py": f"import pytest\n{test}", "test_passes.py": "def test_it(): pass"})
    workspace.env.pop("CITASKS_CORPUS", None)
    workspace.env |= {"PYTHONPATH": str(REPOSITORY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [BIN / "pytest", "-p", "tests.conftest", "--continue-on-collection-errors"]
    assert "1 passed, 1 skipped" in workspace.run(*command, env={"CI": ""}).expect(0).stdout
    assert "CI must run every test" in workspace.run(*command, env={"CI": "true"}).expect(1).stdout


def test_a_forked_command_has_its_own_variables_folder_and_exit_code(workspace):
    tasks = """
        import os, sys
        from invoke import task

        @task
        def describe(context):
            print(os.getcwd(), os.environ.get("COLOUR"), "citasks.core.run" in sys.modules)
            sys.exit(7)
    """
    workspace.write({"tasks.py": tasks})
    assert (
        workspace.invoke("describe", env={"COLOUR": "red"}).expect(7).stdout == f"{workspace.root} red True\n"
    )
    assert workspace.invoke("describe").expect(7).stdout == f"{workspace.root} None True\n"
