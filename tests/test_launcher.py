import os
import re
import sys
import sysconfig
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from citasks.parts.adopt import init
from tests.workspace import BIN, REPOSITORY, TASKS, finish, need_python, need_root

TESTED = REPOSITORY / "citasks/resources/tested-versions.txt"


@pytest.fixture
def bare_python(workspace, tmp_path):
    """Has no packages, no pip, and refuses `pip install` as a distribution's Python does."""
    home = tmp_path / "bare"
    workspace.run(sys.executable, "-m", "venv", "--without-pip", home).expect(0)
    workspace.env["PIP_REQUIRE_VIRTUALENV"] = "1"
    workspace.env["PATH"] = os.pathsep.join([str(home / "bin"), "/usr/bin", "/bin"])
    return home / "bin/python"


def test_two_first_uses_at_once_install_once_and_both_work(workspace, bare_python):
    workspace.configure('[tool.citasks.suites.unit]\npytest = "tests"')
    first = workspace.start(bare_python, "-m", "citasks", "nox", "-l")
    second = workspace.start(bare_python, "-m", "citasks", "plan")
    listing, plan = finish(first).expect(0), finish(second).expect(0)
    assert "Run unit on Python" in listing.stdout
    assert "suite unit: pytest tests" in plan.stdout
    assert (listing.stderr + plan.stderr).count("First use") == 1
    assert workspace.run(bare_python, "-c", "import nox").code == 1


def test_a_pip_with_packages_beside_it_installs_them_all_anew(workspace, bare_python, tmp_path):
    workspace.run(bare_python, "-m", "ensurepip").expect(0)
    workspace.run(
        BIN / "uv", "pip", "install", "--python", bare_python, f"invoke=={pinned('invoke')}"
    ).expect(0)
    workspace.run(bare_python, "-m", "citasks", "--list").expect(0)
    assert list(tmp_path.glob("cache/launcher/*/lib/*/site-packages/invoke"))
    workspace.run(bare_python, "-c", "import invoke").expect(0)


def test_a_failed_install_is_a_few_lines_and_is_not_kept(workspace, bare_python, tmp_path):
    ran = workspace.run(bare_python, "-m", "citasks", "--list", env={"PIP_NO_INDEX": "1"}).expect(1)
    assert "Check pip's index" in ran.stderr
    assert "Traceback" not in ran.stderr
    assert not list(tmp_path.glob("cache/launcher/*/citasks-stamp.json"))


def test_an_old_python_hands_over_to_a_new_one(workspace):
    assert (
        workspace.run(need_python("3.6"), "-m", "citasks", "--version").expect(0).stdout.startswith("citasks")
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["plann"], "Did you mean 'plan'?"),
        (["plan", "--nonsense"], "--help plan"),
        (["plan"], "citasks init"),
    ],
)
def test_wrong_usage_exits_with_2(workspace, arguments, words):
    assert words in workspace.run(sys.executable, "-m", "citasks", *arguments).expect(2).stderr


def test_tasks_work_without_a_tasks_file(workspace):
    (workspace.root / "tasks.py").unlink()
    workspace.write({"r.txt": "horovod\nnumpy\n"})
    ran = workspace.run(sys.executable, "-m", "citasks", "adjust-requirements", "r.txt", "--drop", "horovod")
    assert [line for line in ran.expect(0).stdout.splitlines() if not line.startswith("#")] == ["numpy"]


def pinned(name):
    pins = list(map(Requirement, re.findall(rf"^{name}==.*", TESTED.read_text(), re.MULTILINE)))
    ours = next((pin for pin in pins if not pin.marker or pin.marker.evaluate()), pins[0])
    return str(ours.specifier).removeprefix("==")


def test_the_tests_run_on_the_tested_versions_and_those_are_within_the_packages_ranges():
    lines = TESTED.with_name("dependencies.txt").read_text().splitlines()
    for wanted in (Requirement(line) for line in lines if not line.startswith("#")):
        assert pinned(wanted.name) in wanted.specifier
        assert wanted.marker or metadata.version(wanted.name) == pinned(wanted.name)


