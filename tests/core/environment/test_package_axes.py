"""A package's axis decides what is installed, whatever else asks for that package."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from citasks.core.base.errors import CitasksError
from tests.core.environment.conftest import evaluate
from tests.core.environment.packages import BACKEND, BUILD_SYSTEM
from tests.core.environment.test_locks import declare, lock_as
from tests.core.environment.test_wheels import GIT


@pytest.fixture
def project(project, index):
    for version in ("4.44.0", "4.57.0", "4.57.2", "5.0.0"):
        index.add("lib", version)
    index.add("pip", "1")
    return project


def reinstall(index, requirement):
    command = [find_uv_bin(), "pip", "install", "--reinstall", "--default-index", index.url(), requirement]
    return f"post-install = [{command}]"


def axis(value, name="lib"):
    return {f"packages.{name}": value}


@pytest.mark.parametrize(
    ("value", "version"), [("4.57", "4.57.2"), ("4.57.0", "4.57.0"), ("latest", "5.0.0")]
)
@pytest.mark.parametrize("kind", ["uv.lock", "compiled"])
def test_it_beats_the_lock_and_the_projects_bounds(project, index, capfd, kind, value, version):
    declare(project, "lib<4.50")
    environment = project.prepare(lock_as(kind, project, index), **axis(value))
    assert evaluate(environment, "lib", "lib.__version__") == version
    assert f"lib {version} is outside the project's own bounds" in capfd.readouterr().err


def test_it_beats_a_pin_and_the_oldest_resolution(project):
    settings = 'install = ["lib>=4.44"]\npin = ["lib<5"]\nresolve = "oldest"'
    assert project.prepare(settings, **axis("latest")).record.packages["lib"] == "5.0.0"


def test_another_package_cannot_hold_the_latest_back(project, index):
    index.add("user", "1", "lib<5")
    with pytest.raises(CitasksError, match=r"lib==5\.0\.0"):
        project.prepare('install = ["user"]', **axis("latest"))


def test_uvs_own_dates_do_not_hold_the_latest_back(project, index):
    index.add("lib", "6.0.0", date="2024-01-01")
    project.write({"uv.toml": 'exclude-newer = "2023-01-01"'})
    assert project.prepare(**axis("latest")).record.packages["lib"] == "6.0.0"
    assert project.prepare('as-of = "2022-01-01"', **axis("latest")).record.packages["lib"] == "5.0.0"


def test_it_beats_a_local_folder(project):
    project.write({"local/pyproject.toml": '[project]\nname = "lib"\nversion = "0"'})
    assert project.prepare('install = ["./local"]', **axis("4.57")).record.packages["lib"] == "4.57.2"


def test_it_cannot_be_the_wheel_under_test(project):
    project.configure("""
        project = { name = "lib", version = "0" }
        tool.citasks = { package = "lib", matrix.packages.lib = "latest" }
    """)
    assert "also installs the project's own wheel" in project.invoke("plan").expect(2).text


@pytest.mark.parametrize(("folder", "setting"), [(".", ""), ("code", 'env.PYTHONPATH = "{project}/code"')])
def test_a_copy_in_the_checkout_does_not_stand_in_for_it(project, folder, setting):
    project.write({f"{folder}/lib/__init__.py": "__version__ = 'the checkout'"})
    project.configure(f"""
        [tool.citasks]
        {setting}
        suites.s.command = ["python", "-c", "import lib; print('got', lib.__version__)"]
        matrix.packages.lib = "4.57"
    """)
    assert "got 4.57.2" in project.nox().expect(0).text


def test_an_existing_environment_has_the_axes_of_what_it_holds(project):
    project.configure(f"""
        [tool.citasks]
        env.SEEN = "{{packages.pytest}}/{{variables.B}}"
        suites.s.command = ["python", "-c", "import os; print('got', os.environ['SEEN'])"]
        matrix = {{ packages.pytest = ["1", "{pytest.version_tuple[0]}"], variables.B = ["a", "b"] }}
    """)
    ran = project.invoke("run-suite", "s", "--python", sys.executable, env={"B": "b"}).expect(0)
    assert f"got {pytest.version_tuple[0]}/b" in ran.text


def test_it_is_installed_on_an_image_that_has_an_older_one(project, tmp_path):
    subprocess.run([find_uv_bin(), "venv", "-q", tmp_path / "image"], check=True)
    for value, version in [("4.44", "4.44.0"), ("latest", "5.0.0")]:
        environment = project.prepare(in_place=tmp_path / "image/bin/python", **axis(value))
        assert environment.record.packages["lib"] == version


def test_the_proof_notices_another_release(project, index):
    replace = reinstall(index, "lib==4.57.0")
    with pytest.raises(CitasksError, match=r"lib 4\.57\.0 is not the release 4\.57\.2"):
        project.prepare(replace, **axis("4.57"))


def test_a_branch_is_followed_and_its_commit_is_proven(project, index):
    index.add("pkg", "1.0")
    project.write({"other/pyproject.toml": BUILD_SYSTEM, "other/backend.py": BACKEND})
    git = [*GIT, "-C", "other"]
    project.run(*git, "init", "-qb", "main").expect(0)
    url = f"git+file://{project.root}/other@main"
    for value in "12":
        project.write({"other/pkg/__init__.py": f"VALUE = {value}"})
        project.run(*git, "add", ".").expect(0)
        project.run(*git, "commit", "-qm", value).expect(0)
        environment = project.prepare('install = ["pkg>=2"]', **axis(url, "pkg"))
        assert evaluate(environment, "pkg", "pkg.VALUE") == value
    replace = reinstall(index, "pkg")
    with pytest.raises(CitasksError, match="is not from the commit"):
        project.prepare(replace, **axis(url, "pkg"))


def test_a_run_says_with_which_values_a_failure_comes(project):
    project.write(
        {"check.py": "import lib, os\nassert (lib.__version__, os.environ['B']) != ('4.57.2', 'jax')"}
    )
    project.configure("""
        [tool.citasks]
        suites.s.command = "python check.py"
        matrix = { packages.lib = ["4.57", "latest"], variables.B = ["torch", "jax"] }
    """)
    project.nox().expect(1)
    summary = json.loads((project.root / "test-reports/summary.json").read_text())
    assert [cause["in_common"] for cause in summary["causes"]] == ["only with lib 4.57 with B=jax"]
