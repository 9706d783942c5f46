"""The example, on real torch, through the real nox executable."""

import json
import shutil

import pytest

from tests.workspace import REPOSITORY, Workspace, need_python

MAIN_JOB = "tests-3.8(torch='1.11')"
REPORT = "example/test-reports/junit.xml"


@pytest.fixture
def clone(isolated, tmp_path):
    clone = Workspace(tmp_path / "clone", tmp_path / "tools")
    outputs = shutil.ignore_patterns("__pycache__", "test-reports", "checkpoints", ".*_cache")
    for name in ("citasks", "example"):
        shutil.copytree(REPOSITORY / name, clone.root / name, ignore=outputs)
    for name in ("noxfile.py", "tasks.py", ".gitignore"):
        shutil.copy(REPOSITORY / name, clone.root)
    clone.run(
        "sh", "-c", "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm all"
    ).expect(0)
    return clone


def test_the_main_job_passes_and_then_reports_a_broken_test(clone):
    need_python("3.8")
    clone.nox("-s", MAIN_JOB, timeout=900).expect(0)
    outcomes = clone.outcomes(REPORT)
    assert (len(dict(outcomes)), [outcome for _, outcome in outcomes]) == (9, ["passed"] * 9)
    record = json.loads((clone.root / "example/test-reports/py3.8-torch1.11/environment.json").read_text())
    assert (record["python"][:4], record["packages"]["torch"]) == ("3.8.", "1.11.0")
    assert not {"fairscale", "horovod"} & set(record["packages"])
    assert clone.run("git", "status", "--porcelain").stdout == ""

    with (clone.root / "example/tests/test_training.py").open("a") as tests:
        tests.write("\ndef test_broken():\n    assert 1 == 2\n")
    ran = clone.nox().expect(1)
    assert clone.outcomes(REPORT) == sorted([*outcomes, ("test_broken", "failure")])
    assert "--suite standard tests/test_training.py::test_broken" in ran.stdout


def test_tests_are_forked_before_a_conftest_that_has_started_torchs_thread_pool(clone):
    need_python("3.8")
    spoiler = "import torch\ntorch.set_num_threads(2)\ntorch.ones(1 << 20).exp()\n"
    clone.write({"example/tests/conftest.py": spoiler})
    ran = clone.nox("--", "--suite", "special", "-k", "interop", timeout=900).expect(0)
    assert "only imported libraries: after collection, a native thread is running" in ran.stdout

    # OpenMP reads the variable as torch loads, so the preload must have had it.
    setting = "import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch\n"
    clone.write({"example/tests/conftest.py": f"{setting}assert torch.get_num_threads() == 1\n{spoiler}"})
    ran = clone.nox("--", "--suite", "special", "-k", "interop and 1").expect(0)
    assert "new interpreter" not in ran.stdout


@pytest.mark.heavy
@pytest.mark.parametrize("cell", ["py3.6-torch1.2", "py3.13-torch2.13", "py3.13-torch2.16"])
def test_the_old_and_the_current_cells_pass(clone, cell):
    clone.nox("-s", cell, timeout=3000).expect(0)
    assert len(clone.outcomes(REPORT)) == 9