@pytest.fixture
def newer_nox(workspace, tmp_path):
    """Makes this Python report a nox that is in range and untested, beside a package of the user's own."""
    record = "Metadata-Version: 2.1\nName: nox\nVersion: 9999.1\n"
    workspace.write(
        {"../site-packages/nox-9999.1.dist-info/METADATA": record, "../site-packages/mine.py": ""}
    )
    workspace.write({"tasks.py": f"{TASKS}import mine, sys; print('in', sys.prefix)"})
    workspace.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "own").expect(0)
    (packages,) = tmp_path.glob("own/lib/*/site-packages")
    (packages / "more.pth").write_text(f"{tmp_path}/site-packages\n{sysconfig.get_path('purelib')}\n")
    return tmp_path / "own/bin/python"


def test_an_untested_nox_is_passed_over_and_the_users_own_packages_stay_importable(
    workspace, newer_nox, tmp_path
):
    assert (
        f"in {tmp_path}/cache/launcher/"
        in workspace.run(newer_nox, "-m", "citasks", "--list").expect(0).stdout
    )
    assert list(tmp_path.glob(f"cache/launcher/*/lib/*/site-packages/nox-{pinned('nox')}.dist-info"))


def test_without_an_index_an_untested_nox_serves_with_a_warning(workspace, newer_nox, tmp_path):
    ran = workspace.run(newer_nox, "-m", "citasks", "--list", env={"PIP_NO_INDEX": "1"}).expect(0)
    assert "going on with nox 9999.1" in ran.stderr
    assert f"in {tmp_path}/own" in ran.stdout
    again = workspace.run(newer_nox, "-m", "citasks", "--list").expect(0)
    assert "going on with nox 9999.1" in again.stderr and "First use" not in again.stderr


def test_a_read_only_cache_lists_and_whatever_must_write_says_what_to_set(workspace, bare_python, tmp_path):
    need_root("a read-only mount")
    workspace.write({"a.pt": "weights"})
    workspace.configure('[tool.citasks]\nsuites.a.command = "true"\ndata.a = { url = "a.pt", into = "a" }')
    launcher, cache = [bare_python, "-m", "citasks"], tmp_path / "cache"
    workspace.run(*launcher, "fetch-data").expect(0)
    workspace.run("mount", "--bind", "-o", "ro", cache, cache).expect(0)
    try:
        assert "Run a on Python" in workspace.run(*launcher, "nox", "-l").expect(0).stdout
        for arguments in (["nox"], ["fetch-data"], ["prune-cache", "--older-than=0"]):
            assert "Set CITASKS_CACHE" in workspace.run(*launcher, *arguments).expect(1).text
    finally:
        workspace.run("umount", cache).expect(0)


@pytest.fixture
def only_invoke(workspace, tmp_path):
    def make(version):
        workspace.run(BIN / "uv", "venv", "--python", need_python(version), tmp_path / "old").expect(0)
        workspace.run(BIN / "uv", "pip", "install", "--python", tmp_path / "old", "invoke").expect(0)
        return tmp_path / "old/bin/invoke"

    return make


@pytest.mark.parametrize("version", ["3.8", "3.10"])
def test_invoke_alone_on_an_old_python_runs_our_tasks_and_keeps_the_users_own(
    workspace, only_invoke, version
):
    own = "import sys, invoke\n@invoke.task\ndef mine(context): print(sys.version)\n"
    workspace.write({"tasks.py": own + TASKS.replace("parent)", "parent, globals())")})
    workspace.configure('[tool.citasks.hardware]\nipu-reset-flags = ["--my-flag"]')
    workspace.stand_in("gc-reset", "")
    workspace.stand_in("gc-info", "print(1)")
    invoke = only_invoke(version)
    assert "gc-reset --my-flag" in workspace.run(invoke, "reset-ipus", "--dry-run").expect(0).text
    assert workspace.run(invoke, "mine").expect(0).stdout.startswith(version)


def test_a_task_that_needs_more_than_invoke_names_the_command_that_has_it(workspace, only_invoke):
    ran = workspace.run(only_invoke("3.11"), "adjust-requirements", "r.txt").expect(1)
    assert "needs packaging" in ran.stderr and "`python3 -m citasks adjust-requirements r.txt`" in ran.stderr


def test_a_plain_nox_on_too_old_a_python_names_the_command_that_works(workspace):
    workspace.write({"noxfile.py": init.NOXFILE})
    nox = [BIN / "uv", "run", "-q", "--no-project", "--isolated", "-p", need_python("3.8"), "--with", "nox"]
    ran = workspace.run(*nox, "python", "-m", "nox", "-l").expect(1)
    assert "`python3 -m citasks nox`" in ran.stderr
