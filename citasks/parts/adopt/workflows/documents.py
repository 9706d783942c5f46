"""Reads the files of a project's CI, which are not trusted, within bounds."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from citasks.core.base import files

LARGEST = 500_000  # bytes of a file, and characters of a text that is made from one
MOST_VALUES = 50_000  # in a file, with its aliases written out
PLAIN_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None, "0": 0}


class Unreadable(Exception):
    """Says why a workflow, a job or a recipe cannot be understood."""


@dataclass
class Budget:
    """Ends the reading of a workflow whose matrices and calls multiply without measure."""

    left: int = 100_000

    def spend(self) -> None:
        self.left -= 1
        if self.left < 0:
            raise Unreadable("its workflow has too many steps")


def read_text(top: Path, path: str) -> str:
    """Read a file of the repository. One that is missing, or lies outside, is empty."""
    try:
        file = (top / path).resolve()
        if not file.is_relative_to(top.resolve()) or not file.is_file():
            return ""
        if file.stat().st_size > LARGEST:
            raise Unreadable(f"{path} has more than {LARGEST:,} bytes")
        return files.decode(file.read_bytes()).replace("\r\n", "\n")
    except (OSError, ValueError):
        raise Unreadable(f"{path} cannot be opened") from None


def read_yaml(top: Path, path: str) -> dict[str, Any]:
    return as_table(parse_yaml(read_text(top, path), path))


def parse_yaml(text: str, path: str) -> Any:
    """Numbers stay as they are written, and `on` stays a word, as they do for GitHub."""
    counter = itertools.count()

    def convert(node: yaml.Node) -> Any:
        if next(counter) > MOST_VALUES:
            raise Unreadable(f"{path} has more than {MOST_VALUES:,} values")
        if isinstance(node, yaml.MappingNode):
            return {as_text(convert(key)): convert(value) for key, value in node.value}
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else PLAIN_WORDS.get(node.value.lower(), node.value)
        return [convert(item) for item in node.value]

    try:
        document = yaml.compose(text, yaml.BaseLoader)
        return document and convert(document)
    except RecursionError:
        raise Unreadable(f"{path} nests too deeply") from None
    except yaml.YAMLError as error:
        raise Unreadable(f"{path} is not valid YAML: {error}") from None


def as_table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
