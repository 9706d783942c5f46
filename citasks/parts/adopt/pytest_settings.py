"""Reads a project's settings for pytest, from the file that pytest would choose."""

import configparser
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from citasks.core.base import files

NAMES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


def read_settings(folder: Path) -> Mapping[str, Any]:
    return next(
        filter(None, (_read_from_file(folder / name) for name in NAMES if (folder / name).is_file())), {}
    )


def _read_from_file(file: Path) -> Mapping[str, Any]:
    if file.suffix == ".toml":
        whole = files.read_toml(file)
        table = whole.get("tool", whole).get("pytest", {})
        return dict(table.get("ini_options", table))
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, KeyError):
        parser.read_string(files.decode(file.read_bytes()))
        return dict(parser["tool:pytest" if file.suffix == ".cfg" else "pytest"])
    return {}
