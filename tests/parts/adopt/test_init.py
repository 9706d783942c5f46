import json
import re
import shutil
import sys

import pytest

from citasks.core.base.torch_releases import releases
from citasks.core.config.load import load
from citasks.parts import CATALOG
from tests.workspace import BIN, need_python

TEST = {"tests/test_it.py": "def test_it():\n    import thing"}
FLAT = {"thing/__init__.py": "", "thing/sub/__init__.py": "", **TEST}
PROJECT = '[project]\nname = "thing"\nversion = "1"\n'
SETUP_CFG = "[metadata]\nname = thing\nversion = 1\n"
BACKENDS = {
    "hatchling": "hatchling.build",
    "flit_core": "flit_core.buildapi",
    "poetry-core": "poetry.core.masonry.api",
    "pdm-backend": "pdm.backend",
}


def built_by(package, backend):
    return f'description = ""\n[build-system]\nrequires = ["{package}"]\nbuild-backend = "{backend}"\n'


def setup_py(arguments):
    return f"from setuptools import *\nsetup(name='thing', version='1', {arguments})"


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"pyproject.toml": PROJECT, **FLAT}, id="automatic"),
        pytest.param({"pyproject.toml": PROJECT, "thing.py": "", **TEST}, id="automatic, one module"),
        pytest.param({"pyproject.toml": PROJECT, "thing/core.py": "", **TEST}, id="no __init__.py"),
        pytest.param({"pyproject.toml": PROJECT, "src/thing/__init__.py": ""}, id="src"),
        pytest.param({"pyproject.toml": PROJECT + "[tool.setuptools.packages.find]\n", **FLAT}, id="find"),
        *(
            pytest.param({"pyproject.toml": PROJECT + built_by(*backend), **FLAT}, id=backend[0])
            for backend in BACKENDS.items()
        ),
        pytest.param({"setup.py": setup_py(""), **FLAT}, id="setup.py, automatic"),
        pytest.param({"setup.py": setup_py("packages=find_packages()"), **FLAT}, id="find_packages"),
        pytest.param(
            {
                "setup.py": "import setuptools; setuptools.setup()",
                "setup.cfg": SETUP_CFG + "[options]\r\n",
                **FLAT,
            },
            id="setup.cfg, automatic",
        ),
        pytest.param(
            {"pyproject.toml": "", "setup.cfg": SETUP_CFG + "[options]\npackages = find_namespace:", **FLAT},
            id="setup.cfg, find_namespace",
        ),
    ],
)
def test_vendoring_does_not_change_the_wheel(stranger, files):
    stranger.write(files)
    before = stranger.wheel_contents()
    assert "To do" not in stranger.init().expect(0).stdout
    assert stranger.wheel_contents() == before
    assert load(stranger.root).settings.package == "thing"


def test_a_search_that_cannot_be_appended_to_is_left_to_the_user(stranger):
    stranger.write({"setup.py": setup_py("packages=find_namespace_packages()"), **FLAT})
    assert 'find_namespace_packages(exclude=["citasks*"])' in stranger.init().expect(0).stdout


def test_vendoring_does_not_change_a_run_with_doctest_modules(stranger):
    stranger.write({"pyproject.toml": PROJECT, **FLAT})
    stranger.init().expect(0)
    pytest_alone = [
        BIN / "uv",
        "run",
        "-q",
        "--no-project",
        "--isolated",
        "-p",
        need_python("3.8"),
        "--with",
        "pytest",
    ]
    ran = stranger.run(*pytest_alone, "python", "-m", "pytest", "--doctest-modules").expect(0)
    assert "collected 1 item\n" in ran.stdout


def test_what_pyproject_holds_stays_byte_for_byte(stranger):
    before = '# héllo\r\n[project]\r\nname   =  "thing" # mine\r\nversion="1"'.encode()
    stranger.write({"pyproject.toml": before, **FLAT})
    stranger.init().expect(0)
    after = (stranger.root / "pyproject.toml").read_bytes()
    assert after.startswith(before)
    assert after.count(b"\n") == after.count(b"\r\n")
    assert "keep [tool.citasks]" in stranger.init().expect(0).stdout
    assert (stranger.root / "pyproject.toml").read_bytes() == after


