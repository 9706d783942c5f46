"""The last release's nox commands, noxfiles and pipeline files keep working."""

import json
import re
import shlex
import shutil
import sys

import pytest

from tests.release.conftest import TODAY, blocks
from tests.workspace import BIN, NOXFILE, PYTHON

MATRIX = """
    [tool.citasks]
    suites.special.pytest = "tests"
    matrix = [
        { python = "3.8", torch = ["1.11", "1.12"] },
        { python = "3.10", torch = "1.11", cuda = "cpu", default = false },
    ]
"""
SUITES = """
    [tool.citasks]
    suites.standard.pytest = "tests/test_standard.py"
    suites.special.pytest = "tests/test_special.py"
    checks = { pylint.command = "true", other.command = "false" }
"""
TESTS = {
    "tests/test_standard.py": "def test_fails(): assert False\ndef test_later(): pass",
    "tests/test_special.py": "def test_ddp(): pass\ndef test_other(): pass",
}
TWO_CELLS = "[tool.citasks]\nsuites.a.command = 'true'\nmatrix = [{ variant = ['x', 'y'] }]"
STEPS = """
import json
from citasks.sessions import open_cell, register

def describe(stage):
    cell = {name: str(getattr(stage.cell, name)) for name in NAMES}
    prefix = stage.run(stage.python, "-c", "import sys; print(sys.prefix)")
    place = stage.run("python", "-c", "import os, sys; print(sys.prefix); print(os.getcwd())")
    assert place == f"{prefix}{stage.cell.root}\\n"
    with open("described", "a") as file:
        print(json.dumps([cell, stage.variables["WHERE"]]), file=file)

def fails(stage):
    stage.run("false")

def hangs(stage):
    stage.run("sleep", "60", timeout=0.1)

with open_cell(root=Path(__file__).parent, cell="tests") as stage:
    describe(stage)
register(root=Path(__file__).parent, before=[describe], after=[fails, hangs])
"""


def test_each_way_to_select_cells_selects_the_same(last_release, project):
    project.configure(MATRIX)
    rows = re.findall(
        r"^\| (`nox.*?) \| .*(?:cell|Group)", (last_release / "docs/commands.md").read_text(), re.M
    )
    forms = re.findall(r"`(.*?)`", "".join(rows))
    assert len(forms) >= 6
    for form in forms:
        answers = project.answers(last_release, "-m", "citasks", *shlex.split(form), "-l", "--json")
        then, now = ([each["session"] for each in json.loads(text)] for text in answers)
        assert now == then != [], form


@pytest.mark.parametrize(
    ("arguments", "code", "outcomes"),
    [
        ("-- --suite special -k ddp --refresh", 0, {"test_ddp": "passed"}),
        ("-- --suite special tests/test_standard.py::test_later", 0, {"test_later": "passed"}),
        (
            "-- --suite standard --suite special -x",
            1,
            {"test_fails": "failure", "test_later": "skipped", "special": "skipped"},
        ),
        ("-s checks", 1, {"pylint": "passed", "other": "failure"}),
        ("-s checks -- pylint", 0, {"pylint": "passed"}),
    ],
    ids=["keyword", "path", "exit first", "all checks", "one check"],
)
def test_what_follows_the_dashes_narrows_a_session(project, arguments, code, outcomes):
    project.configure(SUITES)
    project.write(TESTS)
    project.nox(*arguments.split()).expect(code)
    assert project.outcomes() == sorted(outcomes.items())


def test_the_report_expects_all_cells_only_when_it_is_told_to(project):
    project.configure(TWO_CELLS)
    project.nox("-s", f"py{PYTHON}-x").expect(0)
    project.nox("-s", "report").expect(0)
    assert f"py{PYTHON}-y" in project.nox("-s", "report", "--", "--expect-all").expect(1).text


def test_a_group_runs_side_by_side(project):
    project.configure(TWO_CELLS)
    project.nox("-s", "tests", "-j", "2").expect(0)
    assert project.outcomes() == [("a", "passed")] * 2


def test_install_only_without_a_venv_installs_into_the_python_on_path(project):
    project.configure("[tool.citasks]\ninstall = 'six'\nsuites.a.command = 'false'")
    project.run(BIN / "uv", "venv", "-p", sys.executable, "image").expect(0)
    path = f"{project.root / 'image/bin'}:{project.env['PATH']}"
    project.nox("--install-only", "--no-venv", env={"PATH": path}).expect(0)
    project.run(project.root / "image/bin/python", "-c", "import six").expect(0)


def test_the_commands_of_the_pipeline_files_make_a_green_run(last_release, project):
    project.configure("[tool.citasks]\nsuites.a.command = 'true'")
    files = list(last_release.glob("citasks/resources/pipelines/*"))
    found = [re.findall(r"python3 -m citasks [^)'<>|\n]+", file.read_text()) for file in files]
    assert len(files) >= 6 and all(found)
    job = {"MATRIX_CELL": f"py{PYTHON}", "MATRIX_SHARD": "1/1", "MATRIX_BASE": "", "CITASKS_RUN": "1"}
    job |= {"cell": job["MATRIX_CELL"], "shard": job["MATRIX_SHARD"]}
    for command in sorted(set().union(*found), key=lambda command: ("merge-reports" in command, command)):
        project.run("sh", "-c", command, env=job).expect(0)
    assert project.outcomes() == [("a", "passed")]


def test_the_manuals_noxfile_and_tasks_run(last_release, project):
    noxfile, *_, tasks = blocks(last_release / "docs/extending.md", "python")
    project.configure("[tool.citasks]\nsuites.a.command = 'test -f stubs'")
    project.write(
        {
            "noxfile.py": noxfile.replace("py3.8-torch1.11", f"py{PYTHON}"),
            "tasks.py": tasks,
            "tools/stubs.py": "open('stubs', 'w')",
            "sphinx.py": "import os, sys; os.makedirs(sys.argv[2])",
        }
    )
    project.nox("-s", "tests", "docs").expect(0)
    assert project.outcomes() == [("a", "passed"), ("generate_stubs", "passed")]
    assert (project.root / "build/docs").is_dir()
    assert f"py{PYTHON}" in project.invoke("release", "plan").expect(0).stdout


def test_a_stage_has_what_it_had(last_release, project):
    row = re.search(r"\| `cell` \| (.*)", (last_release / "docs/extending.md").read_text())[1]
    names = re.findall(r"`(\w+)`", row)
    project.configure(
        "[tool.citasks]\nenv.WHERE = 'here'\nsuites.a.command = 'true'\nmatrix = [{variant = 'x'}]"
    )
    project.write({"noxfile.py": NOXFILE.partition("from citasks")[0] + f"NAMES = {names}" + STEPS})
    for version in (last_release, TODAY):
        project.use(version).nox().expect(1)
        expected = [("a", "passed"), ("describe", "passed"), ("fails", "failure"), ("hangs", "failure")]
        assert project.outcomes() == expected
        shutil.rmtree(project.reports)
    described = (project.root / "described").read_text().splitlines()
    assert f"py{PYTHON}-x" in described[0]
    assert described == described[:1] * 4
