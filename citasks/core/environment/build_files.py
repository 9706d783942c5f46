"""Reads the files that describe a build, for what they say to it and for the other files that they name."""

import json
import os
import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from citasks.core.base import files

CONFIGURATION = ("setup.py", "setup.cfg", "pyproject.toml")
HOOKS = ("hatch_build.py", "pdm_build.py", "build.py", "CMakeLists.txt", "meson.build")
OTHER_TOOLS = (
    *("citasks", "pytest", "coverage", "tox", "nox", "ruff", "black", "isort", "flake8", "pylint", "yapf"),
    *("mypy", "pyright", "ty", "codespell", "typos", "bandit", "pydocstyle", "docformatter", "importlinter"),
)

_CLIMBS = re.compile(r"""["']\.\.["'/]|\.parent\.parent|\.parents\[|dirname\([\w.]*dirname\(|pardir""")


def script(root: Path, names: Collection[str]) -> str:
    """Join the build files among `names`. pyproject.toml comes as JSON, without the tables of other tools."""
    return "\n".join(_read_build_file(root / name) for name in (*CONFIGURATION, *HOOKS) if name in names)


def named_above(root: Path, names: Collection[str]) -> set[str]:
    """List the files outside the folder that its build names, as `../LICENSE` or as `parent / "LICENSE"`."""
    text = script(root, names)
    found = {posixpath.normpath(path) for path in re.findall(r"(?:\.\./)+[\w./+-]+", text)}
    if _CLIMBS.search(text):
        quoted = set(re.findall(r"""["'](\w[\w.+-]*)["']""", text)).difference(CONFIGURATION)
        found.update("../" * levels + name for name in quoted for levels in (1, 2, 3))
    depth = len(root.resolve().parents)
    return {name for name in found if name.count("../") <= depth and os.path.isfile(root / name)}  # noqa: PTH113


def _read_build_file(file: Path) -> str:
    try:
        text = files.decode(file.read_bytes())
    except (OSError, ValueError):
        return ""
    return _without_other_tools(text) if file.name == "pyproject.toml" else text


@lru_cache
def _without_other_tools(pyproject: str) -> str:
    with suppress(ValueError, AttributeError, RecursionError):  # the backend will say what is wrong with it
        tables = files.parse_toml(pyproject)
        tools = tables.pop("tool", {})
        tables["tool"] = {name: table for name, table in tools.items() if name not in OTHER_TOOLS}
        return json.dumps(tables, ensure_ascii=False, default=str)
    return pyproject
