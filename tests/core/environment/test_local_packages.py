"""[tool.uv] is followed, and each local package is treated as the project is."""

import json
import sys

import pytest

from citasks.core.base.errors import CitasksError, UsageError
from tests.core.environment.conftest import OLD, evaluate
from tests.core.environment.packages import BACKEND, BUILD_SYSTEM
from tests.core.environment.test_locks import declare, lock_as


def library(project, folder, name, *requires, value=1, rest="", script=""):
    project.write(
        {
            f"{folder}/pyproject.toml": f'{BUILD_SYSTEM}[project]\nname = "{name}"\nversion = "1.0"\n'
            f"dependencies = {list(requires)}\n{rest}",
            f"{folder}/backend.py": script + BACKEND.replace("pkg", name),
            f"{folder}/METADATA": "".join(f"Requires-Dist: {each}\n" for each in requires),
            f"{folder}/{name}/__init__.py": f"VALUE = {value}\n",
        }
    )


WORKSPACE = """
[tool.uv.workspace]
members = ["libs/*"]
[tool.uv.sources]
core = { workspace = true }
base = { workspace = true }
"""


@pytest.mark.parametrize("locked", [False, True])
def test_members_come_from_the_checkout_and_are_guarded(project, index, locked):
    for name in ("core", "base"):
        index.add(name, "9.0")
    library(project, "libs/core", "core", "base", "wheel")
    library(project, "libs/base", "base")
    library(project, "libs/idle", "idle")
    declare(project, "core", rest=WORKSPACE)
    key = lock_as("uv.lock", project, index) if locked else ""
    check = "import base; assert 'site-packages' in base.__file__ and base.VALUE == 1"
    project.cell(f'{key}suites.a = {{ cwd = "libs/base", command = ["python", "-c", "{check}"] }}')
    project.nox().expect(0)
    (report,) = project.root.glob("test-reports/*/environment.json")
    assert json.loads(report.read_text())["packages"] == {
        "base": "1.0",
        "core": "1.0",
        "pkg": "1.0",
        "wheel": "0.40",
    }
    library(project, "libs/base", "base", value=2)
    assert "building" not in project.nox().expect(1).text


def test_a_member_that_only_a_published_package_asks_for_is_the_checkouts_too(project, index):
    index.add("base", "9.0")
    index.add("plugin", "1", "base")
    library(project, "libs/base", "base", "wheel")
    declare(project, "plugin", rest=WORKSPACE)
    assert project.prepare().record.packages == {"base": "1.0", "pkg": "1.0", "plugin": "1", "wheel": "0.40"}
    with pytest.raises(CitasksError, match="`pin` asks for base>2, and the checkout has base 1"):
        project.prepare('pin = ["base>2"]')


def test_a_members_own_configuration_finds_the_workspace_above_it(project, index):
    library(project, "../libs/core", "core")
    project.write({"../pyproject.toml": WORKSPACE.replace('"libs/*"', '"libs/*", "project"')})
    declare(project, "core")
    assert project.prepare().record.packages == {"core": "1.0", "pkg": "1.0"}


def test_a_root_that_is_no_package_installs_its_dependencies_and_those_of_virtual_members(project, index):
    library(project, "libs/core", "core", "wheel", rest="[tool.uv]\npackage = false")
    head = f'[project]\nname = "root"\nversion = "1"\ndependencies = ["core"]\n{WORKSPACE}'
    project.configure(head := head.replace("base = { workspace = true }", ""))
    key = lock_as("uv.lock", project, index)
    assert project.prepare(f"{key}{head}").record.packages == {"wheel": "0.40"}


@pytest.mark.parametrize("how", ["install", "source", "metadata", "made absolute by the build"])
def test_a_local_dependency_is_built_from_a_copy_and_follows_each_edit(project, index, how):
    index.add("dep", "9.0")
    library(project, "../dep", "dep", script="open('litter', 'w')\n")
    url = (project.root.parent / "dep").as_uri()
    source = '[tool.uv.sources]\ndep = { path = "../dep" }' if how == "source" else ""
    declare(project, *{"source": ["dep"], "metadata": [f"dep @ {url}"]}.get(how, ()), rest=source)
    if "build" in how:  # as Poetry and hatch do
        line = "f'Requires-Dist: dep @ {pathlib.Path(\"../dep\").resolve().as_uri()}'"
        project.write({"backend.py": f"import pathlib\nopen('METADATA', 'w').write({line})\n{BACKEND}"})
    key = 'install = ["../dep"]' if how == "install" else ""
    project.write({"../dep/dep/gone.py": ""})
    assert evaluate(project.prepare(key), "dep.gone", "dep.VALUE") == "1"
    project.write({"../dep/dep/__init__.py": "VALUE = 2\n"})
    (project.root.parent / "dep/dep/gone.py").unlink()
    environment = project.prepare(key)
    assert (
        evaluate(environment, "dep, pkgutil", "dep.VALUE, list(pkgutil.iter_modules(dep.__path__))") == "2 []"
    )
    assert not (project.root.parent / "dep/litter").exists()


