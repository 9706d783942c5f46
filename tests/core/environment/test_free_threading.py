"""A free-threaded Python and an ordinary one of the same version never stand in for each other."""

import os
import sys
import sysconfig

import pytest

from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.config.load import load
from citasks.core.config.model import Cell
from citasks.core.environment import conda
from citasks.core.environment.interpreters import find, identify, installed
from citasks.core.environment.prove import prove
from tests.core.environment.conftest import evaluate
from tests.core.environment.packages import publish_installed, wheel
from tests.workspace import PYTHON, need_python

PLATFORM = sysconfig.get_platform().replace("-", "_").replace(".", "_")
TESTS = """
import sys

def test_has_no_gil():
    assert not sys._is_gil_enabled()

def test_has_its_own_wheel():
    import native
    assert native.ABI == "cp314t"
"""
SUITES = """
[tool.citasks.suites]
shared = { pytest = ["tests"] }
workers = { pytest = ["tests"], workers = 2 }
isolated = { pytest = ["tests"], isolate = true }
placeholder = { command = ["test", "{python}", "=", "3.14t"] }
[tool.citasks.checks.gil]
python = "3.14t"
command = ["python", "-c", "import sys; sys.exit(sys._is_gil_enabled())"]
"""


def test_the_search_passes_over_the_other_build(tmp_path, monkeypatch):
    free_threaded = need_python("3.14t")
    (tmp_path / "python3.14").symlink_to(free_threaded)
    (tmp_path / f"python{PYTHON}t").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), os.environ["PATH"]]))
    assert free_threaded not in [found.path.resolve() for found in installed("3.14")]
    assert all(found.version.endswith("t") for found in installed(f"{PYTHON}t"))
    exact = identify(free_threaded).version
    assert find(exact).version == exact


def test_the_proof_refuses_the_other_build():
    with pytest.raises(CitasksError, match=r"Python is 3\.14\.\d+t, not 3\.14\n"):
        prove(Cell({"python": "3.14"}), need_python("3.14t"), os.environ, {}, ())
    with pytest.raises(CitasksError, match=r"Python is 3\.13\.\d+, not 3\.13t\n"):
        prove(Cell({"python": "3.13t"}), need_python("3.13"), os.environ, {}, ())


def test_a_free_threaded_cell_runs_with_its_own_wheels(project, index, tmp_path):
    publish_installed(index, "pytest")
    for abi in ("cp314", "cp314t", "abi3"):
        files = {"native/__init__.py": f"ABI = {abi!r}"}
        wheel(
            tmp_path / "wheels",
            "native",
            "1" if abi == "cp314t" else "2",
            (),
            files,
            f"cp314-{abi}-{PLATFORM}",
        )
    project.write({"tests/test_it.py": TESTS})
    settings = f"""install = ["-f {tmp_path}/wheels", "native; python_full_version >= '3.14.0'"]"""
    environment = project.prepare(settings, python="3.14t", rest=SUITES)
    assert environment.record.python == evaluate(environment, "platform", "platform.python_version()") + "t"
    assert "native" in project.invoke("plan").expect(0).stdout
    project.nox("-s", "py3.14t", "checks").expect(0)
    assert [outcome for _, outcome in project.outcomes()] == ["passed"] * 8
    project.invoke("run-suite", "placeholder", "--python", environment.python).expect(0)


def test_conda_is_asked_for_the_free_threaded_build():
    assert conda.specifications("3.14.1t", ["zlib"]) == ["python=3.14.1", "python-freethreading", "zlib"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('matrix.python = "3.12t"', "Free-threaded builds begin with"),
        ('checks.it = { command = "true", python = "3.12t" }', "Free-threaded builds begin with"),
        ('matrix = { python = "3.13.2t", torch = "2.13" }', r"no wheel for Python 3\.13\.2t.* 3\.14t"),
    ],
)
def test_a_build_that_does_not_exist_is_refused(workspace, keys, message):
    workspace.configure(f"[tool.citasks]\n{keys}")
    with pytest.raises(UsageError, match=message):
        load(workspace.root)
