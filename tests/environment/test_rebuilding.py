"""An edit is built only if the build depends on it, and the wheel is always that of a clean build."""

import base64
import csv
import hashlib
import os
import random
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from uv import find_uv_bin

from citasks.environment import opens
from citasks.environment.sources import of_folder
from citasks.environment.wheel_cache import wheel_of
from citasks.environment.wheel_patch import update_installed
from tests.environment.packages import BACKEND, BUILD_SYSTEM
from tests.environment.test_wheels import GIT, commit
from tests.workspace import Workspace, need

PYPROJECT = """
[project]
name = "pkg"
readme = "README.md"
dynamic = ["version"]
[tool.setuptools.dynamic]
version = { attr = "pkg.__version__" }
[tool.citasks]
"""
EXTENSION = {
    "pyproject.toml": PYPROJECT,
    "setup.py": """
        import runpy
        from setuptools import Extension, find_packages, setup
        flags = runpy.run_path("pkg/flags.py")["FLAGS"]
        extension = Extension("pkg._C", ["csrc/a.c"], extra_compile_args=flags)
        setup(packages=find_packages(), ext_modules=[extension])
    """,
    "csrc/a.c": '#include "a.h"\nint value = VALUE;',
    "csrc/a.h": "#define VALUE 1",
    "pkg/__init__.py": '__version__ = "1"',
    "pkg/flags.py": 'FLAGS = ["-g0"]',
    **dict.fromkeys(["pkg/ops.py", "README.md", "docs/a.md", "tests/test_a.py"], ""),
}


def members(path):
    with zipfile.ZipFile(path) as archive:
        found = {each.filename: (archive.read(each), each.external_attr) for each in archive.infolist()}
    return {name: facts for name, facts in found.items() if not name.endswith("/RECORD")}


class Folder(Workspace):
    builds = 0

    def with_backend(self, prelude="", **files):
        plain = dict.fromkeys(["pkg/__init__.py", "pkg/a.py", "docs/a.md", "tests/test_a.py"], "")
        self.write({"pyproject.toml": BUILD_SYSTEM, "backend.py": f"{prelude}\n{BACKEND}", **plain, **files})

    def build(self, source, into):
        self.builds += 1
        into.mkdir()
        code = f"import backend; backend.build_wheel({str(into)!r})"
        subprocess.run([sys.executable, "-SBc", code], cwd=source, check=True)

    def wheel(self, key=""):
        with ExitStack() as held:
            return wheel_of(of_folder(self.root), key, self.build, held)

    def rebuilds_for(self, files):
        before = self.builds
        self.write(files)
        self.wheel()
        return self.builds > before

    def read(self, member):
        return members(self.wheel().path)[member][0].decode().strip()


@pytest.fixture
def folder(isolated, tmp_path):
    return Folder(tmp_path / "repository/project", tmp_path / "tools")


def test_only_what_a_c_extension_depends_on_calls_the_compiler(folder, tmp_path, monkeypatch):
    need("cc")
    log = tmp_path / "compiled"
    (tmp_path / "cc").write_text(f'#!/bin/sh\necho >> {log}\nexec cc "$@"\n')
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    command = [find_uv_bin(), "build", "--quiet", "--wheel", f"--python={sys.executable}", "--out-dir"]
    folder.build = lambda source, into: subprocess.run([*command, into, source], check=True)
    folder.write(EXTENSION)
    commit(folder)

    def compiles(files):
        log.write_text("")
        folder.write(files)
        folder.wheel()
        return bool(log.read_text())

    assert compiles({})
    for name in ("docs/a.md", "docs/new.md", "tests/test_a.py", "tests/test_new.py", "pkg/ops.py", "a.log"):
        assert not compiles({name: "EDITED = 1"}), name
    assert not compiles({"pyproject.toml": f'{PYPROJECT}package = "pkg"'})
    patched, clean = folder.wheel().path, folder.wheel("clean").path
    assert members(patched) == members(clean)
    records = (zipfile.Path(each, "pkg-1.dist-info/RECORD").read_text() for each in (patched, clean))
    assert next(records).splitlines() == next(records).splitlines()
    for name, text in {
        "csrc/a.h": "#define VALUE 2",
        "pkg/__init__.py": '__version__ = "2"',
        "README.md": "Read me.",
        "pkg/flags.py": 'FLAGS = ["-g0", "-O1"]',
        "csrc/b.c": "",
    }.items():
        assert compiles({name: text}), name


