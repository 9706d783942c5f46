"""Compares the versions of two runs' packages."""

from collections.abc import Mapping


def as_versions(stored: Mapping[str, object]) -> dict[str, str]:
    return {name: str(version) for name, version in stored.items()}


def changed_versions(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Pair the versions that differ, by package. That of an absent one is empty."""
    pairs = {name: (old.get(name, ""), new.get(name, "")) for name in sorted({*old, *new})}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
