"""`--changed-since` leaves a suite out only where the paths prove that it is not affected."""

import subprocess

import pytest

from citasks.core import absences
from citasks.core.cell_run import CellRun
from citasks.core.config.load import load
from citasks.core.environment.checkout import checkout_fingerprint
from citasks.core.selection import Selection
from citasks.parts.changed import changes
from tests.workspace import PYTHON, Workspace

pytestmark = pytest.mark.quick

PROJECT = """
    [tool.citasks]
    requirements = ["deps/all.list"]

    [tool.citasks.suites]
    build = { command = "true", when-changed = ["csrc"] }
    kernels = { command = "true", when-changed = ["kernels/**"], needs = ["build"] }
    unit = { command = "test ! -e ../broken", when-changed = ["./src/**", "!**/*.md", "../libs/*.py"] }
"""
FILES = [
    "csrc/a.cu",
    "kernels/a.py",
    "src/a.py",
    "src/README.md",
    "docs/a.md",
    "../libs/a.py",
    "deps/empty.list",
]
ALL = {"build", "kernels", "unit"}


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def commit(workspace):
    git(workspace.root, "add", "-A", ":/")
    git(workspace.root, "commit", "-m", "A change")


@pytest.fixture
def branch(isolated, tmp_path):
    """A project in a subfolder of its repository, on a branch that has just left main."""
    workspace = Workspace(tmp_path / "repository/project", tmp_path / "tools").vendor()
    workspace.configure(PROJECT)
    workspace.write({**dict.fromkeys(FILES, ""), "deps/all.list": "-r inner.list", "src/a.py": "a = 1"})
    workspace.write({"deps/inner.list": "-c empty.list", ".gitignore": "__pycache__\n.nox"})
    git(workspace.root.parent, "init", "-b", "main")
    commit(workspace)
    git(workspace.root, "switch", "-c", "topic")
    return workspace


def running(root, ref="main"):
    changes._find_changes.cache_clear()
    project = load(root)
    cell = project.cells[0]
    run = CellRun(project, cell, Selection.parse([f"--changed-since={ref}"]), cell.suites)
    return {suite.name for suite in cell.suites} - set(absences.find_absences(run))


@pytest.mark.parametrize(
    ("path", "suites"),
    [
        ("docs/a.md", set()),
        ("src/README.md", set()),
        ("srcs/a.py", set()),
        ("src/new folder/é\n.py", {"unit"}),
        ("../libs/a.py", {"unit"}),
        ("csrc/a.cu", {"build", "kernels"}),
        ("../broken", {"unit"}),
        ("../.gitlab/citasks-project.yml", ALL),
        ("kernels/a.py", {"kernels", "build"}),
        *((path, ALL) for path in ("../uv.lock", "deps/inner.list", "deps/empty.list", "docs/conftest.py")),
        *((path, ALL) for path in ("setup.py", "requirements/ci.txt", "../.github/workflows/ci.yml")),
    ],
)
def test_a_path_selects_its_suites_whether_committed_or_not(branch, path, suites):
    branch.write({path: "# changed"})
    assert running(branch.root) == suites
    commit(branch)
    assert running(branch.root) == suites


def test_both_ends_of_a_move_count_and_later_commits_of_main_do_not(branch):
    git(branch.root, "switch", "main")
    branch.write({"csrc/a.cu": "// changed"})
    commit(branch)
    git(branch.root, "switch", "topic")
    git(branch.root, "mv", "src/a.py", "docs/a.py")
    commit(branch)
    assert running(branch.root) == {"unit"}


@pytest.mark.parametrize("script", ["../ci/run.sh", "{project}/ci/run.sh", "--rcfile={project}/ci/run.sh"])
def test_a_file_that_a_command_names_counts_however_it_is_spelled(branch, script):
    project = PROJECT.replace('"test ! -e ../broken"', f'"bash {script}", cwd = "src"')
    branch.configure(project)
    commit(branch)
    branch.write({"ci/run.sh": "exit 1"})
    assert running(branch.root, "HEAD") == {"unit"}


