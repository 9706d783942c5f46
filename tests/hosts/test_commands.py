"""A contributor's day and a hosted runner's job, command by command."""

import zipfile

import pytest

from citasks.core.base.files import sha256_of
from citasks.core.base.version import VERSION
from tests.core.environment.packages import torch_files, wheel
from tests.hosts.hosts import Project, outcome, wait_until
from tests.hosts.test_cell import PROJECT

TABLE = """
    [tool.citasks]
    package = "pkg"
    requirements = "requirements.txt"
    lock = "pylock.toml"
    matrix.torch = "2.99"
    suites.s.pytest = "tests"
    checks.c = { command = ["python", "-c", "import iniconfig"], requires = "iniconfig" }
"""
LOCK = """
    lock-version = "1.0"
    created-by = "a test"
    packages = [{{ name = "lib", version = "1", wheels = [{{ path = "{}", hashes.sha256 = "{}" }}] }}]
"""
TESTS = """
    import os, pathlib, subprocess, sys, time, lib, pkg, pytest, torch

    @pytest.mark.parametrize("number", range(6))
    def test_number(number):
        assert (lib.__version__, torch.__version__) == ("1", "2.99.0")

    def test_value():
        assert pkg.VALUE == int(os.environ.get("VALUE", 1))
        if "HANG" in os.environ:
            sleep = "import pathlib, time; pathlib.Path('hanging').touch(); time.sleep(600)"
            subprocess.Popen([sys.executable, "-c", sleep], start_new_session=True)
            time.sleep(600)
"""


@pytest.fixture(scope="module")
def project(host, tmp_path_factory):
    project = Project(host, tmp_path_factory.mktemp("day"))
    wheels = project.root / "wheels"
    wheel(wheels, "torch", "2.99.0", files=torch_files("2.99.0"))
    locked, _ = (wheel(wheels, "lib", version) for version in "12")
    project.write(
        {
            "pyproject.toml": PROJECT + TABLE,
            "requirements.txt": "# é ✓\n--find-links wheels\nlib\n",
            "pylock.toml": LOCK.format(f"wheels/{locked.name}", sha256_of(locked)),
            "pkg/__init__.py": "VALUE = 1",
            "tests/test_it.py": TESTS,
        }
    )
    project.python(host.source, "init")
    return project


def test_shards_split_alike_and_merge(project):
    project.citasks("nox", "--", "--shard", "1/2")
    assert {"test_number[0]", "test_number[2]", "test_number[4]", "test_value"} <= set(project.read_cases())
    project.citasks("nox", "--", "--shard", "2/2")
    project.citasks("merge-reports", "--expect-all")
    assert [outcome(case) for case in project.read_cases().values()] == ["passed"] * 7


def test_no_process_outlives_a_killed_driver_and_the_run_resumes(project):
    with project.start("-m", "citasks", "nox", HANG="1") as driver:
        try:
            wait_until((project.root / "hanging").exists)
            assert len(project.list_processes()) >= 3
        finally:
            driver.kill()
    wait_until(lambda: not project.list_processes(), seconds=30)
    project.citasks("nox", "--", "--resume-report", "test-reports")
    assert [outcome(case) for case in project.read_cases().values()] == ["passed"] * 7


def test_an_edit_reaches_the_tests_with_and_without_a_wheel(project):
    for value, flags in [("2", []), ("3", ["--editable"])]:
        project.write({"pkg/__init__.py": f"VALUE = {value}"})
        assert "1 passed" in project.citasks("nox", "--", *flags, "-k", "value", VALUE=value)
    project.write({"pkg/__init__.py": "VALUE = 1"})


def test_exec_runs_in_the_cell_and_passes_on_the_exit_code(project):
    script = "import pkg, sys; print('site-packages' in pkg.__file__, sys.argv[1:]); sys.exit(7)"
    assert "True ['a b', 'c\"d']" in project.citasks(
        "exec", "--", "python", "-c", script, "a b", 'c"d', code=7
    )


def test_a_check_runs(project):
    assert "checks: passed" in project.citasks("nox", "-s", "checks")


def test_a_pinned_wheel_serves_in_place_of_the_folder(host, tmp_path):
    project = Project(host, tmp_path)
    project.write({"pyproject.toml": '[tool.citasks]\nsuites.s.command = "python -c pass"\n'})
    name = f"citasks-{VERSION}-py3-none-any.whl"
    with zipfile.ZipFile(project.root / name, "w") as archive:
        for file in host.source.rglob("*"):
            if "__pycache__" not in file.parts:
                archive.write(file, file.relative_to(host.source.parent))
    project.python(host.source, "init", "--from", name)
    assert not (project.root / "citasks").exists()
    project.citasks("nox")
    assert list(project.read_cases()) == ["s"]


@pytest.mark.parametrize(
    "command",
    [["mount-data"], ["reset-gpus", "--dry-run"], ["submit-slurm"], ["run-container"]],
    ids=lambda words: words[0],
)
def test_what_belongs_to_linux_is_refused_elsewhere(project, host, command):
    with project.start("-m", "citasks", *command) as child:
        output, _ = child.communicate()
    is_refused = child.returncode == 2 and "works only on Linux, and this machine has" in output
    assert is_refused == (host.name in ("macos", "windows")), output
