"""Reuse is quick, and never of something stale, half made or in another run's hands."""

import os
import re
import shutil
import signal
import sys
import time

import pytest

from citasks.core.base import process
from citasks.core.base.errors import CitasksError
from citasks.core.environment.prepare import prepare_environment
from tests.core.environment.conftest import OLD, evaluate
from tests.core.environment.packages import BACKEND
from tests.workspace import finish, need_python, wait_until

HOLD = """
    import pathlib, sys, time
    from citasks.core.config.load import load
    from citasks.core.environment.prepare import prepare_environment

    with prepare_environment(load(pathlib.Path()).cells[0]) as environment:
        pathlib.Path(f"../holding-{sys.argv[1]}").touch()
        while not pathlib.Path("../release").exists():
            time.sleep(0.02)
        print(sorted(path.name for path in environment.python.parent.parent.rglob("*.dist-info")))
"""


@pytest.fixture
def hold(project, tmp_path):
    """Starts a run that stays in its environment until `release` exists."""
    children = []
    project.write({"hold.py": HOLD})
    yield (
        lambda *arguments: (
            children.append(project.start(sys.executable, "hold.py", *arguments)) or children[-1]
        )
    )
    (tmp_path / "release").touch()
    for child in children:
        if child.returncode is None:
            finish(child)


def test_when_nothing_changed_neither_uv_nor_torch_is_started(project, index, monkeypatch, tmp_path):
    project.with_package()
    first = project.prepare(python=OLD, torch="1.11")
    monkeypatch.setenv(process.COMMAND, "")
    monkeypatch.setattr("citasks.core.environment.prove.PROBE", "absent")
    monkeypatch.setattr("uv.find_uv_bin", lambda: pytest.fail("uv was started"))
    assert project.prepare(python=OLD, torch="1.11").record == first.record


def test_a_deleted_environment_comes_back_with_its_bytecode_and_no_index(project, index, tmp_path, capsys):
    project.with_package("Requires-Dist: wheel\n")
    with prepare_environment(project.cell()) as first:
        compiled = evaluate(first, "wheel", "wheel.__cached__")
    shutil.rmtree(tmp_path / "cache/environments")
    index.requests.clear()
    capsys.readouterr()
    assert project.prepare().record == first.record
    assert index.requests == []
    assert capsys.readouterr().out.startswith("installing into")
    assert os.path.exists(compiled)  # noqa: PTH110


