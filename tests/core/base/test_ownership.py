"""Pointed at a folder with the user's own files, citasks loses none of them."""

import subprocess
import sys

import pytest

from citasks.core.base import cache, cache_pruning, ownership, temporary
from citasks.core.base.errors import CitasksError
from tests.workspace import need_root

SUITE = """
    [tool.citasks.suites.s]
    pytest = ["tests"]
    coverage = true
"""
PROJECT = {
    "lib.py": "def one(): return 1",
    "tests/test_it.py": """
        import lib

        def test_it():
            assert lib.one()
    """,
}


def run_suite(workspace, **options):
    workspace.configure(SUITE)
    workspace.write(PROJECT)
    return workspace.invoke("run-suite", "s", "--python", sys.executable, **options)


def commit(workspace):
    workspace.run("sh", "-c", "git init -q && git add --force .").expect(0)


def test_the_users_files_in_the_report_folder_are_kept(workspace):
    run_suite(workspace).expect(0)
    reports = workspace.root / "test-reports"
    (record,) = reports.glob("*/cell.json")
    reports.rename(workspace.root / "first")
    cell = record.parent.name
    names = [".gitignore", "index.html", "summary.json", "durations.json"]
    names += ["coverage-html/index.html", f"{cell}/notes.txt", f"{cell}-shard-1-of-2/notes.txt"]
    workspace.write({f"test-reports/{name}": f"my {name}" for name in names})
    assert "was kept as index.html.~1~" in run_suite(workspace).expect(0).stderr
    assert "was kept as" not in run_suite(workspace).expect(0).stderr
    contents = {path.read_bytes() for path in reports.rglob("*") if path.is_file()}
    assert [name for name in names if f"my {name}".encode() not in contents] == []
    assert (reports / "coverage-html/citasks.json").exists()


def test_a_tracked_file_in_the_report_folder_is_refused(workspace):
    workspace.write({"test-reports/index.html": "mine"})
    commit(workspace)
    assert "index.html, which git tracks" in run_suite(workspace).expect(1).text
    assert (workspace.root / "test-reports/index.html").read_text() == "mine"


def test_a_tracked_file_in_a_cells_folder_is_refused(workspace):
    run_suite(workspace).expect(0)
    (record,) = workspace.root.glob("test-reports/*/cell.json")
    notes = record.with_name("notes.md")
    notes.write_text("mine")
    workspace.run("sh", "-c", f"git init -q && git add --force {notes}").expect(0)
    assert "notes.md, which git tracks" in run_suite(workspace).expect(1).text
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("name", ["junit.xml", "coverage.xml"])
def test_another_tools_tracked_report_is_not_renamed(workspace, name):
    workspace.write({f"test-reports/{name}": "<coverage/>" if name == "coverage.xml" else "<testsuite/>"})
    commit(workspace)
    assert f"{name}, which git tracks" in run_suite(workspace).expect(1).text
    assert (workspace.root / "test-reports" / name).exists()


def test_a_renamed_report_replaces_only_its_forerunner_and_needs_no_git(workspace):
    workspace.configure("""
        [tool.citasks.suites.s]
        pytest = ["tests", "--junitxml=test-reports/junit.xml"]
    """)
    workspace.write({**PROJECT, "test-reports/other-junit.xml": "<testsuite/>", ".git": "gitdir: /absent"})
    for _ in range(2):
        workspace.invoke("run-suite", "s", "--python", sys.executable).expect(0)
    kept = workspace.root.glob("test-reports/*.~*~")
    assert [path.read_text() for path in kept] == ["<testsuite/>"]
    assert len(list(workspace.root.glob("test-reports/*.xml"))) == 2


def test_only_the_innermost_checkout_is_asked(workspace):
    workspace.write({".git": "gitdir: /absent", "inner/file": ""})
    workspace.run("sh", "-c", "cd inner && git init -q && git add .").expect(0)
    assert ownership.held_by_git([workspace.root / "inner/file"]) == {workspace.root / "inner/file"}