def running_after(branch, path):
    commit(branch)
    branch.write({path: "# changed"})
    return running(branch.root, "HEAD")


def test_all_that_a_suite_names_is_its_input(branch):
    branch.configure("""
        [tool.citasks]
        install = ["./kernels[fast]"]
        data.golden = { url = "golden.zip", into = "golden" }
        [tool.citasks.suites]
        folder = { pytest = "checks/dist", when-changed = ["src", "!**/*.md"], data = "golden" }
        module = { command = "python -m tools.export", env.RECIPE = "a.yaml", when-changed = ["src"] }
    """)
    assert running_after(branch, "checks/dist/deep/usage.md") == {"folder"}
    assert running_after(branch, "golden.zip") == {"folder"}
    assert running_after(branch, "tools/export.py") == {"module"}
    assert running_after(branch, "a.yaml") == {"module"}
    assert running_after(branch, "kernels/a.py") == {"folder", "module"}


@pytest.mark.parametrize("arguments", ["", "--ignore docs"])
def test_a_suite_that_names_no_path_may_read_anything(branch, arguments):
    branch.configure(f"""
        [tool.citasks.suites]
        bare = {{ pytest = "{arguments}", when-changed = ["src", "!**/*.md"] }}
    """)
    assert running_after(branch, "checks/check_new.py") == {"bare"}
    assert running_after(branch, "README.md") == set()


def test_post_install_may_read_anything(branch):
    branch.configure("""
        [tool.citasks]
        post-install = [["python", "{project}/tools/setup_env.py"]]
        suites.unit = { command = "true", when-changed = ["src", "!docs", "!tools/setup_env.py"] }
    """)
    assert running_after(branch, "tools/helper.py") == {"unit"}
    assert running_after(branch, "tools/setup_env.py") == {"unit"}
    assert running_after(branch, "docs/a.md") == set()


def test_what_a_build_may_read_runs_the_suites(branch):
    branch.configure("""
        [tool.citasks]
        package = "app"
        [tool.citasks.suites]
        vision = { command = "true", when-changed = ["src/app/vision.py", "!benchmarks", "!README.md"] }
        lint = { command = "ruff check hatch_build.py", when-changed = ["**"] }
    """)
    assert running_after(branch, "src/app/vision.py") == {"vision", "lint"}
    for path in ("hatch_build.py", "src/app/ops.cu", "src/app/_version.py", "docs/release.md", "../VERSION"):
        assert running_after(branch, path) == {"vision", "lint"}, path
    for path in ("README.md", "benchmarks/a.py"):
        assert running_after(branch, path) == {"lint"}, path


@pytest.mark.parametrize(
    ("command", "path", "runs"),
    [
        ("check --inputs=first.txt,second.txt", "second.txt", True),
        ("bash -c 'cd tools && ./run.sh'", "tools/lib.sh", True),
        ("bash -c 'check cases/case_*.json'", "cases/case_1.json", True),
        ("check 'my cases'", "my cases/one.json", True),
        ("bash .ci/run", ".ci/run", True),
        ("check .", "docs/a.md", True),
        ("check {project}", "docs/a.md", True),
        ("check ./cases/unit/", "cases/unit/one.json", True),
        ("check ./cases/unit/", "cases/slow/one.json", False),
    ],
)
def test_a_mention_in_any_spelling_makes_an_input(branch, command, path, runs):
    branch.configure(f'[tool.citasks.suites.unit]\ncommand = "{command}"\nwhen-changed = ["src"]')
    assert bool(running_after(branch, path)) == runs


def test_a_measured_suite_is_never_left_out(branch):
    branch.configure("""
        [tool.citasks.suites]
        build = { command = "true", when-changed = ["csrc"] }
        unit = { command = "true", coverage = true, when-changed = ["kernels"], needs = "build" }
        docs = { command = "true", when-changed = ["docs"], needs = "unit" }
    """)
    assert running_after(branch, "src/README.md") == {"build", "unit"}


