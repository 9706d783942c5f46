"""The names of modules, on which citasks and its fork servers agree."""

from typing import AbstractSet


def is_within(name: str, packages: AbstractSet[str]) -> bool:
    """Say whether a module is one of the packages, or lies in one."""
    words = name.split(".")
    return any(".".join(words[: count + 1]) in packages for count in range(len(words)))
