"""A maintainer's loop: `exec`, --editable, --cov, and a path after `--`."""

import json
import re
import sys
import xml.etree.ElementTree as ET

import pytest

from tests.terminal import Terminal
from tests.workspace import BIN, PYTHON, REPOSITORY, Workspace, need

PROJECT = """
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
[project]
name = "pkg"
version = "1"
description = "d"
[tool.citasks]
package = "pkg"
"""
WHERE = "import pkg; print(pkg.VALUE, 'site-packages' in pkg.__file__)"


@pytest.fixture
def project(workspace):
    workspace.write(
        {
            "pkg/__init__.py": "VALUE = 1\n",
            "tests/test_a.py": "import pkg\ndef test_a(): assert pkg.VALUE == 1",
        }
    )
    workspace.configure(f'{PROJECT}suites.unit.pytest = ["tests"]')
    return workspace


def test_exec_runs_in_the_current_environment_with_what_the_suite_has(project):
    suites = """
        suites.plain.command = "true"
        suites.rich = { command = "true", requirements = "six", env = { AT = "{data.d}" } }
        data.d = { url = "weights.bin", into = "fetched" }
    """
    project.configure(PROJECT + suites)
    project.write({"weights.bin": "1234"})
    for value in "12":
        project.write({"pkg/__init__.py": f"VALUE = {value}\n"})
        assert project.invoke("exec", "--", "python", "-c", WHERE).expect(0).stdout == f"{value} True\n"
    script = "python -c 'import six' && cat $AT/weights.bin; exit 7"
    assert project.invoke("exec", "--suite", "rich", "--", "sh", "-c", script).expect(7).stdout == "1234"
    assert "pkg " in project.invoke("exec", "--", "pip", "list").expect(0).stdout
    assert "Cannot start absent" in project.invoke("exec", "--", "absent").expect(1).stderr
    assert not (project.root / "test-reports").exists()
    project.configure(f'{PROJECT}matrix = [{{ variant = ["a", "b"] }}]\n{suites}')
    assert f"--cell: py{PYTHON}-a, py{PYTHON}-b" in project.invoke("exec", "--", "true").expect(2).stderr


def test_exec_opens_a_shell_that_survives_ctrl_c(project):
    project.write({"../home/.bashrc": "PATH=/nowhere:/usr/bin"})
    variables = {"SHELL": "/bin/bash", "HOME": str(project.root.parent / "home")}
    with Terminal(project, BIN / "invoke", "exec", env=variables) as terminal:
        prompt = f"(py{PYTHON}) $ "
        terminal.answer(prompt, "sh -c 'echo wait\"\"ing; exec sleep 100'\n")
        terminal.answer("waiting", "\x03")
        terminal.answer(prompt, f'python -c "{WHERE}"\n')
        terminal.wait_for("1 True")
        terminal.answer(prompt, "exit 3\n")
        assert terminal.exit_code() == 3


def test_editable_tests_the_checkout_at_a_stable_path_and_never_makes_a_whole_cell(project):
    python = re.search(r"with --editable: (\S+)", project.invoke("plan").expect(0).stdout)[1]
    assert "This run was editable" in project.nox("--", "--editable").expect(0).stdout
    assert "it ran with --editable" in project.nox("-s", "report", "--", "--expect-all").expect(1).text
    assert "it ran with --editable" in (project.root / "test-reports/index.html").read_text()
    project.write({"pkg/__init__.py": "from pkg.new import VALUE\n", "pkg/new.py": "VALUE = 2"})
    assert project.run(python, "-I", "-c", WHERE).expect(0).stdout == "2 False\n"
    ran = project.nox("--", "--editable").expect(1)
    assert (
        "reusing" in ran.stdout and "built " not in ran.stdout and "-- --editable --suite unit" in ran.stdout
    )
    project.configure(
        PROJECT.replace('"d"', '"d"\ndependencies = ["six"]') + 'suites.unit.pytest = ["tests"]'
    )
    ran = project.invoke("exec", "--editable", "--", "python", "-c", "import six, sys; print(sys.executable)")
    assert ran.expect(0).stdout == f"{python}\n"
    project.write({"pkg/new.py": "VALUE = 1"})
    project.nox().expect(0)
    project.nox("-s", "report", "--", "--expect-all").expect(0)


def test_an_editable_run_still_closes_what_a_test_module_left_open(project):
    project.write({"tests/test_a.py": "log = open('log', 'w')\ndef test_a(): log.write('kept')"})
    project.nox("--", "--editable").expect(0)
    assert (project.root / "log").read_text() == "kept"


def test_an_editable_pass_does_not_make_up_for_the_wheels_failure(project):
    project.write({"tests/test_a.py": "import pkg\ndef test_a(): assert 'site-packages' not in pkg.__file__"})
    project.nox().expect(1)
    project.nox("--", "--editable").expect(0)
    project.nox("-s", "report").expect(1)
    assert project.outcomes() == [("test_a", "failure")]


