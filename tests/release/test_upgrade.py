"""A copy that a release vendored can be upgraded."""

import sys

import pytest

from tests.release.conftest import TODAY, Project

FILES = {
    "pyproject.toml": '[project]\nname = "thing"\nversion = "1"\n',
    "thing/__init__.py": "",
    "tests/test_it.py": "def test_it():\n    import thing",
}


def init(project, version, *options):
    return project.run(sys.executable, version / "citasks", "init", *options)


def contents(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {
        path: (folder / path).read_bytes() for path in files if not {".git", "__pycache__"} & {*path.parts}
    }


@pytest.fixture
def adopted(release, tmp_path):
    project = Project(tmp_path)
    project.write(FILES)
    project.run("git", "init").expect(0)
    init(project, release, "--provider", "github").expect(0)
    project.invoke("--list").expect(0)  # A copy that is in use has bytecode in it.
    return project


def test_an_upgrade_replaces_the_whole_copy_and_the_project_runs_green(adopted, tmp_path):
    own = {path: content for path, content in contents(adopted.root).items() if path.parts[0] != "citasks"}
    init(adopted, TODAY, "--upgrade").expect(0)
    fresh = Project(tmp_path / "fresh")
    fresh.write(FILES)
    init(fresh, TODAY).expect(0)
    assert contents(adopted.root / "citasks") == contents(fresh.root / "citasks")
    for path, content in own.items():
        now = (adopted.root / path).read_bytes()
        assert now == content or (path.name == ".gitignore" and now.startswith(content)), path

    adopted.nox().expect(0)
    adopted.invoke("merge-reports").expect(0)
    assert adopted.outcomes() == [("test_it", "passed")]


def test_an_upgrade_loses_local_edits_only_by_force(adopted):
    edited = adopted.root / "citasks/sessions.py"
    edited.write_text(edited.read_text() + "# Ours.\n")
    before = contents(adopted.root)
    refusal = init(adopted, TODAY, "--upgrade").expect(1).stderr
    assert [word for word in refusal.split() if word.endswith(".py")] == ["sessions.py"]
    assert contents(adopted.root) == before
    init(adopted, TODAY, "--upgrade", "--force").expect(0)
    assert "# Ours." not in edited.read_text()