def test_no_wheel_under_test_is_left_in_uvs_cache(project, tmp_path):
    library(project, "dep", "dep")
    project.with_package()
    project.prepare('install = ["./dep", "wheel"]')
    assert {path.name for path in tmp_path.glob("uv/archive-*/*/*.dist-info")} == {"wheel-0.40.dist-info"}


BUILT_WITH = "import torch\nopen('{}/built.py', 'w').write('WITH = %r' % torch.__version__)\n"


@pytest.mark.parametrize(("key", "bound"), [('pin = ["torch<1.12"]', ""), ("", "<1.12")])
def test_a_build_that_only_requires_torch_gets_the_one_that_is_installed(project, key, bound):
    declare(project, f"torch{bound}")
    project.header = project.header.replace("requires = []", 'requires = ["torch"]')
    project.write({"backend.py": BUILT_WITH.format("pkg") + BACKEND})
    assert (
        evaluate(project.prepare(key), "pkg.built, torch", "pkg.built.WITH, torch.__version__")
        == "1.11.0 1.11.0"
    )


def test_a_local_extension_is_built_against_the_cells_torch_whatever_its_sources_say(project, index):
    index.add_torch("1.11.0+cu113", cuda="11.3", at="gpu")
    tie = f"""
        [tool.uv]
        sources.torch.index = "gpu"
        index = [{{ name = "gpu", url = "{index.url("gpu")}", explicit = true }}]
    """
    library(project, "ops", "ops", "torch", rest=tie, script=BUILT_WITH.format("ops"))
    file = project.root / "ops/pyproject.toml"
    file.write_text(file.read_text().replace("requires = []", 'requires = ["torch"]'))
    environment = project.prepare('install = ["./ops"]', python=OLD, torch="1.12.0")
    assert evaluate(environment, "ops.built, torch", "ops.built.WITH, torch.__version__") == "1.12.0 1.12.0"


def test_a_package_that_is_tied_to_an_index_comes_from_there_and_no_other_does(
    project, index, monkeypatch, tmp_path, capsys
):
    index.login = "ci:hunter2hunter2"
    monkeypatch.setenv("UV_INDEX_OWN_INDEX_USERNAME", "ci")
    monkeypatch.setenv("UV_INDEX_OWN_INDEX_PASSWORD", "hunter2hunter2")
    for name in ("tied", "wheel"):
        index.add(name, "5", at="private")
    index.add("tied", "9")
    index.add_torch("2.4.0+cu118", cuda="11.8", at="private")
    sources = '[tool.uv.sources]\ntied = { index = "own-index" }\ntorch = { index = "own-index" }\n'
    own = f'[[tool.uv.index]]\nname = "own-index"\nurl = "{index.url("private")}"\nexplicit = true'
    declare(project, "tied", "wheel", "torch", rest=sources + own)
    assert project.prepare().record.packages == {
        "pkg": "1.0",
        "tied": "5",
        "wheel": "0.40",
        "torch": "2.4.0+cu118",
    }
    assert project.prepare(python=OLD, torch="2.4").record.packages["torch"] == "2.4.0"
    assert "The cell chooses where torch comes from" in capsys.readouterr().err
    assert not [file for file in tmp_path.glob("cache/**/*.json") if "hunter2" in file.read_text()]


def test_a_projects_own_index_comes_before_the_default_one(project, index):
    index.add("inner", "1", at="own")
    index.add("inner", "99")
    declare(project, "inner", rest=f'[[tool.uv.index]]\nurl = "{index.url("own")}"')
    assert project.prepare().record.packages["inner"] == "1"
    with pytest.raises(CitasksError, match="No solution found"):
        project.prepare('pin = ["inner>1"]')


def test_constraints_and_overrides_hold_unless_the_cell_decides(project, index, capsys):
    index.add("strict", "1", "setuptools<70", "unwanted")
    limits = """
        [tool.uv]
        constraint-dependencies = ["numpy<2", "torch>=2"]
        override-dependencies = ["setuptools>=80", "unwanted; sys_platform == 'never'", "torch==2.4.0"]
        no-build-isolation-package = ["strict"]
    """
    declare(project, "strict", "numpy", rest=limits)
    assert project.prepare().record.packages == {
        "pkg": "1.0",
        "strict": "1",
        "numpy": "1.22.0",
        "setuptools": "80.0",
    }
    assert "not followed: no-build-isolation-package." in capsys.readouterr().err
    packages = project.prepare('pin = ["setuptools<75"]', python=OLD, torch="1.11").record.packages
    assert (packages["setuptools"], packages["torch"]) == ("69.0", "1.11.0")


