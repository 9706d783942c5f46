"""The draft and the pipeline file fit the project that `init` finds."""

import subprocess

import pytest

from citasks.core.base.errors import UsageError
from citasks.core.config.load import load
from citasks.core.requirements import pyproject
from citasks.parts.adopt.init import adopt
from tests.parts.adopt.test_init import FLAT, PROJECT, TEST
from tests.parts.pipelines.test_matrix import SCHEMAS, passes
from tests.workspace import BIN

pytestmark = pytest.mark.quick

LOCK = """
    version = 1
    requires-python = "==3.12.*"
    [[package]]
    name = "torch"
    version = "2.9.1"
    source = { registry = "https://example.com/simple" }
"""


@pytest.fixture
def init(stranger, capfd):
    def run(files, folder=".", provider=""):
        stranger.write(files)
        adopt(stranger.root / folder, provider=provider, upgrade=False, force=False, dry_run=False)
        return "".join(capfd.readouterr())

    return run


def test_a_namespace_package_is_found_and_a_missing_one_is_a_to_do(stranger, init):
    init({"a/pyproject.toml": PROJECT.replace("thing", "acme-core"), "a/acme/core/__init__.py": ""}, "a")
    assert load(stranger.root / "a").settings.package == "acme.core"
    assert "To do: No package was found" in init({"b/pyproject.toml": PROJECT}, "b")


def test_the_first_cell_has_the_locked_torch_on_a_python_that_the_lock_covers(stranger, init):
    said = init(
        {"pyproject.toml": PROJECT + "dependencies = ['torch']", "uv.lock": LOCK, "pylock.toml": "", **FLAT}
    )
    first, newest = load(stranger.root).cells
    assert (first.name, first.settings.lock, newest.settings.lock) == ("py3.12-torch2.9", "uv.lock", "")
    assert "For a cell that follows pylock.toml" in said


def test_an_extra_that_the_conftest_needs_is_taken(stranger, init):
    extras = "optional-dependencies = { all = ['six', 'zarr'], arrays = ['zarr'] }"
    init({"pyproject.toml": PROJECT + extras, "tests/conftest.py": "import zarr", **FLAT})
    assert load(stranger.root).settings.extras == ("arrays",)


@pytest.mark.parametrize(
    ("declared", "is_named"),
    [
        ("", True),
        ("optional-dependencies.test = ['pytest']", True),
        ("dependencies = ['scipy']", False),  # which may well bring it
    ],
)
def test_what_a_package_without_dependencies_imports_is_named_if_tests_need_it(init, declared, is_named):
    sources = {"thing/__init__.py": "import numpy", "tests/test_it.py": "import numpy\nimport thing"}
    assert ('install = ["numpy"]' in init({"pyproject.toml": PROJECT + declared, **sources})) == is_named


def test_an_extra_for_optional_imports_is_named_and_a_package_from_a_bare_url_is_not(init):
    files = {
        "pyproject.toml": PROJECT + "optional-dependencies.bells = ['zarr']",
        "requirements-dev.txt": "git+https://example.com/acme/side-kick.git@v1",
        "tests/test_a.py": "import side_kick\ndef test_a():\n    pytest.importorskip('zarr')",
    }
    said = init({**files, **FLAT})
    assert 'extras: "bells" has zarr' in said
    assert "install = " not in said


def test_uvs_older_spelling_of_the_dev_group_is_taken(stranger, init):
    said = init({"pyproject.toml": PROJECT + "[tool.uv]\ndev-dependencies = ['pytest-mock']", **FLAT, **TEST})
    assert load(stranger.root).settings.groups == ("dev",)
    assert "Nothing was taken" not in said


def test_a_stale_lock_is_a_to_do(stranger, init):
    said = init({"pyproject.toml": PROJECT + "dependencies = ['six']", "uv.lock": LOCK, **FLAT})
    assert "uv.lock is stale: it lacks six" in said
    assert load(stranger.root).settings.lock is None