def test_a_change_behind_a_link_counts(branch):
    (branch.root / "src/shared").symlink_to("../docs")
    commit(branch)
    branch.write({"docs/data.json": "{}"})
    assert running(branch.root, "HEAD") == {"unit"}


def test_the_sources_of_a_run_include_the_rest_of_the_repository_and_its_submodules(branch, tmp_path):
    git(tmp_path, "clone", branch.root.parent, "other")
    git(branch.root, "submodule", "add", tmp_path / "other", "third")
    commit(branch)
    seen = {checkout_fingerprint(load(branch.root))}
    for path, text in (("../libs/a.py", "1"), ("third/libs/a.py", "1"), ("third/libs/a.py", "2")):
        branch.write({path: text})
        seen.add(checkout_fingerprint(load(branch.root)))
    assert len(seen) == 4


def test_an_edit_to_any_tracked_file_of_a_submodule_changes_the_sources(branch, tmp_path):
    branch.write({"../data.json": "{}"})
    commit(branch)
    git(tmp_path, "clone", branch.root.parent, "other")
    git(branch.root, "submodule", "add", tmp_path / "other", "../beside")
    commit(branch)
    before = checkout_fingerprint(load(branch.root))
    branch.write({"../beside/test.log": ""})
    assert checkout_fingerprint(load(branch.root)) == before
    branch.write({"../beside/data.json": "[]"})
    assert checkout_fingerprint(load(branch.root)) != before


def test_any_doubt_runs_everything_and_says_why(branch, tmp_path, capfd):
    assert running(branch.root) == set()
    assert running(branch.root, "") == running(branch.root, "--all") == running(branch.root, "gone") == ALL
    git(tmp_path, "clone", "--depth=1", "--no-single-branch", branch.root.parent.as_uri(), "shallow")
    assert running(tmp_path / "shallow/project", "origin/main") == ALL
    git(branch.root, "submodule", "add", tmp_path / "shallow", "third/party")
    commit(branch)
    git(branch.root / "third/party", "commit", "--allow-empty", "-m", "Another")
    assert running(branch.root, "HEAD") == ALL
    said = "".join(capfd.readouterr())
    for why in ("shares with 'gone'", "clone is shallow", "'third/party' has changed"):
        assert why in said


def test_a_pattern_that_no_file_is_like_is_a_doubt(branch, capfd):
    branch.configure(PROJECT.replace("csrc", "cscr"))
    commit(branch)
    assert running(branch.root, "HEAD") == {"build", "kernels"}
    assert "no file is like cscr" in capfd.readouterr().err


def test_a_cell_with_nothing_to_do_installs_nothing_and_is_whole(branch, tmp_path):
    branch.write({"docs/a.md": "words"})
    for flags in (["--install-only"], []):
        ran = branch.nox(*flags, "--", "--changed-since", "main").expect(0)
    assert "build: not affected: no change since main matches csrc" in ran.text
    assert not list((tmp_path / "cache").glob("environments/*"))
    assert "not affected" in branch.invoke("merge-reports", "--expect-all").expect(0).text
    assert branch.outcomes() == [(name, "skipped") for name in sorted(ALL)]

    branch.write({"../broken": ""})
    branch.nox("--", "--changed-since=").expect(1)
    branch.nox("--", "--changed-since", "main").expect(1)  # an excuse does not wipe out a failure


def test_shards_must_agree_on_what_they_leave_out(branch):
    branch.configure('[tool.citasks.suites.unit]\npytest = "tests"\nwhen-changed = ["tests"]')
    branch.write({"tests/test_it.py": "def test_one(): pass\ndef test_two(): pass"})
    commit(branch)
    branch.nox("--", "--shard", "1/2", "--changed-since", "HEAD").expect(0)
    branch.nox("--", "--shard", "2/2").expect(0)
    merged = branch.invoke("merge-reports", "--expect-all").expect(1)
    assert f"Some shards of py{PYTHON} ran unit, and others left it out" in merged.text
