"""What a run of one test costs beside tox + tox-uv and nox + pip, with the download caches warm.

Run: python benchmarks/environments.py [--skip-pip]   (it needs tox, tox-uv, g++, ccache and a Python 3.8)
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
sys.path.insert(0, str(REPOSITORY))

ROUNDS = {"nothing changed": 7, "environment deleted": 5, "its only module edited": 7, "one module edited": 7}
MODULES = 200  # in the last row, which is about the size of a small library
LAYER = """
class Layer{0}(torch.nn.Module):
    def __init__(self, width: int = {0}) -> None:
        super().__init__()
        self.inner = torch.nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.dim() != 2:
            raise ValueError(f"expected a matrix, got {{x.shape}}")
        return torch.relu(self.inner(x)) + x
"""
REQUIREMENTS = "torch==1.11.0 torchvision==0.12.0 numpy pandas scikit-learn matplotlib tensorboard pytest"

PACKAGE = {
    "src/tiny/__init__.py": "import torch\n\nEDIT = 0\n\ndef one():\n    return torch.ones(1).item()\n",
    "tests/test_one.py": "import tiny\n\ndef test_one():\n    assert tiny.one() == 1 and tiny.EDIT == 0\n",
    "requirements.txt": REQUIREMENTS.replace(" ", "\n"),
    "pyproject.toml": """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "tiny"
version = "1"
[tool.citasks]
package = "tiny"
requirements = ["requirements.txt"]
matrix = [{ python = "3.8", torch = "1.11" }]
suites.unit.pytest = ["tests"]
""",
}
NATIVE_FILES = 6
NATIVE_SOURCE = """
#include <Python.h>
#include <regex>

extern "C" int matches{0}(const char *text) {{ return std::regex_search(text, std::regex("a+{0}")); }}
"""
NATIVE_SETUP = """
from glob import glob
from setuptools import Extension, setup

setup(ext_modules=[Extension("tiny.native", sorted(glob("csrc/*.cpp")))])
"""
TOX = """
[testenv]
base_python = python3.8
package = wheel
deps = -r requirements.txt
commands = pytest tests
"""
NOX_AND_PIP = """
import nox

@nox.session(python="3.8", venv_backend="venv", reuse_venv=True)
def tests(session):
    session.install("-r", "requirements.txt", ".")
    session.run("pytest", "tests")
"""
CITASKS = """
import sys
from pathlib import Path
sys.path.insert(0, str(Path(__file__).parent))
from citasks.sessions import register
register(Path(__file__).parent)
"""
TOOLS = {  # its file, the content, its command, and where its environments are
    "citasks": ("noxfile.py", CITASKS, [BIN / "nox"], "../cache/environments"),
    "tox-uv": ("tox.ini", TOX, [BIN / "tox", "-e", "py"], ".tox"),
    "nox + pip": ("noxfile.py", NOX_AND_PIP, [BIN / "nox"], ".nox"),
}


def write_project(root: Path, tool: str) -> None:
    name, content, _, _ = TOOLS[tool]
    for file, text in {**PACKAGE, name: content}.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_text(text)
    if tool == "citasks":
        shutil.copytree(REPOSITORY / "citasks", root / "citasks")


def grow(root: Path) -> None:
    """Give the package the modules of a library, each of a hundred lines."""
    for number in range(MODULES):
        layers = "\n".join(map(LAYER.format, range(10)))
        (root / f"src/tiny/layers{number}.py").write_text(f"import torch\n\n{layers}")
    with (root / "src/tiny/__init__.py").open("a") as file:
        file.writelines(f"from . import layers{number}\n" for number in range(MODULES))


def _next_edit(match: re.Match[str]) -> str:
    return f"EDIT {match[1]} {int(match[2]) + 1}"


def seconds(root: Path, tool: str, row: str = "") -> float:
    _, _, command, environments = TOOLS[tool]
    if row == "environment deleted":
        shutil.rmtree(root / environments)
    if row.endswith("edited"):  # the test passes only if the edit has reached the environment
        for file in ("src/tiny/__init__.py", "tests/test_one.py"):
            (root / file).write_text(re.sub(r"EDIT (=+) (\d+)", _next_edit, (root / file).read_text()))
    variables = {**os.environ, "CITASKS_CACHE": str(root.parent / "cache")}
    start = time.perf_counter()
    ran = subprocess.run(command, cwd=root, env=variables, capture_output=True, text=True)
    if ran.returncode or "1 passed" not in ran.stdout:
        sys.exit(f"{tool} failed:\n{ran.stdout}{ran.stderr}")
    return time.perf_counter() - start


def compare_native_builds(root: Path) -> None:
    """Give the package an extension, and hold a run after a `.py` edit against the one that compiles."""
    write_project(root, "citasks")
    os.environ["CCACHE_DIR"] = str(root.parent / "ccache")
    seconds(root, "citasks")  # so that the first build does not count the making of environments
    (root / "setup.py").write_text(NATIVE_SETUP)
    (root / "csrc").mkdir()
    for number in range(NATIVE_FILES):
        (root / f"csrc/part{number}.cpp").write_text(NATIVE_SOURCE.format(number))
    first = seconds(root, "citasks")
    later = statistics.median(seconds(root, "citasks", "edited") for _ in range(5))
    print(f"\nnative: first build {first:.2f}, after a .py edit {later:.2f}, ratio {later / first:.2f}")


def main() -> None:
    from citasks.core.environment.interpreters import find

    os.environ["PATH"] = (
        f"{find('3.8').path.parent}{os.pathsep}{os.environ['PATH']}"  # the peers look only there
    )
    os.environ["UV_PYTHON_DOWNLOADS"] = "never"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    tools = [tool for tool in TOOLS if tool != "nox + pip" or "--skip-pip" not in sys.argv]
    # Beside uv's cache, so that both of its users can link files from it.
    (Path.home() / ".cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=Path.home() / ".cache") as folder:
        roots = {tool: Path(folder, tool.replace(" + ", "-")) for tool in tools}
        for tool, root in roots.items():
            write_project(root, tool)
            seconds(root, tool)
        print(f"{'median seconds':24}" + "".join(f"{tool:>11}" for tool in tools) + "   citasks / tox-uv")
        for row, rounds in ROUNDS.items():
            for tool in tools if row == "one module edited" else ():
                grow(roots[tool])
                seconds(roots[tool], tool)
            times: dict[str, list[float]] = {tool: [] for tool in tools}
            for number in range(rounds):  # in turns, so that a busy moment hits all alike
                for tool in (tool for tool in tools if tool != "nox + pip" or number == 0):
                    times[tool].append(seconds(roots[tool], tool, row))
            medians = {tool: statistics.median(measured) for tool, measured in times.items()}
            ratio = medians["citasks"] / medians["tox-uv"]
            figures = "".join(f"{median:11.2f}" for median in medians.values())
            print(f"{row:24}{figures}   {ratio:.2f}", flush=True)
        compare_native_builds(Path(folder, "native"))


if __name__ == "__main__":
    main()
