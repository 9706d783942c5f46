import datetime
import re
import textwrap

import pytest

from citasks.core.base.errors import UsageError
from citasks.core.config.load import load
from citasks.parts.data.keys import data_for
from tests.workspace import PYTHON

pytestmark = pytest.mark.quick


@pytest.fixture
def configure(tmp_path):
    def configure(toml, encoding="utf-8"):
        (tmp_path / "pyproject.toml").write_bytes(f"[tool.citasks]\n{textwrap.dedent(toml)}".encode(encoding))
        return load(tmp_path)

    return configure


def test_each_block_is_a_product_and_overrides_the_settings(configure):
    project = configure("""
        drop = "horovod"
        env = { A = "1", B = "{torch}-{build}" }
        as-of = 2022-07-13
        [[tool.citasks.matrix]]
        python = "3.8"
        torch = ["1.11", "1.12"]
        cuda = ["cpu", "11.3"]
        env = { A = 2 }
        drop = []
        [[tool.citasks.matrix]]
        python = ["3.11"]
    """)
    assert [(cell.id, cell.name) for cell in project.cells] == [
        ("tests-3.8(torch='1.11', cuda='cpu')", "py3.8-torch1.11-cpu"),
        ("tests-3.8(torch='1.11', cuda='11.3')", "py3.8-torch1.11-cuda11.3"),
        ("tests-3.8(torch='1.12', cuda='cpu')", "py3.8-torch1.12-cpu"),
        ("tests-3.8(torch='1.12', cuda='11.3')", "py3.8-torch1.12-cuda11.3"),
        ("tests-3.11", "py3.11"),
    ]
    assert project.cells[1].settings.env == {"A": "2", "B": "1.11-cu113"}
    assert [project.cells[index].settings.drop for index in (0, 4)] == [(), ("horovod",)]
    assert project.cells[4].settings.as_of == datetime.date(2022, 7, 13)


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ('requirement = "a.txt"', ["tool.citasks.requirement: unknown key", "Did you mean 'requirements'?"]),
        (
            "[tool.citasks.suites.a]\npytest = []\ntest_timeout = 1",
            ["suites.a.test_timeout", "'test-timeout'"],
        ),
        ("drop = [1]", ["tool.citasks.drop[0]: expected a string, found 1"]),
        ('resolve = "odlest"', ["tool.citasks.resolve", "Did you mean 'oldest'?"]),
        ("matrix = [{ python = [3.10] }]", ["matrix[0].python[0]", "reads 3.10 as 3.1"]),
        (
            'matrix = [{ python = "3.12", torch = "1.11" }]',
            ["no wheel for Python 3.12", "3.7, 3.8, 3.9, 3.10."],
        ),
        (
            'matrix = [{ python = "3.8" }, { python = "3.8" }]',
            ["matrix[1]", "already in tool.citasks.matrix[0]"],
        ),
        ('matrix = [{ torch = "9.0", cuda = "cpu" }, { torch = "9.0", variant = "cpu" }]', ["already in"]),
        ('env = { "A=1" = "" }', ["tool.citasks.env: 'A=1' cannot be a variable's name"]),
        ("matrix = [{ python = [] }]", ["gives no cells"]),
        ('matrix = [{ cuda = "cpu" }]', ["has no torch"]),
        ('matrix = [{ torch = "2.1+cu118" }]', ["the build goes in `cuda`"]),
        ('matrix = [{ pyton = "3.8" }]', ["matrix[0].pyton", "'python'"]),
        ('only-suites = "unti"\nsuites.unit.pytest = []', ["only-suites", "Did you mean 'unit'?"]),
        ('suites.a = { pytest = [], needs = "unti" }\nsuites.unit.pytest = []', ["suites.a.needs", "'unit'"]),
        ('suites.a.command = "x {data.legcy}"\ndata.legacy = { url = "a", into = "b" }', ["'legacy'"]),
        ('suites.a = { pytest = [], needs = "b" }\nsuites.b = { pytest = [], needs = "a" }', ["circle"]),
        ('suites.a.commands = ["python", "a.py"]', ["a.commands", "may be one command or several"]),
        ("suites.a.commands = []", ["a.commands", "would run nothing"]),
        ('suites.a.commands = ["a && b"]', ["a.commands[0]", "needs a shell"]),
        ('suites.a.commands = [{ command = "a", exit-code = 256 }]', ["commands[0].exit-code", "255"]),
        ('suites.a = { command = "a", commands = [["b"]] }', ["suites.a: a suite has either"]),
        ('checks.a = { command = "a", cell = "py2*" }', ["checks.a.cell", "matches no cell"]),
        ('checks.a = { command = "a", cell = "*", python = "3.9" }', ["checks.a.python", "its `cell`"]),
        (
            'matrix = [{ variant = ["x", "y"] }]\nchecks.a = { command = "a", cell = "*" }',
            ["checks.a.cell", "matches 2 cells"],
        ),
        ('suites.a = { command = "a", max-skipped = 0 }', ["suites.a.max-skipped", "cannot skip"]),
        ("suites.a = {}", ["suites.a: a suite has either"]),
        ("suites.a = { pytest = [], workers = 0 }", ["suites.a.workers", "1 or more"]),
        ("suites.a = { pytest = [], ranks = 0 }", ["suites.a.ranks", "1 or more"]),
        ("suites.a = { pytest = [], ranks = 9999 }", ["suites.a.ranks", "128 is the most"]),
        ('suites.a = { command = "x", ranks = 2 }', ["suites.a.ranks", "a command is one test"]),
        ('suites.a = { pytest = [], gpu-memory = "2GB" }', ["suites.a.gpu-memory", '"auto" or a number']),
        ("suites.a = { pytest = [], gpu-memory = 2 }", ["suites.a.gpu-memory", "`devices` and `workers`"]),
        ('suites.a = { command = "true", workers = 2 }', ["suites.a.workers", "a command is one test"]),
        ("suites.a = { pytest = [], timeout = true }", ["found true"]),
        ('suites."../a".pytest = []', ["becomes a folder's"]),
        ('data.a.into = "x"', ["data.a: data has exactly one of `url`"]),
        ('package = "my-package"', ["'my_package'"]),
        ("format = 2", ["reads up to 1"]),
        ("drop = [", ["is not valid TOML"]),
    ],
)
def test_a_mistake_is_named_with_its_path_and_a_next_step(configure, toml, words):
    with pytest.raises(UsageError) as caught:
        configure(toml)
    assert [word for word in words if word not in str(caught.value)] == [], caught.value
    assert caught.value.next_step


