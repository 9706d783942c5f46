"""Finds a project's tests, and reads their text."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from citasks.parts.adopt.edits import read_if_there
from citasks.parts.adopt.pytest_settings import read_settings

TEST_FILES = ("test_*.py", "*_test.py", "*_tests.py", "test*.py")
PLUGINS = {  # by the option or key that needs each
    r"--cov\b": "pytest-cov",
    r"-n ?(\d|auto|logical)|--numprocesses|--dist\b": "pytest-xdist",
    r"(--)?timeout\b": "pytest-timeout",
    r"--reruns": "pytest-rerunfailures",
    r"(--)?asyncio.mode": "pytest-asyncio",
    r"--benchmark-": "pytest-benchmark",
}


@dataclass(frozen=True)
class Tests:
    settings: Mapping[str, Any]
    folders: tuple[str, ...]
    arguments: tuple[str, ...]  # none if `testpaths` is set, or if no folder stands out
    sources: Mapping[str, str]  # the text of each Python file, by its path

    @property
    def addopts(self) -> str:
        value = self.settings.get("addopts", "")
        return value if isinstance(value, str) else shlex.join(value)

    @property
    def markers(self) -> list[str]:
        """The project's own markers that its tests use."""
        listed = self.settings.get("markers", ())
        text = "\n".join(self.sources.values())
        lines = listed if isinstance(listed, str) else "\n".join(listed)
        names = re.findall(r"(?m)^\s*(\w+)", lines) + re.findall(r"""["']markers["'],\s*["'](\w+)""", text)
        return sorted(
            set(names + re.findall(r"\bnot (\w+)", self.addopts)) & set(re.findall(r"\bmark\.(\w+)", text))
        )

    @property
    def plugins(self) -> list[str]:
        text = " ".join([self.addopts, *self.settings])
        return [plugin for sign, plugin in PLUGINS.items() if re.search(rf"(?<!\S)({sign})", text)]


def find_tests(root: Path, package: str) -> Tests:
    settings = read_settings(root)
    paths = settings.get("testpaths", ())
    folders = tuple(paths.split() if isinstance(paths, str) else paths)
    arguments: tuple[str, ...] = ()
    if not folders:
        inner = [
            f"{place}{package.replace('.', '/')}/{name}"
            for place in ("", "src/")
            for name in ("tests", "test")
        ]
        names = ["tests", "test", "testing", "unittests", "unit_tests", *(inner if package else ())]
        arguments = folders = tuple(name for name in names if (root / name).is_dir())[:1]
        # unittest finds files that pytest's default patterns do not.
        found = [form for form in TEST_FILES for folder in folders if any((root / folder).rglob(form))]
        if found and found[0] in TEST_FILES[2:] and "python_files" not in settings:
            arguments += ("-o", f"python_files={found[0]}")
    inside = [folder for folder in folders if not Path(folder).is_absolute()]
    files = [
        root / "conftest.py",
        *(file for folder in inside for file in sorted(root.glob(f"{folder}/**/*.py"))),
    ]
    sources = {file.relative_to(root).as_posix(): read_if_there(file) for file in files}
    return Tests(settings, folders, arguments, sources)