def test_extras_that_setup_py_computes_are_found_without_running_it(stranger, init):
    setup = """
        raise SystemExit
        extras = {"base": ["pytest"]}
        extras["testing"] = extras["base"] + ["six"]
        extras.update(test_plots=["matplotlib", "six"])
        setup(name="thing", packages=["thing"], extras_require=extras)
    """
    said = init({"setup.py": setup, "pyproject.toml": "build-system.requires = ['torch<2.5']", **FLAT})
    (cell,) = load(stranger.root).cells
    assert (cell.settings.extras, cell.torch, cell.cuda) == (("testing",), "2.4", "")
    assert '"test_plots" has matplotlib\n' in said


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("'^0.2.3'", "a>=0.2.3,<0.3"),
        ("'~1.2.3'", "a>=1.2.3,<1.3"),
        ("'1.2.*'", "a==1.2.*"),
        ("'^3 || ^1.5'", "a>=1.5,<4"),
        ("{ version = '*', extras = ['b'], python = '<3.11' }", "a[b] ; (python_version < '3.11')"),
        ("[{ version = '1', platform = 'linux' }]", "a==1 ; (sys_platform == 'linux')"),
        ("{ git = 'git@example.com:a.git', tag = 'v1' }", "a @ git+ssh://git@example.com/a.git@v1"),
        ("{ path = '/nowhere/../a' }", "a @ file:///a"),
    ],
)
def test_poetrys_groups_are_read_as_standard_requirements(tmp_path, written, expected):
    file = tmp_path / "pyproject.toml"
    file.write_text(f"[tool.poetry]\ndev-dependencies.a = {written}\ngroup.Test.include-groups = ['dev']")
    assert [line.text for line in pyproject.groups(file, ["test"])] == [expected]
    with pytest.raises(UsageError, match="Did you mean 'test'"):
        pyproject.groups(file, ["tests"])


def test_a_poetry_project_without_a_package_names_its_groups(stranger, init):
    tables = (
        "[tool.poetry]\npackage-mode = false\ndependencies.six = '^1'\ngroup.test.dependencies.pytest = '*'"
    )
    assert "To do" not in init({"pyproject.toml": tables, **FLAT})
    assert load(stranger.root).settings.groups == ("test", "main")


def test_markers_get_a_to_do_and_no_suite_that_would_run_them_on_every_pull_request(stranger, init):
    files = {
        "pytest.ini": "[pytest]\naddopts = -m 'not slow'\nmarkers =\n two_gpus: a pair\n unused",
        "tests/test_a.py": "@mark.slow\n@mark.two_gpus\ndef test_a(): pass",
    }
    assert "these markers: slow, two_gpus." in init(files)
    assert [suite.pytest for suite in load(stranger.root).suites.values()] == [("tests",)]


@pytest.fixture
def monorepo(stranger):
    for name, needs in {"core": "", "extra": "dependencies = ['core']"}.items():
        files = {
            "pyproject.toml": PROJECT.replace("thing", name) + needs,
            f"src/{name}/__init__.py": "",
            **TEST,
        }
        stranger.write({f"libs/{name}/{path}": text for path, text in files.items()})
    subprocess.run(["git", "init", "-q"], cwd=stranger.root, check=True)
    return stranger.root


def test_the_root_of_a_monorepo_names_its_packages_which_come_from_the_checkout(monorepo, init):
    assert "Run init in: libs/core, libs/extra" in init({})
    assert not (monorepo / "citasks").exists()
    init({}, "libs/extra")
    assert load(monorepo / "libs/extra").settings.install == ("../core",)


@pytest.mark.parametrize(
    ("provider", "file"),
    {
        "github": ".github/workflows/citasks-libs-core.yml",
        "azure": "azure-pipelines-libs-core.yml",
        "gitlab": ".gitlab/citasks-libs-core.yml",
        "buildkite": ".buildkite/pipeline-libs-core.yml",
        "jenkins": "Jenkinsfile.libs-core",
        "circleci": ".circleci/config.yml",
    }.items(),
)
def test_a_subfolders_pipeline_file_is_at_the_root_and_works_in_the_subfolder(monorepo, init, provider, file):
    init({}, "libs/core", provider)
    text = (monorepo / file).read_text().replace('"', "")
    assert "libs/core/test-reports" in text
    assert any(f"{words} libs/core" in text for words in ("cd", "working-directory:", "workingDirectory:"))
    if provider in SCHEMAS:
        passes(BIN / "check-jsonschema", *SCHEMAS[provider], monorepo / file)


def test_in_an_adopted_project_the_last_line_says_what_to_do_with_the_pipeline_file(init):
    def last_line(provider, files=None):
        return init(files or {}, provider=provider).splitlines()[-1]

    assert last_line("circleci", TEST).startswith("  python3 -m citasks nox")
    assert last_line("github") == (
        "Commit and push .github/workflows/citasks.yml and .github/workflows/citasks.scheduled.yml. "
        "Then make its job `report` the required check."
    )
    assert "keep .github/workflows/citasks.yml as it is" in init({}, provider="github")
    assert "In Azure DevOps, create a pipeline from azure-pipelines.yml." in last_line("azure")
    theirs = last_line("jenkins", {"Jenkinsfile": "node {}"})
    assert theirs.startswith('Deal with each "To do" above. Commit and push Jenkinsfile.')
    broken = last_line("gitlab", {"pyproject.toml": "[tool.citasks]\nshard = 1"})
    assert broken.endswith("No pipeline file was written.")
