"""Names on which citasks and its fork servers agree."""

from typing import AbstractSet, List

PER_TEST = ("PYTEST_CURRENT_TEST", "CITASKS_TEST", "CITASKS_SHORTCUT", "MASTER_PORT")  # variables


def lineage(name: str) -> List[str]:
    """List a module's packages, outermost first, and then the module. Each needs those before it."""
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def is_within(name: str, packages: AbstractSet[str]) -> bool:
    """Say whether a module is one of these, or a part of one."""
    return not packages.isdisjoint(lineage(name))
