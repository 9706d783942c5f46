"""A cell of another system is listed and expected, and never runs here."""

import json

import pytest

from citasks.core.base import host
from tests.workspace import PYTHON

HERE = host.name_system()
OURS, THEIRS = (f"py{PYTHON}-{system.replace('-', '_')}" for system in (HERE, "windows"))


@pytest.fixture
def project(workspace):
    workspace.configure(f"""
        [tool.citasks]
        suites.s.command = "python -c pass"
        matrix = {{ os = ["windows", "{HERE}", "macos"] }}
    """)
    return workspace


def list_reported(project):
    return [file.parent.name for file in project.root.glob("test-reports/*/cell.json")]


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        ([], "left out: 1 for windows, 1 for macos"),
        (["-s", "tests"], "left out: 1 for windows, 1 for macos"),
        (["-t", f"py{PYTHON.replace('.', '_')}"], "it is for windows"),
    ],
    ids=["bare", "group", "tag"],
)
def test_other_systems_are_left_out_with_a_line_and_still_expected(project, arguments, line):
    assert line in project.nox(*arguments).expect(0).text
    assert list_reported(project) == [OURS]
    assert project.outcomes()
    assert (
        f"The cell {THEIRS} left no report" in project.invoke("merge-reports", "--expect-all").expect(1).text
    )


@pytest.mark.parametrize(
    "arguments", [["-s", THEIRS, OURS], ["-s", OURS, THEIRS], ["-t", "windows"], ["-j2", "-t", "windows"]]
)
def test_asking_for_another_system_is_an_error(project, arguments):
    ran = project.nox(*arguments)
    assert ran.code and f"is for windows, and this machine has {HERE}" in ran.text
    assert not list_reported(project)


def test_they_are_listed(project):
    assert "It is for windows." in project.nox("-l").expect(0).text


def test_a_pipeline_sends_each_cell_to_its_system(project):
    project.configure("""
        [tool.citasks]
        suites.s.command = "true"
        matrix = { os = ["linux", "linux-arm", "macos", "windows"] }
        profiles.p.runs-on = { macos = "our-mac" }
    """)
    ran = project.invoke("matrix", "--provider", "github", "--profile", "p").expect(0)
    machines = [job["machine"] for job in json.loads(ran.stdout)["include"]]
    assert machines == ["", ["ubuntu-24.04-arm"], ["our-mac"], ["windows-latest"]]
    assert (
        "Give it a machine with `runs-on`" in project.invoke("matrix", "--provider", "jenkins").expect(2).text
    )


def test_one_machine_cannot_serve_two_systems(project):
    project.configure("""
        [tool.citasks]
        suites.s.command = "true"
        matrix.os = ["linux", "macos"]
        profiles.p.runs-on = "ubuntu-24.04"
    """)
    ran = project.invoke("matrix", "--provider", "github", "--profile", "p").expect(2)
    assert "sends cells for linux and for macos to ubuntu-24.04" in ran.text