def test_existing_fronts_are_kept_and_the_shown_lines_add_ours_beside_theirs(stranger):
    own = {
        "noxfile.py": "import nox\n@nox.session\ndef tests(session):\n    'Their tests.'\n",
        "tasks.py": "from invoke import task\n@task\ndef deploy(c):\n    'Their task.'\n",
    }
    stranger.write({**own, **TEST})
    requests = stranger.init().expect(0).stdout.partition("\nNow run")[0].split("To do: ")[1:]
    for (name, text), request in zip(own.items(), requests, strict=True):
        assert (stranger.root / name).read_text() == text
        stranger.write({name: text + "\n".join(line[4:] for line in request.splitlines()[1:])})
    sessions, tasks = stranger.nox("-l").expect(0).stdout, stranger.invoke("--list").expect(0).stdout
    assert [text in sessions for text in ("Their tests.", "Run standard")] == [True, True]
    assert [text in tasks for text in ("Their task.", "merge-reports")] == [True, True]


@pytest.mark.parametrize(
    ("rules", "forced"),
    [
        ("data/\nreports\n*.json\n*.html", []),
        ("parts/\ncore\ncoverage/\nenvironment/\nrequirements/*/", []),
        (
            "*.txt\n*.yml",
            [
                "requirements/citasks.txt",
                *(f".github/workflows/citasks{kind}.yml" for kind in ("", ".scheduled")),
            ],
        ),
        ("/c*\n*.toml", ["citasks/", "pyproject.toml", "':!*.pyc'"]),
    ],
)
def test_all_that_init_wrote_is_committed_whatever_the_project_ignores(stranger, rules, forced):
    stranger.write({".gitignore": rules})
    stranger.run("git", "init", "-q").expect(0)
    commands = re.findall(r"git add --force .*", stranger.init("--provider", "github").expect(0).stdout)
    assert " ".join(commands).split()[3:] == forced
    stranger.write({"citasks/__pycache__/git.pyc": ""})
    script = " && ".join([*commands, "git add -A", "git ls-files --others"])
    assert stranger.run("sh", "-c", script).expect(0).stdout == "citasks/__pycache__/git.pyc\n"


def test_an_editable_run_leaves_nothing_to_commit(stranger):
    stranger.write({**FLAT, "pyproject.toml": PROJECT})
    stranger.run("git", "init", "-q").expect(0)
    stranger.init().expect(0)
    stranger.run("git", "add", "-A").expect(0)
    stranger.nox("--", "--editable").expect(0)
    assert (stranger.root / "thing.egg-info").is_dir()
    assert stranger.run("git", "ls-files", "--others", "--exclude-standard").expect(0).stdout == ""


def test_a_project_that_an_outer_repository_ignores_is_not_asked_to_add_to_it(stranger):
    stranger.write({**TEST, "../.gitignore": "stranger/"})
    stranger.run("git", "init", "-q", "..").expect(0)
    assert "git add" not in stranger.init().expect(0).stdout


def test_the_draft_has_the_test_requirements_and_the_ends_of_the_projects_bounds(stranger):
    pyproject = f"""{PROJECT}requires-python = ">=3.9"
dependencies = ["torch>=1.10.*,<2.1,!=2.0.1"]
optional-dependencies = {{ test = ["pytest"], dev = ["ruff"] }}
[dependency-groups]
tests = ["hypothesis"]
"""
    requirements = {"requirements/test.txt": "", "requirements/docs.txt": "", "requirements.txt": ""}
    stranger.write({"pyproject.toml": pyproject, **requirements, **FLAT})
    stranger.init("--provider", "github").expect(0)
    project = load(stranger.root)
    assert project.settings.requirements == ("requirements.txt", "requirements/test.txt")
    assert (project.settings.extras, project.settings.groups) == (("test",), ("tests",))
    assert [cell.torch for cell in project.cells] == ["2.0.0", "1.10"]
    assert project.cells[1].python == "3.9"
    assert "citasks matrix" in (stranger.root / ".github/workflows/citasks.yml").read_text()