def test_a_torch_that_the_table_lacks_is_left_to_the_resolver(configure):
    assert configure('matrix = [{ python = "3.19", torch = "9.0" }]').cells[0].torch == "9.0"


def test_suites_run_after_those_they_need_and_get_the_data_that_no_other_claims(configure):
    project = configure("""
        suites.model = { command = "train {data.common}", needs = "unit", data = "big" }
        suites.unit.pytest = "tests"
        data.common = { url = "a.zip", into = "a" }
        data.big = { url = "b.zip", into = "b" }
    """)
    suites = [(suite.name, data_for(suite)) for suite in project.cells[0].suites]
    assert suites == [("unit", ("common",)), ("model", ("big", "common"))]


@pytest.mark.parametrize(
    ("value", "commands"),
    [
        ('"ds_report"', [("ds_report",)]),
        ('["python", "-m", "x"]', [("python", "-m", "x")]),
        ("['python -c \"a b\"', 'ds_report']", [("python", "-c", "a b"), ("ds_report",)]),
        ('["python", "-c", "import a; b()"]', [("python", "-c", "import a; b()")]),
        ('["python", "setup.py", "a b"]', [("python", "setup.py", "a b")]),
        ('["ds_report", "--title", "a b"]', [("ds_report", "--title", "a b")]),
        ('["ds_report"]', [("ds_report",)]),
        ('["tool", "build"]', [("tool", "build")]),
        ('[["a"], ["b", "c d"]]', [("a",), ("b", "c d")]),
    ],
)
def test_commands_are_read_as_people_write_them(configure, value, commands):
    assert list(configure(f"post-install = {value}").settings.post_install) == commands


@pytest.mark.parametrize("second", ["python x.py", "./run.sh all"])
def test_a_list_that_may_be_one_command_or_two_is_refused_with_both_spellings(configure, second):
    with pytest.raises(UsageError, match=r"post-install: .* may be one command or several") as refusal:
        configure(f'post-install = ["true", "{second}"]')
    one, several = re.findall(r"\[\[.*?\]\]", refusal.value.next_step)
    assert configure(f"post-install = {one}").settings.post_install == (("true", second),)
    assert configure(f"post-install = {several}").settings.post_install == (("true",), (*second.split(),))


def test_a_check_gets_the_projects_folder_and_the_drivers_python(configure):
    project = configure('checks.a.command = "mypy --python-version={python} {project}/src"')
    assert project.checks["a"].command == ("mypy", f"--python-version={PYTHON}", f"{project.root}/src")


def test_a_group_wins_over_the_cell_that_has_its_name_as_id(configure):
    project = configure('matrix = [{ python = "3.11" }, { python = "3.11", variant = "oldest" }]')
    assert [cell.name for cell in project.select("tests-3.11")] == ["py3.11", "py3.11-oldest"]
    assert [cell.id for cell in project.select("py3.11")] == ["tests-3.11"]


def test_one_string_of_pytest_arguments_is_split_as_a_shell_would(configure):
    project = configure("suites.a.pytest = \"tests -m 'not slow'\"")
    assert project.suites["a"].pytest == ("tests", "-m", "not slow")


def test_braces_that_are_no_placeholder_stay(configure):
    project = configure("suites.a.command = ['echo', '{\"a\": 1}', '${python}', '{other}', '{cell}']")
    assert project.cells[0].suites[0].command[1:] == (
        '{"a": 1}',
        "${python}",
        "{other}",
        project.cells[0].name,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_is_read(configure, encoding):
    assert configure('env.A = "é"\r\n', encoding).settings.env == {"A": "é"}
