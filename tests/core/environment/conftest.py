import subprocess

import pytest

from citasks.core.config.load import load
from citasks.core.environment.prepare import prepare_environment
from citasks.core.environment.recipe import Options
from tests.core.environment.packages import BACKEND, BUILD_SYSTEM, Index
from tests.workspace import Workspace, need_python

OLD = "3.8"  # a Python that old torch has wheels for


@pytest.fixture
def index(isolated, tmp_path, monkeypatch):
    """The default index, with a few releases of the torch family that pair as the real ones do."""
    index = Index(tmp_path / "index")
    for torch, vision in [
        ("1.11.0", "0.12.0"),
        ("1.12.0", "0.13.0"),
        ("1.12.1", "0.13.1"),
        ("2.4.0", "0.19.0"),
    ]:
        index.add_torch(torch, cuda="10.2")
        index.add("torchvision", vision, f"torch=={torch}", "numpy")
    for name, versions in {"numpy": ["1.17.0", "1.22.0", "2.1.0"], "setuptools": ["69.0", "80.0"]}.items():
        for version in versions:
            index.add(name, version)
    index.add("wheel", "0.40")
    index.add("pytest", "8.0")
    monkeypatch.setenv("PIP_INDEX_URL", index.url())
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    yield index
    index.close()


class Project(Workspace):
    header = ""

    def with_package(self, metadata=""):
        self.write({"backend.py": BACKEND, "pkg/__init__.py": "VALUE = 1\n", "METADATA": metadata})
        self.header = BUILD_SYSTEM

    def cell(self, settings="", *, rest="", **axes):
        matrix = "".join(f'{axis} = "{value}"\n' for axis, value in axes.items())
        package = 'package = "pkg"\n' if self.header else ""
        block = f"[[tool.citasks.matrix]]\n{matrix}" if matrix else ""
        self.configure(f"{self.header}[tool.citasks]\n{package}{settings}\n{block}{rest}")
        if "python" in axes and "conda" not in settings:
            need_python(axes["python"])
        return load(self.root).cells[0]

    def prepare(self, settings="", *, refresh=False, in_place=None, **axes):
        with prepare_environment(self.cell(settings, **axes), Options(refresh, in_place)) as environment:
            return environment


@pytest.fixture
def project(index, tmp_path):
    return Project(tmp_path / "project", tmp_path / "tools").vendor()


@pytest.fixture
def packaged(project):
    """Its build needs a package from the index."""
    project.with_package("Requires-Dist: wheel\n")
    project.header = project.header.replace("requires = []", 'requires = ["setuptools"]')
    return project


def evaluate(environment, module, expression):
    """What the environment's own Python says, away from the checkout."""
    command = [environment.python, "-c", f"import {module}; print({expression})"]
    return subprocess.check_output(command, env=environment.variables, cwd="/", text=True).strip()