def test_constraints_on_builds_hold(project):
    declare(project, rest='[tool.uv]\nbuild-constraint-dependencies = ["setuptools<70"]')
    project.header = project.header.replace("requires = []", 'requires = ["setuptools"]')
    project.write({"backend.py": BUILT_WITH.format("pkg").replace("torch", "setuptools") + BACKEND})
    assert evaluate(project.prepare(), "pkg.built", "pkg.built.WITH") == "69.0"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{ workspace = true }", "there is no member of the workspace 'dep'"),
        ('{ index = "typo" }', "there is no index 'typo'"),
        ('{ path = "absent" }', "absent, which does not exist"),
        ('"../dep"', "of the wrong form"),
    ],
)
def test_a_source_that_leads_nowhere_is_an_error(project, index, source, message):
    index.add("dep", "9.0")
    declare(project, "dep", rest=f"[tool.uv.sources]\ndep = {source}")
    with pytest.raises(UsageError, match=message):
        project.prepare()


def test_uvs_variables_limit_the_resolution_beside_pin_and_follow_edits(project, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_CONSTRAINT", str(tmp_path / "limits.txt"))
    for version in ("1.17.0", "1.22.0"):
        project.write({"../limits.txt": f"numpy=={version}"})
        assert project.prepare('install = ["numpy"]\npin = ["wheel<1"]').record.packages == {"numpy": version}


def test_uvs_variables_change_neither_the_order_of_the_indexes_nor_the_cells_torch(
    project, index, monkeypatch
):
    monkeypatch.setenv("UV_INDEX_STRATEGY", "unsafe-best-match")
    index.add_torch("2.3.0+cpu", at="cpu", date="2025-01-01")
    key = f'torch-index = "{index.url("cpu")}"'
    assert project.prepare(key, torch="latest", cuda="cpu").record.torch == "2.3.0+cpu"
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2019-01-01")
    assert project.prepare(key, python=OLD, torch="2.3", cuda="cpu").record.torch == "2.3.0+cpu"
    with pytest.raises(CitasksError, match="as old as uv's own exclude-newer"):
        project.prepare('install = ["numpy"]')


def test_an_image_gets_the_member_that_only_a_published_package_asks_for(project, index, tmp_path, capsys):
    index.add("base", "9.0")
    index.add("plugin", "1", "base")
    library(project, "libs/base", "base")
    declare(project, "plugin", rest=WORKSPACE)
    project.run(sys.executable, "-m", "venv", "--without-pip", "../image").expect(0)
    for _ in range(2):
        capsys.readouterr()
        assert project.prepare(in_place=tmp_path / "image/bin/python").record.packages["base"] == "1.0"
    assert capsys.readouterr().out.startswith("reusing")


def test_a_member_that_a_requirement_file_makes_editable_is_installed(project):
    library(project, "libs/core", "core")
    hook = "\ndef build_editable(*arguments, **options):\n    return build_wheel(*arguments)\n"
    project.write({"libs/core/backend.py": BACKEND.replace("pkg", "core") + hook})
    declare(project, "core", rest=WORKSPACE)
    assert project.prepare('install = ["-e libs/core"]').record.packages == {"core": "1.0", "pkg": "1.0"}


@pytest.mark.parametrize("requires", [["lib"], ["lib", "torch"]], ids=["isolated", "against torch"])
def test_an_edit_to_a_local_build_requirement_builds_the_project_again(project, requires):
    declare(project, rest='[tool.uv.sources]\nlib = { path = "tools/lib" }')
    project.header = project.header.replace("requires = []", f"requires = {requires}")
    project.write(
        {
            "backend.py": BUILT_WITH.format("pkg").replace("torch", "lib").replace("__version__", "VALUE")
            + BACKEND
        }
    )
    for value in "12":
        library(project, "tools/lib", "lib", value=value)
        assert evaluate(project.prepare(), "pkg.built", "pkg.built.WITH") == value


def test_an_extension_is_built_again_for_what_its_build_imports(project, index):
    for version in "12":
        index.add("headers", version)
    declare(project)
    script = "import torch\n" + BUILT_WITH.format("pkg").replace("torch", "headers")
    project.write({"setup.py": script, "backend.py": f"exec(open('setup.py').read())\n{BACKEND}"})
    for version in "12":
        environment = project.prepare(f'install = ["headers=={version}"]', torch="2.4.0")
        assert evaluate(environment, "pkg.built", "pkg.built.WITH") == version


def test_settings_of_a_later_uv_are_named_or_let_be(project, index, capsys):
    scoped = 'override-dependencies = [{ package = { name = "top" }, dependencies = ["wheel<1"] }]'
    declare(project, "wheel", rest=f'[tool.uv]\n{scoped}\nindex = [{{ url = "{index.url()}", new = true }}]')
    assert "wheel" in project.prepare().record.packages
    assert "not followed: the tables in override-dependencies." in capsys.readouterr().err
