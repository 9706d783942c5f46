"""The proof holds for every suite, and not only when the environment is made."""

import sys

import pytest

from tests.core.environment.conftest import OLD
from tests.workspace import BIN, NOXFILE

UV = BIN / "uv"


@pytest.fixture(autouse=True)
def with_pip(index):
    """A cell gets pip when a command of it has that word."""
    index.add("pip", "24.0")


def suites(first, second="true"):
    return f"[tool.citasks.suites]\nfirst.command = '{first}'\nsecond.command = '{second}'"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("install torch==1.12.0", "torch 1.11.0 is now 1.12.0"),
        ("install numpy==1.17.0", "numpy 1.22.0 is now 1.17.0"),
        ("install --reinstall pkg", "pkg-1.0 was installed anew"),
        ("install pkg-nightly", "pkg_nightly-2.0 wrote over pkg/__init__.py of pkg-1.0"),
        ("uninstall numpy", "numpy 1.22.0 is now gone"),
        ("install horovod", "horovod 1.0 is installed, although it is dropped"),
    ],
)
def test_a_suite_that_installs_over_the_proof_fails_with_those_after_it(project, index, arguments, cause):
    for name in ("pkg", "horovod"):
        index.add(name, "1.0")
    index.add("pkg-nightly", "2.0", files={"pkg/__init__.py": "VALUE = 2"})
    project.with_package("Requires-Dist: numpy\n")
    project.env["UV_DEFAULT_INDEX"] = index.url()
    project.cell('drop = ["horovod"]', rest=suites(f"{UV} pip {arguments}"), python=OLD, torch="1.11")
    assert cause in project.nox().expect(1).text
    assert project.outcomes() == [("environment", "error"), ("first", "passed"), ("setup", "error")]
    project.nox("--", "--suite", "second").expect(0)


def test_a_suite_may_add_a_package(project, index):
    index.add("addon", "1.0")
    commands = suites(f"{UV} pip install -i {index.url()} addon", 'python -c "import addon"')
    project.cell(rest=commands, python=OLD, torch="1.11")
    project.nox().expect(0)
    assert project.outcomes() == [("first", "passed"), ("second", "passed")]


def test_a_step_that_swaps_torch_fails(project, index):
    swap = f"def swap(stage): stage.run('{UV}', 'pip', 'install', '-i', '{index.url()}', 'torch==1.12.0')\n"
    project.write(
        {
            "noxfile.py": swap
            + NOXFILE.replace("register(Path(__file__).parent)", "register(Path(), before=[swap])")
        }
    )
    project.cell(rest=suites("true"), python=OLD, torch="1.11")
    assert "torch 1.11.0 is now 1.12.0" in project.nox().expect(1).text
    assert ("swap", "failure") in project.outcomes()


def test_uv_run_stays_in_the_cells_environment(project, index):
    project.env["UV_DEFAULT_INDEX"] = index.url()
    project.write({"show.py": "import torch; print('ran on', torch.__version__)"})
    own = '[project]\nname = "app"\nversion = "1"\ndependencies = ["torch>=2"]\n'
    project.cell(rest=own + suites(f"{UV} run show.py"), python=OLD, torch="1.11")
    assert "ran on 1.11.0" in project.nox().expect(0).stdout
    assert not (project.root / ".venv").exists()


def test_uv_never_empties_the_users_own_environment_and_uv_run_stays_in_it(project, index, tmp_path):
    project.env["UV_DEFAULT_INDEX"] = index.url()
    python = tmp_path / "own/bin/python"
    project.run(UV, "venv", "-p", sys.executable, tmp_path / "own").expect(0)
    project.run(UV, "pip", "install", "-p", python, "wheel").expect(0)
    project.write({"show.py": "import sys, wheel; print('ran in', sys.prefix)"})
    own = '[project]\nname = "app"\nversion = "1"\n'
    project.configure(own + suites(f'sh -c "{UV} sync && {UV} run show.py"'))
    ran = project.invoke("run-suite", "first", "--python", python).expect(0)
    assert f"ran in {tmp_path / 'own'}" in ran.stdout