def test_test_files_that_pytest_would_not_find_by_name_are_run(stranger):
    stranger.write({"tests/api_tests.py": "def test_it(): pass"})
    stranger.init().expect(0)
    stranger.invoke("run-suite", "standard").expect(0)
    assert stranger.outcomes() == [("test_it", "passed")]


def test_a_dormant_project_gets_the_packages_of_its_day(stranger):
    stranger.write({"setup.py": setup_py("install_requires=['torch']"), **FLAT})
    commit = "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m old"
    stranger.run("sh", "-c", commit, env={"GIT_COMMITTER_DATE": "2021-07-06T12:00:00Z"}).expect(0)
    stranger.init().expect(0)
    (cell,) = load(stranger.root).cells
    assert (cell.torch, str(cell.settings.as_of)) == ("1.9", "2021-07-06")


def test_an_unbounded_torch_gives_the_newest(stranger):
    stranger.write({"requirements.txt": "torchvision"})
    stranger.init().expect(0)
    assert [cell.torch for cell in load(stranger.root).cells] == [releases()[-1].version.rpartition(".")[0]]


def test_a_setup_py_that_lists_the_requirements_folder_gains_no_extra(stranger):
    stranger.write({"setup.py": "import glob\nglob.glob('requirements/*.txt')"})
    stranger.init().expect(0)
    stranger.run(BIN / "uv", "pip", "compile", "-q", ".citasks-requirements.txt").expect(0)
    assert not (stranger.root / "requirements").exists()


def test_a_dry_run_and_a_wrong_provider_write_nothing(stranger):
    stranger.init("--dry-run", "--provider", "gitlab").expect(0)
    assert "Did you mean 'gitlab'?" in stranger.init("--provider", "gitlb").expect(2).stderr
    assert list(stranger.root.iterdir()) == []


def test_upgrade_replaces_the_folder_but_refuses_to_lose_edits(stranger):
    stranger.init().expect(0)
    record, errors = stranger.root / "citasks/vendored.json", stranger.root / "citasks/core/base/errors.py"
    record.write_text(json.dumps({**json.loads(record.read_text()), "version": "0.0.1"}))
    errors.write_bytes(errors.read_bytes().replace(b"\n", b"\r\n"))
    stranger.init("--upgrade").expect(0)
    assert json.loads(record.read_text())["version"] != "0.0.1"

    errors.write_text(errors.read_text() + "# mine")
    stranger.write({"citasks/added.py": ""})
    assert "added.py\n  core/base/errors.py" in stranger.init("--upgrade").expect(1).stderr
    stranger.write({"citasks/.gitignore": "mine", "citasks/local/vendored.json": ""})
    assert "local/vendored.json\n  .gitignore" in stranger.init("--upgrade").expect(1).stderr
    assert "# mine" in errors.read_text()
    assert (
        "cannot upgrade itself"
        in stranger.run(sys.executable, "-m", "citasks", "init", "--upgrade").expect(2).text
    )
    stranger.init("--upgrade", "--force").expect(0)
    assert "# mine" not in errors.read_text()


def vendored_parts(project):
    return {file.parent.name for file in project.root.glob("citasks/parts/*/part.py")}


def test_an_upgrade_restores_deleted_parts(stranger):
    stranger.init().expect(0)
    assert vendored_parts(stranger) == set(CATALOG)
    for name in ("slurm", "adopt", "data"):  # mounts, which needs data, stays
        shutil.rmtree(stranger.root / "citasks/parts" / name)
    assert "init --upgrade" in stranger.invoke("plan").expect(2).stderr
    stranger.init("--upgrade").expect(0)
    assert vendored_parts(stranger) == set(CATALOG)
    stranger.invoke("plan").expect(0)


def test_an_upgrade_does_not_lose_an_added_part(stranger):
    stranger.init().expect(0)
    stranger.write({"citasks/parts/ours/part.py": "from citasks.core.part import Part\nPART = Part()"})
    assert "parts/ours/part.py" in stranger.init("--upgrade").expect(1).stderr
    assert "ours" in vendored_parts(stranger)
