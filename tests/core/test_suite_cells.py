import sys

import pytest

from citasks.core.base.errors import UsageError
from citasks.core.config.load import load

MATRIX = '[tool.citasks]\nmatrix = [{ variant = ["a", "b"] }, { variant = "c", only-suites = ["unit"] }]\n'


def test_a_suite_runs_only_in_its_cells_and_is_expected_only_there(workspace):
    workspace.configure(f"""{MATRIX}
        suites.unit.command = "python -c pass"
        suites.docs = {{ command = "python -c pass", cells = ["*-a", "c"], needs = "unit" }}
        profiles.docs.suites = ["unit", "docs"]
    """)
    project = load(workspace.root)
    assert list(project.expected(None).values()) == [["unit", "docs"], ["unit"], ["unit"]]
    assert project.expected(project.profile("docs")) == project.expected(None)

    workspace.nox().expect(0)
    workspace.nox("-s", "report", "--", "--expect-all").expect(0)
    assert [name for name, _ in workspace.outcomes()] == ["docs", "unit", "unit", "unit"]
    assert "has no suite 'docs'" in workspace.nox("-t", "b", "--", "--suite", "docs").expect(2).text
    workspace.invoke("run-suite", "docs", "--python", sys.executable).expect(0)


def test_a_path_runs_no_commands_in_a_cell_without_pytest(workspace):
    workspace.write({"tests/test_one.py": "def test_one(): pass"})
    workspace.configure("""
        [tool.citasks]
        matrix = [{ variant = ["a", "b"] }]
        suites.unit = { pytest = ["tests"], cells = "a" }
        suites.docs = { command = ["python", "-c", "open('built', 'w')"], cells = "b" }
        profiles.docs.cells = ["b"]
    """)
    path, built = "tests/test_one.py", workspace.root / "built"

    for flags in ([], ["-j", "2"]):
        assert "cannot be narrowed" in workspace.nox(*flags, "--", path).expect(0).text
        assert workspace.outcomes("test-reports/narrowed/junit.xml") == [("test_one", "passed")]
    assert "are only commands" in workspace.nox("-t", "b", "--", path).expect(2).text
    workspace.nox("--", path, env={"CITASKS_PROFILE": "docs"}).expect(2)
    assert not built.exists()

    assert "do not get the arguments" in workspace.nox("-t", "b", "--", "-k", "one").expect(0).text
    assert built.exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("unit", "docs", "message"),
    [
        ("", ', cells = "d"', "docs.cells: 'd' matches no cell"),
        ("", ", cells = []", "docs.cells: with an empty list"),
        ("", ', cells = "c"', "docs.cells: `only-suites` keeps it out"),
        (', cells = ["a", "c"]', ', cells = "a"', r"no suite runs in the cell \S+-b"),
        (', cells = ["a", "c"]', ', needs = "unit"', r"docs.needs: unit does not run in the cell \S+-b"),
    ],
)
def test_cells_that_leave_something_idle_are_refused(tmp_path, unit, docs, message):
    suites = f"suites.unit = {{ pytest = []{unit} }}\nsuites.docs = {{ pytest = []{docs} }}"
    (tmp_path / "pyproject.toml").write_text(MATRIX + suites)
    with pytest.raises(UsageError, match=message) as refusal:
        load(tmp_path)
    assert refusal.value.next_step