def test_random_edits_give_the_wheel_of_a_clean_build(folder, tmp_path):
    folder.with_backend("open('pkg/made.txt', 'w').write(open('pkg/b.py').read() + open('VERSION').read())")
    fixed, loose = ["pkg/a.py", "pkg/b.py", "pkg/__init__.py", "VERSION"], ["pkg/sub/a.py", "docs/b.md"]
    folder.write(dict.fromkeys([*fixed, "docs/conf.py"], ""))
    chance, built = random.Random(0), 0
    for step in range(40):
        name, action = chance.choice([*fixed, *loose, "tests/test_a.py"]), chance.random()
        if action < 0.2 and name in loose:
            (folder.root / name).unlink(missing_ok=True)
        else:
            folder.write({name: chance.choice(["", "1", "2", "3", "4"])})
            (folder.root / name).chmod(0o755 if action > 0.95 else 0o644)
        built += folder.rebuilds_for({})
        clean = shutil.copytree(folder.root, tmp_path / f"clean{step}")
        folder.build(clean, clean / "out")
        assert members(folder.wheel().path) == members(next(clean.glob("out/*"))), step
    assert built < 25


@pytest.mark.parametrize(
    "prelude",
    [
        "import os; os.link('pkg/a.py', 'link'); open('pkg/b.txt', 'w').write('#' + open('link').read())",
        "import os; os.symlink('pkg/a.py', 'link'); open('pkg/b.txt', 'w').write('#' + open('link').read())",
        "open('pkg/a.cpython-311.so', 'w').write('compiled from a copy')",
        "class build_py: pass",
    ],
    ids=["hard link", "link", "twin", "own packing"],
)
def test_a_module_that_may_be_more_than_packed_is_built(folder, prelude):
    folder.with_backend(prelude, **{"pkg/a.py": "1"})
    folder.wheel()
    assert folder.rebuilds_for({"pkg/a.py": "2"})


def test_a_build_that_cannot_be_watched_depends_on_all_but_tests(folder, monkeypatch):
    monkeypatch.setattr(opens, "IN_Q_OVERFLOW", opens.IN_OPEN)
    folder.with_backend(NOTES="")
    folder.wheel()
    edited = ["tests/test_a.py", "NOTES", "pkg/a.py"]
    assert [folder.rebuilds_for({name: "1"}) for name in edited] == [False, True, True]


@pytest.mark.parametrize(("question", "notices"), [("describe --always --dirty", True), ("log", False)])
def test_uncommitted_edits_rebuild_once_and_only_if_git_tells_of_them(folder, question, notices):
    script = f"import os; os.system('git {question} > pkg/git.txt')"
    folder.with_backend("import setup", **{"setup.py": script})
    commit(folder)
    folder.wheel()
    assert folder.rebuilds_for({"pkg/a.py": "1"}) == notices == folder.read("pkg/git.txt").endswith("-dirty")
    assert not folder.rebuilds_for({"pkg/a.py": "2", "docs/a.md": "2"})
    assert folder.read("pkg/a.py") == "2"


