"""The names of modules, on which citasks and its fork servers agree."""

from typing import AbstractSet


def is_within(name: str, packages: AbstractSet[str]) -> bool:
    """Say whether a module is one of these, or a part of one."""
    parts = name.split(".")
    return any(".".join(parts[: count + 1]) in packages for count in range(len(parts)))
