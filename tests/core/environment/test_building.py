"""Each command builds the wheel and finds it freshly installed, and a compiler's cache makes that cheap."""

import base64
import hashlib
import os
import shutil
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest

from citasks.core.base import process
from citasks.core.base.errors import CitasksError
from citasks.core.environment import build, sources
from citasks.core.environment.prepare import Options, prepare_environment
from citasks.core.environment.wheel_metadata import read_wheel
from tests.core.environment.conftest import Project, evaluate
from tests.core.environment.packages import BACKEND, wheel
from tests.core.environment.test_wheels import GIT, commit
from tests.workspace import Workspace, need

EXTENSION = {
    "setup.py": """
        from setuptools import Extension, setup
        setup(packages=["pkg"], ext_modules=[Extension("pkg.native", ["csrc/a.c"])])
    """,
    "csrc/a.c": '#include <Python.h>\n#include "a.h"\nint value = VALUE;',
    "csrc/a.h": "#define VALUE 1",
    "pkg/__init__.py": "",
}
NATIVE_VALUE = "ctypes.c_int.in_dll(ctypes.CDLL(glob.glob(pkg.__path__[0] + '/*.so')[0]), 'value').value"


@pytest.fixture
def command(project, monkeypatch):
    """Prepares the environment as a new command would."""

    def prepare(settings="", **options):
        monkeypatch.setenv(process.COMMAND, "")
        return project.prepare(settings, **options)

    project.with_package()
    return prepare


def record_at_build(project, expression):
    project.write({"backend.py": f"import os\nopen('pkg/made.txt', 'w').write({expression})\n{BACKEND}"})


def made(environment):
    return evaluate(environment, "pkg", "open(pkg.__path__[0] + '/made.txt').read()")


def installed(environment):
    return Path(evaluate(environment, "pkg", "pkg.__path__[0]"))


def test_a_file_outside_the_project_reaches_the_next_wheel(project, command, tmp_path):
    record_at_build(project, f"open('{tmp_path}/abi.h').read()")
    for abi in "12":
        project.write({"../abi.h": abi})
        assert made(command()) == abi


def test_reuse_wheel_builds_only_for_other_sources_or_variables(project, command, monkeypatch):
    record_at_build(project, "os.urandom(8).hex()")
    first = made(command("reuse-wheel = true"))
    monkeypatch.setenv("OLDPWD", "/elsewhere")
    assert made(command("reuse-wheel = true")) == first
    monkeypatch.setenv("ANY_NAME", "1")
    second = made(command("reuse-wheel = true"))
    project.write({"tests/test_a.py": ""})
    assert len({first, second, made(command("reuse-wheel = true"))}) == 3


def test_a_damaged_wheel_is_not_reused(command, tmp_path):
    home = command("reuse-wheel = true").python.parent.parent
    os.truncate(next(tmp_path.glob("cache/wheels/*/*.whl")), 99)
    shutil.rmtree(home)
    assert evaluate(command("reuse-wheel = true"), "pkg", "pkg.VALUE") == "1"


def test_many_commands_do_not_grow_the_cache(command, tmp_path):
    for _ in range(6):
        command()
    assert len(list(tmp_path.glob("cache/wheels/*/*.whl"))) == 4
    assert not list(tmp_path.glob("cache/builds/**/*.py"))


def test_a_long_build_names_the_remedies_once(command, monkeypatch, capsys):
    monkeypatch.setattr(build, "LONG_BUILD_SECONDS", 0)
    build._advise_on_long_builds.cache_clear()
    command()
    command()
    advice = capsys.readouterr().err
    assert advice.count("reuse-wheel") == advice.count("With ccache") == 1


def test_the_fingerprint_follows_content_and_not_times(tmp_path):
    first = wheel(tmp_path / "a", "pkg", "1", files={"pkg/a.py": "a < b"})
    edited = wheel(tmp_path / "b", "pkg", "1", files={"pkg/a.py": "a > b"})
    with zipfile.ZipFile(first) as source, zipfile.ZipFile(tmp_path / "old.whl", "w") as older:
        for name in reversed(source.namelist()):
            older.writestr(zipfile.ZipInfo(name, (2001, 1, 1, 0, 0, 0)), source.read(name))
    fingerprint = read_wheel(first).fingerprint
    assert read_wheel(tmp_path / "old.whl").fingerprint == fingerprint != read_wheel(edited).fingerprint