def test_a_workspace_member_sees_the_files_above_it_and_the_repository(folder):
    script = """
        import os, pathlib
        version = (pathlib.Path(__file__).absolute().parent.parent / "VERSION").read_text()
        open("pkg/made.txt", "w").write(version + open("../README.md").read() + open("LICENSE").read())
        os.system("git describe --tags --dirty >> pkg/made.txt")
    """
    above = {"../VERSION": "1 ", "../README.md": "a ", "../LICENSE": "MIT "}
    folder.with_backend("import setup", **{"setup.py": script, **above})
    (folder.root / "LICENSE").symlink_to("../LICENSE")
    repository = Workspace(folder.root.parent, folder.tools)
    commit(repository)
    repository.run(*GIT, "tag", "v1").expect(0)
    assert folder.read("pkg/made.txt") == "1 a MIT v1"
    for version in "23":
        folder.write({"../VERSION": f"{version} "})
        assert folder.read("pkg/made.txt") == f"{version} a MIT v1-dirty"


@pytest.mark.parametrize("state", ["no git", "tracked", "untracked", "ignored"])
def test_data_and_logs_are_no_sources_and_generated_modules_are(folder, state):
    repository = Workspace(folder.root.parent, folder.tools)
    folder.write({"setup.py": "open('table.csv'); 'datasets>=2'", "MANIFEST.in": "graft assets\nprune data"})
    repository.write({".gitignore": "*_pb2.py\n" + "project\n" * (state == "ignored")})
    if state != "no git":
        commit(repository)
    if state == "untracked":
        repository.run(*GIT, "rm", "-r", "--cached", "project").expect(0)
    sources = ["pkg/__init__.py", "pkg/api_pb2.py", "pkg/data/a.npy", "table.csv", "assets/a.png", "NOTES"]
    sources += ["tools/make.py", "tools/template.txt", "tests/__init__.py", "nested/lib/a.c"]
    others = ["data/a.txt", "datasets/a.bin", "tools/a.ckpt", "tests/a.npy", "a.log", "wandb/run/train.py"]
    folder.write(dict.fromkeys(sources + others, ""))
    folder.run("git", "init", "nested").expect(0)
    assert set(of_folder(folder.root).names) == {"setup.py", "MANIFEST.in", *sources}


def test_an_installed_copy_is_updated_without_writing_through_links(folder, tmp_path):
    folder.with_backend()
    built, site = folder.wheel(), tmp_path / "site"
    command = [find_uv_bin(), "pip", "install", f"--python={sys.executable}", "--link-mode=hardlink"]
    command += [f"--cache-dir={tmp_path}/uv", "--target"]
    subprocess.run([*command, site, built.path], check=True)
    os.link(site / "pkg/a.py", tmp_path / "link")
    for text in ("print(1)", "print(2)", ""):
        folder.write({"pkg/a.py": text})
        wheel = folder.wheel()
        assert (wheel.origin, wheel.fingerprint == built.fingerprint) == (built.origin, not text)
        update_installed(wheel, site)
        assert (
            subprocess.check_output([sys.executable, "-c", "import pkg.a"], cwd=site)[:1]
            == text[6:7].encode()
        )
        assert (tmp_path / "link").read_text() == ""
        if text:
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
            rows = csv.reader((site / "pkg-1.0.dist-info/RECORD").read_text().splitlines())
            assert ["pkg/a.py", f"sha256={digest}", "8"] in rows
            subprocess.run([*command, tmp_path / "other", "--reinstall", wheel.path], check=True)


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 99)]
)
def test_a_damaged_wheel_is_made_again_and_a_touched_one_is_not(folder, damage):
    folder.with_backend()
    built = folder.wheel().path
    built.touch()
    assert not folder.rebuilds_for({"pkg/a.py": "1"})
    damage(folder.wheel().path)
    assert (folder.read("pkg/a.py"), folder.builds) == ("1", 1)
    damage(built)
    assert (folder.read("pkg/a.py"), folder.builds) == ("1", 2)


def test_many_edits_do_not_grow_the_cache(folder, tmp_path):
    folder.with_backend()
    for number in range(30):
        folder.rebuilds_for({"pkg/a.py": str(number), "METADATA": f"Summary: {number // 5}\n"})
    assert len(list(tmp_path.glob("cache/wheels/*"))) == 6 * 3  # each with two lock files
