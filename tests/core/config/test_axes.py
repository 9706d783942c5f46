"""Any axis makes cells that have names, and what cannot be true is refused."""

import re

import pytest

from citasks.core.base.errors import UsageError
from tests.core.config.test_load import configure  # noqa: F401

pytestmark = pytest.mark.quick

BLOCK = """
    [[tool.citasks.matrix]]
    python = "3.12"
    torch = "2.13"
    os = ["linux-arm", "macos"]
    variables = { BACKEND = ["torch", "jax"] }
    packages.Scikit_Learn = ["1.5", "latest", "git+https://me:secret@example.com/a@main#subdirectory=a"]
"""


@pytest.fixture
def load(configure):  # noqa: F811
    return configure


def test_each_axis_is_in_the_id_the_name_and_the_tags(load):
    cells = load(BLOCK).cells
    assert len(cells) == 12
    assert cells[0].id == "tests-3.12(torch='2.13', scikit_learn='1.5', BACKEND='torch', os='linux-arm')"
    assert cells[0].name == "py3.12-torch2.13-scikit_learn1.5-backend_torch-linux_arm"
    assert cells[-1].tags == ("py3_12", "torch2_13", "scikit_learn_git_main", "backend_jax", "macos")
    assert not any("secret" in f"{cell.id} {cell.axes}" for cell in cells)


def test_a_cell_of_another_block_keeps_its_name_and_has_empty_placeholders(load):
    text = 'env.SEEN = "{os}/{packages.scikit-learn}/{variables.BACKEND}"'
    first, *_, plain = load(f'{text}\n{BLOCK}\n[[tool.citasks.matrix]]\npython = "3.11"').cells
    assert first.settings.env == {"SEEN": "linux-arm/1.5/torch", "BACKEND": "torch"}
    assert (plain.id, plain.name, plain.settings.env) == ("tests-3.11", "py3.11", {"SEEN": "//"})


def test_braces_around_os_stay_where_no_block_has_that_axis(load):
    assert load('env.SEEN = "{os}"').cells[0].settings.env == {"SEEN": "{os}"}


def test_a_variables_value_stays_text_and_its_name_is_safe(load):
    values = '["", 1, "$(a) b/../C", "{project}"]'
    cells = load(f'matrix = {{ python = "3.12", variables.X = {values} }}').cells
    assert [cell.name for cell in cells] == ["py3.12", "py3.12-x_1", "py3.12-x_a_b_.._c", "py3.12-x_project"]
    assert [cell.settings.env["X"] for cell in cells[:3]] == ["", "1", "$(a) b/../C"]


def test_exclude_removes_combinations_before_their_wheels_are_looked_for(load):
    project = load("""
        [[tool.citasks.matrix]]
        python = ["3.8", "3.12"]
        torch = ["1.11", "2.13"]
        packages.a_b = ["1", "2"]
        exclude = [
            { python = "3.8", torch = "2.13" },
            { python = "3.12", torch = "1.11" },
            { a_b = ["2"], python = "3.8" },
        ]
    """)
    names = ["py3.8-torch1.11-a_b1", "py3.12-torch2.13-a_b1", "py3.12-torch2.13-a_b2"]
    assert [cell.name for cell in project.cells] == names


def test_profiles_select_by_any_axis(load):
    project = load(f'suites.s.command = "true"\nprofiles.p.cells = ["*-scikit_learn1.5-*-macos"]\n{BLOCK}')
    assert [name.split("-")[3] for name in project.profiles["p"].cells] == ["backend_torch", "backend_jax"]


def test_a_selector_may_have_and_and_not(load):
    suites = 'suites.all.command = "true"\nsuites.s = {{ command = "true", cells = "macos and not {}" }}\n'
    cells = load(suites.format("backend_jax") + BLOCK).cells
    assert {cell.tags[3:] for cell in cells if len(cell.suites) == 2} == {("backend_torch", "macos")}
    with pytest.raises(UsageError, match="'backend_jaz' matches no cell"):
        load(suites.format("backend_jaz") + BLOCK)


@pytest.mark.parametrize(
    ("block", "rest", "message"),
    [
        ('os = "ubuntu"', "", "matrix[0].os: 'ubuntu' is not valid"),
        ('os = "macos", torch = "2.13", cuda = "13.0"', "", "no cu130 build for macOS"),
        ("packages.a = 4.50", "", "Put versions in quotes"),
        ('packages.a = ">=4"', "", "packages.a: '>=4' is not valid"),
        ("packages.a = []", "", "an empty list"),
        ('packages."a[b]" = "1"', "", "no package's name"),
        ('packages.torch = "2.9"', "", "the axis `torch` decides"),
        ('packages = { a_b = "1", a-b = "2" }', "", "another axis has this name"),
        ('packages = ["a"]', "", "expected a table"),
        ('packages.a = "1"', 'drop = "A"', "`drop` keeps it out"),
        ('variables.os = "1"', "", "another axis has this name"),
        ('variables.A = "postgres://bob:FAKEPW987654@db/x"', "", "holds a credential"),
        ('variables.HF_TOKEN = "hf_abcdefghijklmnop1234"', "", "holds a credential"),
        ('os = ["linux", "macos"]', 'profiles.p.cells = "linux or macos"', "Give each side"),
        ("variables.A = true", "", "expected a string"),
        ('variables.A = ["x y", "x-y"]', "", "is already in"),
        (f'variables.A = "{"x" * 130}"', "", "more than 130 characters"),
        ('variables.A = "1"', 'unset = "A"', "`unset` removes it"),
        ('variables.A = "1"', 'suites.s = { command = "true", env.A = "2" }', "the suite s sets or unsets"),
        ('variables.A = "1"', 'env.B = "{variables.AA}"', "Did you mean 'variables.A'"),
        (
            'os = ["linux", "macos"], exclude = [{ os = "windows" }]',
            "",
            "exclude[0].os: 'windows' matches no",
        ),
        ('os = ["linux", "macos"], exclude = [{ torch = "2.9" }]', "", "no such axis"),
        ('os = "linux", exclude = [{ os = "linux" }]', "", "leaves this block no cell"),
        (", ".join(f"variables.V{n} = [0, 1]" for n in range(17)), "", "100,000 combinations"),
    ],
)
def test_what_cannot_be_true_is_refused(load, block, rest, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(f"matrix = [{{ {block} }}]\n{rest}")
