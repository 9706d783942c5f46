"""From an installed citasks to a green run, as a new user goes."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.parts.adopt.conftest import Stranger
from tests.parts.adopt.test_init import FLAT, PROJECT, TEST
from tests.workspace import BIN, need_python, need_root

SRC = {"src/thing/__init__.py": "", **TEST}
NOBODY = 65534


def with_dependencies(stranger, home, python, *packages):
    stranger.run(BIN / "uv", "venv", "-q", "-p", python, home).expect(0)
    stranger.run(BIN / "uv", "pip", "install", "-q", "-p", home, *packages).expect(0)
    return home / "bin"


@pytest.mark.parametrize(("origin", "layout"), [("wheel", FLAT), ("git", SRC)], ids=["wheel", "git"])
def test_init_and_the_command_that_it_prints_give_a_green_run(
    isolated, tmp_path, source_repository, origin, layout
):
    builder, source = Stranger(tmp_path / "builder", tmp_path / "tools"), f"git+file://{source_repository}"
    if origin == "wheel":
        copy = shutil.copytree(source_repository, tmp_path / "source")
        builder.run(BIN / "uv", "build", "-q", "--wheel", copy).expect(0)
        (source,) = copy.glob("dist/*.whl")
    installed = with_dependencies(builder, tmp_path / "installed", sys.executable, source)
    stranger = Stranger(tmp_path / "project", tmp_path / "tools")
    stranger.write({"pyproject.toml": PROJECT, **layout})
    printed = stranger.run(installed / "citasks", "init").expect(0).stdout.splitlines()[-1]
    stranger.run("sh", "-c", printed).expect(0)
    assert stranger.outcomes() == [("test_it", "passed")]
    assert (stranger.root / "test-reports/index.html").exists()
    assert not [member for member in stranger.wheel_contents() if not member.startswith("thing")]
    assert "suite standard" in stranger.run(installed / "citasks", "plan").expect(0).stdout


@pytest.mark.parametrize("driver", ["3.10", "3.13"])
def test_the_vendored_copy_runs_from_an_awkward_path_on_each_driver(isolated, tmp_path, driver):
    stranger = Stranger(tmp_path / "mein Prüf ordner", tmp_path / "tools")
    stranger.write({"pyproject.toml": PROJECT, **FLAT})
    stranger.init().expect(0)
    drafted, header = (stranger.root / "pyproject.toml").read_text(), "[tool.citasks.suites.standard]\n"
    assert header in drafted
    stranger.configure(drafted.replace(header, f"{header}isolate = true\ncoverage = true\n"))
    tools = with_dependencies(
        stranger, tmp_path / "driver", need_python(driver), "-r", "requirements/citasks.txt"
    )
    stranger.run(
        tools / "python", "-m", "citasks", "nox", env={"CITASKS_CACHE": str(tmp_path / "ein cäche")}
    ).expect(0)
    assert stranger.outcomes() == [("test_it", "passed")]


def test_the_vendored_copy_runs_for_a_user_who_is_not_root_on_the_systems_python(isolated):
    need_root("becoming another user")
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        stranger = Stranger(home / "project", home / "tools")
        if stranger.run("/usr/bin/env", "-i", "python3", "-c", "import tomllib").code:
            pytest.skip("the system has no Python 3.11 or newer")
        stranger.write({"pyproject.toml": PROJECT, **FLAT})
        stranger.init().expect(0)
        pyproject = stranger.root / "pyproject.toml"
        lines = pyproject.read_text().splitlines(keepends=True)
        pyproject.write_text("".join(line for line in lines if not line.startswith("python =")))
        for path in [home, *home.rglob("*")]:
            os.chown(path, NOBODY, NOBODY)
        variables = {"HOME": folder, "PATH": "/usr/bin:/bin", "CITASKS_CACHE": "", "XDG_CACHE_HOME": ""}
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        stranger.run("python3", "-m", "citasks", "nox", env=variables, **user).expect(0)
        assert stranger.outcomes() == [("test_it", "passed")]
