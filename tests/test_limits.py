import json
import resource

import pytest

from citasks.core.base.errors import UsageError
from citasks.core.requirements import pyproject

CURVE = ["compare-curve", "--actual", "a.txt", "--baseline", "b.csv"]


def bounded():
    resource.setrlimit(resource.RLIMIT_AS, (1_500 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def axis(form):
    return json.dumps([form.format(number) for number in range(2000)])


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        (lambda: "a." * 40_000 + "a = 1", "nests deeper than 32"),
        (lambda: "env = {" + '"a" . ' * 40_000 + "a = 1}", "nests deeper than 32"),
        (lambda: "install = " + "[" * 40 + "]" * 40, "nests deeper than 32"),
        (lambda: "install = " + "[" * 40_000, "nests deeper than 32"),
        (lambda: "format = " + "9" * 4000, "more than 64 bits"),
        (lambda: "format = " + "9" * 5000, "more than 64 bits"),
        (lambda: "env.A = 0x" + "f" * 9000, "more than 64 bits"),
        (lambda: "#" * (3 << 20), "larger than 2 MiB"),
        (
            lambda: f"matrix.python = {axis('3.11.{}')}\nmatrix.variant = {axis('v{}')}",
            "more than 100,000 combinations",
        ),
        (lambda: f"matrix.variant = {[f'v{number}' for number in range(2001)]}", "more than 2,000 cells"),
    ],
)
def test_an_oversized_configuration_is_refused_at_a_limit(workspace, toml, cause):
    workspace.configure(f"[tool.citasks]\n{toml()}")
    assert cause in workspace.invoke("plan", preexec_fn=bounded).expect(2).stderr


@pytest.mark.parametrize(
    ("curve", "cause"),
    [
        (lambda: "step,loss\n" + "1,2\n" * 15_000_000, "more than 1,500,000 values"),
        (lambda: "[" + "{}," * 15_000_000 + "1]", "more than 1,500,000 values"),
        (lambda: '{"a":' * 50_000, "cannot be read as a curve"),
        (lambda: json.dumps({f"loss{number}": [1] for number in range(20_000)}), "more than 10,000 columns"),
        (lambda: json.dumps({"a" * 10**6: dict.fromkeys(range(10**5), 1)}), "name of more than 1,000"),
    ],
)
def test_an_oversized_curve_is_refused_at_a_limit(workspace, curve, cause):
    workspace.write({"a.txt": curve().encode(), "b.csv": "step,loss\n1,2\n"})
    assert cause in workspace.invoke(*CURVE, preexec_fn=bounded).expect(1).text


def test_columns_of_very_unequal_length_are_not_padded(workspace):
    columns = {"loss": [2] * 50_000, **{f"other{number}": [1] for number in range(5_000)}}
    workspace.write({"a.txt": json.dumps(columns), "b.csv": "step,loss\n1,2\n"})
    assert "loss is 2 at step 1" in workspace.invoke(*CURVE, preexec_fn=bounded).expect(0).text


def test_includes_that_multiply_are_refused(workspace):
    workspace.write(
        {f"r{number}.txt": f"-r r{number + 1}.txt\n" * 2 for number in range(30)} | {"r30.txt": ""}
    )
    ran = workspace.invoke("adjust-requirements", "r0.txt", preexec_fn=bounded)
    assert "more than 2,000 files" in ran.expect(2).stderr


@pytest.mark.parametrize(("levels", "times"), [(40, 2), (2000, 1)])
def test_groups_that_multiply_or_nest_without_end_are_refused(tmp_path, levels, times):
    groups = [
        f"g{level} = [" + f'{{ include-group = "g{level + 1}" }},' * times + "]" for level in range(levels)
    ]
    (tmp_path / "pyproject.toml").write_text("\n".join(["[dependency-groups]", *groups, f"g{levels} = []"]))
    with pytest.raises(UsageError, match="more than 20,000 entries or 50 levels"):
        pyproject.groups(tmp_path / "pyproject.toml", ["g0"])


def test_extras_that_multiply_are_refused(tmp_path):
    entries = [f"own[all]; python_version > '3.{number}'" for number in range(500)]
    (tmp_path / "pyproject.toml").write_text(
        f'project = {{ name = "own", optional-dependencies.all = {entries} }}'
    )
    with pytest.raises(UsageError, match="more than 20,000 entries"):
        pyproject.dependencies(tmp_path / "pyproject.toml", ["all"])