def test_an_edit_of_the_installed_package_does_not_survive(command):
    module = installed(command()) / "__init__.py"
    before = module.stat()
    module.write_text("VALUE = 2\n")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert evaluate(command(), "pkg", "pkg.VALUE") == "1"


def test_bytecode_of_an_undone_edit_does_not_survive(command, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    environment = command()
    module = next(environment.python.parent.parent.glob("lib/*/site-packages/pkg/__init__.py"))
    for value in "21":
        module.write_text(f"VALUE = {value}\n")
        os.utime(module, (1e9, 1e9))
        assert evaluate(environment, "pkg", "pkg.VALUE") == "2"
    assert evaluate(command(), "pkg", "pkg.VALUE") == "1"


def test_an_unedited_module_keeps_its_bytecode_after_an_edit(project, command, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    project.write({"pkg/other.py": ""})
    bytecode = Path(evaluate(command(), "pkg.other", "pkg.other.__cached__"))
    command()
    compiled = bytecode.read_bytes()
    project.write({"pkg/__init__.py": "VALUE = 2\n"})
    assert evaluate(command(), "pkg.other", "pkg.VALUE") == "2"
    assert bytecode.read_bytes() == compiled


def test_an_edit_is_installed_with_its_mode_and_its_record(project, command, monkeypatch):
    project.write({"pkg/tool.sh": "echo 1"})
    (project.root / "pkg/tool.sh").chmod(0o755)
    folder = installed(command())
    project.write({"pkg/tool.sh": "echo 2"})
    monkeypatch.setattr("uv.find_uv_bin", lambda: pytest.fail("uv was started"))
    command()
    assert project.run("sh", "-c", folder / "tool.sh").expect(0).stdout == "2\n"
    (recorded,) = (
        file for file in PathDistribution(folder.parent / "pkg-1.0.dist-info").files if file.name == "tool.sh"
    )
    assert base64.urlsafe_b64decode(f"{recorded.hash.value}=") == hashlib.sha256(b"echo 2").digest()


def test_an_edit_does_not_hide_a_change_to_the_installed_metadata(project, command):
    metadata = installed(command()).parent / "pkg-1.0.dist-info/METADATA"
    original = metadata.read_text()
    metadata.write_text(f"{original}Summary: tampered\n")
    project.write({"pkg/__init__.py": "VALUE = 2"})
    assert evaluate(command(), "pkg", "pkg.VALUE") == "2"
    assert metadata.read_text() == original


def test_a_new_mode_and_an_edited_entry_point_are_installed(project, command):
    points = "wheel.write('points.txt', info + 'entry_points.txt')\n        wheel.writestr(info + \"RECORD\""
    project.write({"backend.py": BACKEND.replace('wheel.writestr(info + "RECORD"', points)})
    for script in ("old", "new"):
        project.write({"points.txt": f"[console_scripts]\n{script} = pkg:main"})
        scripts = command().python.parent
    assert ((scripts / "old").exists(), (scripts / "new").exists()) == (False, True)
    (project.root / "pkg/__init__.py").chmod(0o755)
    assert os.access(installed(command()) / "__init__.py", os.X_OK)


def test_files_added_to_the_installed_package_do_not_survive(command):
    folder = installed(command())
    added = [folder / name for name in ("extra.py", "generated/deep/a.py", "__pycache__/kernel.nbi")]
    for path in added:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    command()
    assert not [path for path in (*added, folder / "generated") if path.exists()]


def test_an_addition_in_the_users_own_interpreter_is_set_aside(project, command, tmp_path):
    project.run(sys.executable, "-m", "venv", "--without-pip", "../image").expect(0)
    folder = installed(command(in_place=tmp_path / "image/bin/python"))
    (folder / "mine.py").write_text("kept")
    command(in_place=tmp_path / "image/bin/python")
    assert {path.name: path.read_text() for path in folder.glob("mine*")} == {"mine.py.~1~": "kept"}


def test_a_requirement_that_the_backend_no_longer_asks_for_is_gone(project, command, index):
    index.add("late", "1")
    backend = BACKEND.replace("    name =", "    import late\n    name =")
    project.write({"backend.py": f"{backend}\nget_requires_for_build_wheel = lambda settings: ['late']"})
    command()
    project.write({"backend.py": backend})
    with pytest.raises(CitasksError, match="No module named 'late'"):
        command()


def test_the_builds_environment_is_kept_and_has_nothing_of_the_cell(project, command, index, capsys):
    project.header = project.header.replace("requires = []", 'requires = ["numpy"]')
    record_at_build(project, "__import__('numpy').__version__")
    settings = 'install = ["numpy"]\npin = ["numpy<2"]'
    command(settings)
    index.requests.clear()
    capsys.readouterr()
    assert made(command(settings)) == "2.1.0"
    assert (index.requests, "installing" in capsys.readouterr().out) == ([], False)


def test_uvs_settings_for_builds_reach_the_backend(project, command):
    note = "    open('pkg/made.txt', 'w').write(f'{sorted(config_settings.items())} {os.environ[\"OPS\"]}')\n"
    project.header += '[project]\nname = "pkg"\n'
    project.write(
        {
            "backend.py": BACKEND.replace("    name =", f"{note}    name ="),
            "uv.toml": """
                config-settings = { a = "1" }
                config-settings-package = { pkg = { b = ["2", "3"] } }
                extra-build-variables = { pkg = { OPS = "on" } }
            """,
        }
    )
    assert made(command()) == "[('a', '1'), ('b', ['2', '3'])] on"


def test_ccache_compiles_only_edited_native_code(project, command, monkeypatch, tmp_path):
    need("ccache")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("UV_CACHE_DIR")
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setenv("CCACHE_STATSLOG", str(tmp_path / "outcomes"))
    project.header = '[project]\nname = "pkg"\nversion = "1"\n'
    for edits, value, misses in (
        (EXTENSION, "1", 1),
        ({"pkg/__init__.py": "EDITED = 1"}, "1", 1),
        ({"csrc/a.h": "#define VALUE 2"}, "2", 2),
    ):
        project.write(edits)
        assert evaluate(command(), "ctypes, glob, pkg", NATIVE_VALUE) == value
        assert (tmp_path / "outcomes").read_text().splitlines().count("cache_miss") == misses


@pytest.mark.parametrize("words", [["sh", "ci/setup.sh"], ["python", "-m", "ci.helper"]])
def test_post_install_runs_again_after_an_edit_to_any_file(project, index, words):
    index.add("pip", "24.0")
    project.write({"ci/setup.sh": "python ci/helper.py", "ci/helper.py": ""})
    project.prepare(f"post-install = [{words}]")
    project.write({"ci/helper.py": "raise SystemExit('broken')"})
    with pytest.raises(CitasksError, match="broken"):
        project.prepare(f"post-install = [{words}]")


@pytest.mark.parametrize("editable", [False, True])
def test_post_install_runs_again_after_an_edit_to_untracked_data(project, index, editable):
    index.add("pip", "24.0")
    project.write({"gen.py": "import json; json.load(open('model.json'))"})
    cell = project.cell('post-install = [["python", "gen.py"]]')
    commit(project)
    project.write({"model.json": "{}"})
    with prepare_environment(cell, Options(editable=editable)):
        project.write({"model.json": "{"})
    with (
        pytest.raises(CitasksError, match="JSONDecodeError"),
        prepare_environment(cell, Options(editable=editable)),
    ):
        pass


def test_post_install_that_only_calls_pip_outlasts_an_edit(project, index, capsys):
    index.add("pip", "24.0", files={"pip/__main__.py": ""})
    for text in "12":
        project.write({"notes.py": text})
        project.prepare('post-install = [["python", "-m", "pip", "install", "--no-deps", "six==1.16.0"]]')
    assert capsys.readouterr().out.count("post-install:") == 1


def test_post_install_runs_again_after_an_edit_to_an_ignored_file(project, index, capsys):
    index.add("pip", "24.0")
    script = "import json; json.dump(json.load(open('local/in.json')), open('local/out.json', 'w'))"
    project.write({"gen.py": script, ".gitignore": "local/", "local/in.json": "{}"})
    settings = 'post-install = ["python gen.py"]'
    project.cell(settings)
    commit(project)
    project.prepare(settings)
    project.prepare(settings)
    assert capsys.readouterr().out.count("post-install:") == 1
    project.write({"local/in.json": "{{"})
    with pytest.raises(CitasksError, match="JSONDecodeError"):
        project.prepare(settings)


def test_an_ignored_output_that_is_written_again_changes_nothing(project, index, capsys):
    index.add("pip", "24.0")
    project.write({"gen.py": "open('out.txt', 'w').write('same')", ".gitignore": "out.txt"})
    settings = 'post-install = ["python gen.py"]'
    project.cell(settings)
    commit(project)
    project.prepare(settings)
    project.write({"out.txt": "same"})  # as the command does for another environment
    project.prepare(settings)
    assert capsys.readouterr().out.count("post-install:") == 1


@pytest.mark.parametrize(
    ("arguments", "sees_the_project"),
    [
        ("flash-attn --no-build-isolation", False),
        ("-U six[all]==1.16.0 -i http://127.0.0.1/simple", False),
        ("six -f wheels", True),
        ("six --target vendor", True),
        ("six-1-py3-none-any.whl", True),
        ("-e .", True),
    ],
)
def test_pip_depends_on_the_project_exactly_if_it_can_see_it(
    project, index, capsys, arguments, sees_the_project
):
    index.add(
        "pip", "24.0", files={"pip/__main__.py": "import os; print('sees', os.path.exists('notes.py'))"}
    )
    for text in "12":
        project.write({"notes.py": text})
        project.prepare(f'post-install = ["python -m pip install {arguments}"]')
    assert capsys.readouterr().out.count(f"sees {sees_the_project}") == (2 if sees_the_project else 1)


def test_a_workspace_member_sees_the_files_above_it_and_the_repository(project, tmp_path):
    folder = Project(tmp_path / "repository/project", project.tools)
    folder.with_package()
    script = """
        import os, pathlib
        version = (pathlib.Path(__file__).absolute().parent.parent / "VERSION").read_text()
        open("pkg/made.txt", "w").write(version + open("../README.md").read() + open("LICENSE").read())
        os.system("git describe --tags --dirty >> pkg/made.txt")
    """
    above = {"../VERSION": "1 ", "../README.md": "a ", "../LICENSE": "MIT "}
    folder.write({"backend.py": f"import setup\n{BACKEND}", "setup.py": script, **above})
    folder.cell()
    (folder.root / "LICENSE").symlink_to("../LICENSE")
    repository = Workspace(folder.root.parent, folder.tools)
    commit(repository)
    repository.run(*GIT, "tag", "v1").expect(0)
    assert made(folder.prepare()) == "1 a MIT v1"
    folder.write({"../VERSION": "2 "})
    assert made(folder.prepare()) == "2 a MIT v1-dirty"


@pytest.mark.parametrize("state", ["no git", "tracked", "untracked", "ignored"])
def test_untracked_files_of_any_kind_are_sources(isolated, tmp_path, state):
    folder = Workspace(tmp_path / "repository/project", tmp_path / "tools")
    repository = Workspace(folder.root.parent, folder.tools)
    folder.write({"setup.py": ""})
    repository.write({".gitignore": "*_pb2.py\n" + "project\n" * (state == "ignored")})
    if state != "no git":
        commit(repository)
    if state == "untracked":
        repository.run(*GIT, "rm", "-r", "--cached", "project").expect(0)
    names = ["pkg/__init__.py", "pkg/api_pb2.py", "model.json", "logs/a.log", "data/a.npy", "nested/lib/a.c"]
    others = ["env/pyvenv.cfg", "env/a.py", "conda/conda-meta/history", "conda/a.py", "build/a.py"]
    folder.write(dict.fromkeys(names + others, ""))
    folder.run("git", "init", "nested").expect(0)
    assert set(sources.of_folder(folder.root).names) == {"setup.py", *names}


def test_untracked_files_beyond_the_limit_are_left_out_and_named(isolated, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("citasks.core.environment.untracked.LIMIT_FILES", 3)
    folder = Workspace(tmp_path / "project", tmp_path / "tools")
    folder.write({"setup.py": "", "pkg/__init__.py": "", "tracked.bin": ""})
    commit(folder)
    folder.write(
        dict.fromkeys(["model.json", "last.ckpt", "pkg/a.bin", *(f"images/{n}" for n in "1234")], "")
    )
    for name in ("tracked.bin", "last.ckpt", "pkg/a.bin"):
        os.truncate(folder.root / name, 200_000_000)
    found = sources.of_folder(folder.root, "pkg").names
    assert found == ("model.json", "pkg/__init__.py", "pkg/a.bin", "setup.py", "tracked.bin")
    assert "those in last.ckpt, images are left out" in capsys.readouterr().err