def test_without_git_the_next_step_is_to_install_it(workspace, monkeypatch):
    commit(workspace)
    monkeypatch.setenv("PATH", str(workspace.root))
    with pytest.raises(CitasksError) as raised:
        ownership.held_by_git([workspace.root / "file"])
    assert raised.value.next_step == "Install git."


def test_an_unchanged_output_needs_no_git(workspace):
    workspace.write({".git": "gitdir: /absent", "in.txt": "numpy"})
    for _ in range(2):
        workspace.invoke("adjust-requirements", "in.txt", "--output", "out.txt").expect(0)
    assert (workspace.root / "out.txt").read_text() == "numpy\n"


def test_the_history_leaves_the_users_own_runs_folder(workspace):
    workspace.write({"logs/runs/.gitignore": "*.pt", "logs/runs/.model.tmp": "mine"})
    workspace.run("touch", "-t", "200001010000", "logs/runs/.model.tmp").expect(0)
    run_suite(workspace, env={"CITASKS_HISTORY": str(workspace.root / "logs")}).expect(0)
    runs = workspace.root / "logs/runs"
    assert list(runs.glob("run-*.zip"))
    assert (runs / ".gitignore").read_text() == "*.pt" and (runs / ".model.tmp").exists()


@pytest.mark.parametrize("command", [["merge-reports"], ["adjust-requirements", "requirements.txt"]])
def test_output_does_not_replace_a_tracked_file(workspace, command):
    workspace.write({"README.md": "mine", "requirements.txt": "numpy"})
    commit(workspace)
    assert "which git tracks" in workspace.invoke(*command, "--output", "README.md").expect(1).stderr
    assert (workspace.root / "README.md").read_text() == "mine"


def test_the_users_constraints_beside_the_output_are_kept(workspace):
    workspace.write(
        {"in.txt": "-c limits.txt\ntorch", "limits.txt": "torch<1", "out-constraints.txt": "mine"}
    )
    for _ in range(2):
        workspace.invoke("adjust-requirements", "in.txt", "--torch", "1.11", "--output", "out.txt").expect(0)
    assert [path.read_text() for path in workspace.root.glob("out-constraints.txt.*")] == ["mine"]


@pytest.mark.parametrize("name", [".gitignore", "bundle.json", "wheels/mine.whl"])
def test_a_folder_that_only_looks_like_a_bundle_is_refused(workspace, name):
    workspace.configure(SUITE)
    workspace.write({f"out/{name}": "mine"})
    assert "something other than a bundle" in workspace.invoke("bundle", "--output", "out").expect(2).stderr
    assert (workspace.root / "out" / name).read_text() == "mine"


def test_the_sweep_takes_only_folders_that_have_our_lock(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("citasks-tmp-notes/mine", f"citasks-tmp-killed/{temporary.LOCK}"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    temporary.sweep_temporary_folders()
    assert [path.name for path in tmp_path.glob("citasks-tmp-*")] == ["citasks-tmp-notes"]


@pytest.fixture
def bind(tmp_path):
    """Mounts a folder that has the file `precious`. It is on the same file system, which hides the mount."""
    need_root("mounting")
    source, targets = tmp_path / "source", []
    source.mkdir()
    (source / "precious").touch()

    def mount(target):
        target.mkdir(parents=True)
        subprocess.run(["mount", "--bind", source, target], check=True)
        targets.append(target)
        return source / "precious"

    yield mount
    for target in targets:
        subprocess.run(["umount", "--lazy", target], check=True)


def test_clean_does_not_delete_through_a_bind_mount(workspace, bind):
    precious = bind(workspace.root / "build/data")
    workspace.configure('[tool.citasks.suites.s]\ncommand = ["true"]\nclean = ["build"]')
    assert "holds a mount" in workspace.invoke("run-suite", "s", "--python", sys.executable).expect(1).text
    assert precious.exists()


def test_a_mount_that_a_killed_bisection_left_keeps_its_files(bind):
    with cache.open_entry("bisections", "0123456789abcdef") as entry:
        precious = bind(entry.path / "clone/data")
        with pytest.raises(CitasksError, match="holds a mount"):
            entry.remove_folder("clone")
    assert [fate for _, fate in cache_pruning.prune(0, 0, dry_run=False)] == ["in use"]
    assert precious.exists()
