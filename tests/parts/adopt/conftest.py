import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.workspace import BIN, REPOSITORY, Workspace

USUAL_RULES = "data/\nparts/\ncore\ncoverage/\n"


class Stranger(Workspace):
    """A project that has not heard of citasks."""

    def init(self, *arguments):
        return self.run(sys.executable, REPOSITORY / "citasks", "init", *arguments)

    def wheel_contents(self):
        """Built from a copy, as the project's own release job would build it."""
        copy = shutil.copytree(self.root, self.root.with_name("copy"))
        self.run(BIN / "uv", "build", "-q", "--wheel", "--python", sys.executable, copy).expect(0)
        with zipfile.ZipFile(next(copy.glob("dist/*.whl"))) as wheel:
            names = sorted(wheel.namelist())
        shutil.rmtree(copy)
        return names


@pytest.fixture
def stranger(isolated, tmp_path):
    return Stranger(tmp_path / "stranger", tmp_path / "tools")


@pytest.fixture(scope="session")
def source_repository(tmp_path_factory):
    """citasks' own sources, committed to a git repository elsewhere, which then ignores usual names."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(REPOSITORY / "citasks", folder / "citasks", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, folder)
    commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm all"
    subprocess.run(commit, shell=True, cwd=folder, check=True)
    (folder / ".gitignore").write_text(USUAL_RULES)
    subprocess.run(commit, shell=True, cwd=folder, check=True)
    return folder
