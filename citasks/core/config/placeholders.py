"""Fills in placeholders such as `{torch}` and `{data.legacy}`. Other braces, as in JSON, stay as they are."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z]+(?:\.[\w-]+)?)\}")


def fill(value: T, values: Mapping[str, str]) -> T:
    """Copy a string, or a configuration object with all its strings, with the placeholders replaced."""
    filled: Any = value
    if isinstance(value, str):
        filled = _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), value)
    elif isinstance(value, tuple):
        filled = type(value)(fill(item, values) for item in value)
    elif isinstance(value, dict):
        filled = {key: fill(item, values) for key, item in value.items()}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        filled = type(value)(**fill(vars(value), values))
    return filled  # type: ignore[no-any-return]


def names_after(prefix: str, value: object) -> list[str]:
    """List the names of the placeholders `{PREFIX.NAME}` in a value."""
    return [found.partition(".")[2] for found in used_in(value) if found.startswith(f"{prefix}.")]


def used_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from _PLACEHOLDER.findall(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from used_in(item)
    elif isinstance(value, dict):
        yield from used_in(tuple(value.values()))
    elif dataclasses.is_dataclass(value):
        yield from used_in(vars(value))