@pytest.mark.parametrize(
    ("package", "option", "keys"),
    [
        ("pkg", "--cov=pkg", ""),
        ("pkg", "--cov=.", "suites.unit.isolate = true"),
        ("src/pkg", "--cov=pkg", ""),
        ("src/pkg", "--cov=src", ""),
    ],
)
def test_pytest_cov_counts_the_wheels_code_under_the_checkouts_paths(workspace, package, option, keys):
    code = "def a():\n    return 1\ndef b():\n    return 2\n"
    workspace.write({f"{package}/__init__.py": code, f"{package}/idle.py": "X = 1\n"})
    workspace.write({"tests/test_a.py": "import pkg\ndef test_a(): pkg.a()"})
    workspace.configure(
        f'{PROJECT}install = "pytest-cov"\nsuites.unit.pytest = "tests {option} --cov-report=json"\n{keys}'
    )
    workspace.nox().expect(0)
    found = json.loads((workspace.root / "coverage.json").read_text())["files"]
    percent = {
        name: each["summary"]["percent_covered"]
        for name, each in found.items()
        if "pkg" in name or "citasks" in name
    }
    assert percent == {f"{package}/__init__.py": 75, f"{package}/idle.py": 0}


def test_a_path_runs_once_in_the_suites_that_hold_it(workspace):
    marked = "import pytest\n@pytest.mark.special\ndef test_special(): pass\ndef test_plain(): pass"
    workspace.write({"tests/unit/test_u.py": marked, "tests/gpu/test_g.py": "def test_gpu(): pass"})
    workspace.write({"sub/test_s.py": "def test_sub(): pass", "loose/test_l.py": "def test_loose(): pass"})
    workspace.write(
        {"pytest.ini": "[pytest]\ntestpaths = tests/gpu\nmarkers = special", "tests/unit/test_none.py": ""}
    )
    workspace.configure(
        """
        [tool.citasks.suites]
        prepare.command = "true"
        train.command = "false"
        unit.pytest = "tests --ignore tests/gpu -m 'not special'"
        special = { pytest = "tests/unit", select.marker = "special", isolate = true }
        gpu = { pytest = [], needs = "prepare" }
        sub = { pytest = [], cwd = "sub" }
        """
    )

    def run(*arguments, code=0):
        workspace.run("rm", "-rf", "test-reports")
        workspace.nox("--", *arguments).expect(code)
        suites = ET.parse(workspace.root / "test-reports/junit.xml").iter("testsuite")
        return sorted(
            (each.get("name").split()[-1], case.get("name"))
            for each in suites
            for case in each.iter("testcase")
        )

    assert run("tests/unit/test_u.py::test_special") == [("special", "test_special")]
    assert run("-v", "tests/gpu", "sub/test_s.py") == [
        ("gpu", "test_gpu"),
        ("prepare", "prepare"),
        ("sub", "test_sub"),
    ]
    assert [name for _, name in run("tests", "--ignore", "loose")] == [
        "test_gpu",
        "prepare",
        "test_special",
        "test_plain",
    ]
    assert run("--cache-clear", "tests/gpu") == [("gpu", "test_gpu"), ("prepare", "prepare")]
    assert run("loose/test_l.py") == [("unit", "test_loose")]
    assert run("tests/unit/test_none.py", code=1) == [("setup", "no tests")]


def test_the_tests_in_a_folder_that_no_suite_holds_are_not_dropped(workspace):
    workspace.write({f"tests/{name}/test_{name}.py": f"def test_{name}(): pass" for name in "abc"})
    workspace.configure('[tool.citasks.suites]\na.pytest = "tests/a"\nb.pytest = "--cache-clear tests/b"')
    workspace.nox("--", "tests").expect(0)
    assert workspace.outcomes() == [(f"test_{name}", "passed") for name in "abc"]


def test_coverage_is_judged_where_the_path_has_tests_and_by_patterns_for_site_packages(project):
    project.write({"pkg/idle.py": "X = 1\n", ".coveragerc": "[run]\nomit = */site-packages/pkg/idle.py"})
    suites = """
        install = "pytest-cov"
        suites.first = { pytest = "tests", select.marker = "slow" }
        suites.unit = { pytest = "tests", isolate = true }
        suites.last = { pytest = "tests", select.marker = "slow" }
    """
    project.configure(PROJECT + suites)
    ran = project.nox("--", "tests/test_a.py", "--cov=pkg", "--cov-fail-under=100").expect(0)
    assert len(re.findall(r"pkg/__init__\.py +1 +0 +100%", ran.stdout)) == 1


def test_a_run_inside_exec_leaves_its_environment_alone(project):
    show = 'python -I -c \'import pkg; print("edited:", hasattr(pkg, "EDITED"))\''
    script = f"echo EDITED = 1 >> pkg/__init__.py && {BIN}/nox && {show}"
    ran = project.invoke("exec", "--", "sh", "-c", script, timeout=120).expect(0)
    assert "edited: False" in ran.stdout


def test_init_leaves_an_extension_buildable_and_editable_builds_it_again_when_it_is_gone(tmp_path):
    need("cc")
    project = Workspace(tmp_path / "project", tmp_path / "tools")
    setup = "from setuptools import *\nsetup(ext_modules=[Extension('pkg._c', ['pkg/c.c'])])"
    project.write({"setup.py": setup, "pkg/__init__.py": "", "pkg/c.c": "void PyInit__c(void) {}"})
    project.configure('[project]\nname = "pkg"\nversion = "1"\n')
    project.run(sys.executable, REPOSITORY / "citasks", "init").expect(0)
    for _ in range(2):
        project.invoke("exec", "--editable", "--", "true").expect(0)
        (extension,) = project.root.glob("pkg/*.so")
        extension.unlink()