def test_uv_keeps_its_cache_with_a_relative_path_and_without_a_home(project, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UV_CACHE_DIR", ".uv-cache")
    project.prepare('install = ["wheel"]')
    assert list(tmp_path.glob(".uv-cache/archive-*/*/wheel"))
    for name in ("UV_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(project.root / "tasks.py"))  # not even root can write below a file
    project.prepare('install = ["pytest"]')
    assert list(tmp_path.glob("cache/uv/archive-*/*/pytest"))


def test_torch_is_compiled_once_also_where_bytecode_is_switched_off(project, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    environment = project.prepare(torch="2.4.0", python=OLD)
    assert evaluate(environment, "os, torch", "os.path.exists(torch.__cached__)") == "True"


def test_a_removed_requirement_leaves(project):
    project.write({"r.txt": "-r more.txt\n", "more.txt": "numpy\nwheel\n"})
    assert "wheel" in project.prepare('requirements = "r.txt"').record.packages
    project.write({"more.txt": "numpy\n"})
    assert list(project.prepare('requirements = "r.txt"').record.packages) == ["numpy"]


def test_a_dependency_that_the_wheel_no_longer_has_leaves(project):
    project.with_package("Requires-Dist: wheel\n")
    project.prepare()
    project.with_package()
    assert list(project.prepare().record.packages) == ["pkg"]


def test_a_resolution_lasts_for_a_day_or_until_refresh(project, index, monkeypatch):
    def version(**options):
        return project.prepare('install = ["wheel"]', **options).record.packages["wheel"]

    assert version() == "0.40"
    index.add("wheel", "0.41")
    assert (version(), version(refresh=True)) == ("0.40", "0.41")
    index.add("wheel", "0.42")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 25 * 3600)
    assert version() == "0.42"


def test_a_killed_installation_is_not_reused(project, index, hold, tmp_path, capsys):
    index.add("pip", "24.0")
    stall = (
        "import os, time\nopen('../stalled', 'w')\nwhile not os.path.exists('../release'): time.sleep(0.02)"
    )
    project.write({"stall.py": stall})
    settings = 'post-install = ["python stall.py"]'
    project.cell(settings)
    child = hold("a")
    wait_until((tmp_path / "stalled").exists)
    child.send_signal(signal.SIGKILL)
    (tmp_path / "release").touch()
    finish(child)
    project.prepare(settings)
    assert "post-install" in capsys.readouterr().out


def test_runs_that_start_together_install_once_and_share_the_result(project, hold, tmp_path):
    project.with_package("Requires-Dist: numpy\n")
    project.cell()
    children = [hold(name) for name in "abc"]
    wait_until(lambda: len(list(tmp_path.glob("holding-*"))) == 3)
    (tmp_path / "release").touch()
    output = "".join(finish(child).expect(0).stdout for child in children)
    assert (output.count("installing into"), output.count("built"), output.count("reusing")) == (1, 3, 2)


def test_an_environment_in_use_is_neither_changed_nor_pruned(project, hold, tmp_path):
    project.cell('install = ["wheel"]')
    first = hold("a")
    wait_until((tmp_path / "holding-a").exists)
    assert "which is in use" in project.invoke("prune-cache", "--max-size", "0").expect(0).stdout
    project.cell('install = ["pytest"]')
    other_lock = hold("b")
    wait_until((tmp_path / "holding-b").exists)
    project.with_package()
    project.cell('install = ["wheel"]')
    same_lock = hold("c")
    wait_until((tmp_path / "holding-c").exists)
    (tmp_path / "release").touch()
    assert "['wheel-0.40.dist-info']" in finish(first).expect(0).stdout
    assert "['pytest-8.0.dist-info']" in finish(other_lock).expect(0).stdout
    assert "['pkg-1.0.dist-info', 'wheel-0.40.dist-info']" in finish(same_lock).expect(0).stdout


def test_environments_go_by_their_lock_and_a_cell_keeps_its_last_two(project, capsys):
    first, second = (project.prepare(f'install = ["{name}"]').python for name in ("wheel", "numpy"))
    capsys.readouterr()
    assert project.prepare('install = ["wheel>=0.1"]').python == first != second
    assert "installing" not in capsys.readouterr().out
    third = project.prepare('install = ["pytest"]').python
    assert [python.exists() for python in (first, second, third)] == [True, False, True]


def test_environments_that_fail_their_proof_neither_pile_up_nor_evict_the_last_good_one(project, tmp_path):
    good = project.prepare('install = ["wheel"]').python
    for name in ("numpy", "pytest", "setuptools"):
        with pytest.raises(CitasksError, match="import absent fails"):
            project.prepare(f'install = ["{name}"]\nimports = ["absent"]')
    assert good.exists() and len(list(tmp_path.glob("cache/environments/*/bin"))) == 2


def test_finding_an_environment_current_changes_none_of_its_files(project):
    project.with_package("Requires-Dist: wheel\n")
    home = project.prepare().python.parent.parent
    before = {path: path.lstat().st_mtime_ns for path in home.rglob("*")}
    project.prepare()
    assert {path: path.lstat().st_mtime_ns for path in home.rglob("*")} == before


@pytest.mark.parametrize("stamp", ["{", '{"format": 1}', '{"format": 99}'])
def test_a_damaged_or_foreign_stamp_means_a_new_environment(project, tmp_path, stamp):
    project.with_package()
    environment = project.prepare('install = ["wheel"]')
    for file in tmp_path.glob("cache/*/*/citasks-stamp.json"):
        file.write_text(stamp)
    assert project.prepare('install = ["wheel"]').record == environment.record


def test_prune_cache_goes_by_age_then_by_size_and_leaves_history(workspace, tmp_path):
    cache = tmp_path / "cache"
    for name, days in {
        "wheels/a": 40,
        "downloads/b": 3,
        "sdks/c": 2,
        "launcher/d": 1,
        "history/e": 99,
    }.items():
        workspace.write({f"../cache/{name}/file": b"x" * 1000, f"../cache/{name}/citasks-stamp.json": ""})
        os.utime(cache / name, (time.time() - days * 86400,) * 2)

    def left(*options):
        workspace.invoke("prune-cache", *options).expect(0)
        return sorted(file.parent.name for file in cache.rglob("file"))

    assert left("--max-size", "0", "--dry-run") == list("abcde")
    assert left() == list("bcde")
    assert left("--max-size", "0.0000025") == list("cde")
    assert left("--older-than", "0") == ["e"]
    assert "--max-size got 'big'" in workspace.invoke("prune-cache", "--max-size", "big").expect(2).stderr


def test_cells_side_by_side_build_one_wheel_and_get_their_own_torch(project):
    need_python(OLD)
    project.with_package("Requires-Dist: torchvision\n")
    check = "import pkg, torch; assert torch.__version__ == '{torch}'"
    suite = f'[tool.citasks.suites.unit]\ncommand = ["python", "-I", "-c", "{check}"]'
    project.cell(f'matrix = [{{ python = "{OLD}", torch = ["1.11.0", "1.12.0"] }}]', rest=suite)
    assert project.nox("-j", "2").expect(0).text.count("built pkg-") == 1
    assert [outcome for _, outcome in project.outcomes()] == ["passed", "passed"]


def test_a_failed_proof_fails_the_cell_and_is_in_the_report(project):
    project.cell('imports = ["poptorch"]', rest='[tool.citasks.suites.unit]\ncommand = ["true"]')
    for _ in range(2):
        project.nox().expect(1)
    assert "import poptorch fails" in (project.root / "test-reports/junit.xml").read_text()


def test_refresh_makes_the_environments_anew(project, tmp_path, monkeypatch):
    project.with_package("Requires-Dist: wheel\n")
    project.header = project.header.replace("requires = []", 'requires = ["wheel"]')
    project.prepare()
    of_cell, of_build = tmp_path.glob("cache/environments/*/lib/*/site-packages/wheel/__init__.py")
    of_cell.unlink()
    of_build.unlink()
    monkeypatch.setenv(process.COMMAND, "")
    project.prepare(refresh=True)
    assert of_cell.exists() and of_build.exists()


def test_damaged_resolutions_and_copies_of_the_torch_index_heal(project, index, tmp_path):
    index.add_torch("2.4.0+cpu", at="cpu")
    cell = {"settings": f'torch-index = "{index.url("cpu")}"', "torch": "2.4", "cuda": "cpu"}
    first = project.prepare(**cell).record
    for stamp in tmp_path.glob("cache/resolutions/*/citasks-stamp.json"):
        stamp.write_text('{"format": 1, "local": [], "packages": [1]}')
    assert project.prepare(**cell).record == first
    next(tmp_path.glob("cache/indexes/*/torch/index.html")).write_text("")
    shutil.rmtree(tmp_path / "cache/environments")
    assert project.prepare(**cell).record == first


def test_an_edited_module_does_not_start_the_proof(project, monkeypatch):
    project.with_package()
    project.prepare(python=OLD, torch="1.11")
    monkeypatch.setattr("citasks.core.environment.prove.PROBE", "absent")
    for value in "23":
        project.write({"pkg/__init__.py": f"VALUE = {value}\n"})
        assert evaluate(project.prepare(python=OLD, torch="1.11"), "pkg", "pkg.VALUE") == value


def test_a_long_build_shows_how_far_it_has_come(project, monkeypatch, capsys):
    monkeypatch.setattr("citasks.core.base.console.HEARTBEAT_SECONDS", 0.1)
    project.with_package()
    project.write({"backend.py": f"import time\nprint('[1/9] nvcc', flush=True)\ntime.sleep(0.4)\n{BACKEND}"})
    project.prepare()
    assert re.search(r"building project, \d+ s so far: \[1/9\] nvcc", capsys.readouterr().err)


def test_a_run_bounds_the_cache_unless_it_is_offline(project, monkeypatch, tmp_path):
    project.write({"../cache/downloads/old/citasks-stamp.json": "{}"})
    os.utime(old := tmp_path / "cache/downloads/old", (0, 0))
    for switch, stays in (("1", True), ("", False)):
        monkeypatch.setenv("CITASKS_OFFLINE", switch)
        project.prepare()
        assert old.exists() == stays


def test_a_pin_on_nothing_is_reported(project, capsys):
    suite = 'suites.a = { command = ["true"], requirements = ["wheel"] }'
    project.prepare(f'install = ["numpy"]\npin = ["NumPy<2", "nunpy==1.17.0", "wheel<1"]\n{suite}')
    (warning,) = capsys.readouterr().err.splitlines()
    assert "the pin nunpy==1.17.0 changes nothing" in warning
