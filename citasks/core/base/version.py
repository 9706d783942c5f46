"""The version and the place of this copy of citasks, and a way to compare versions without any dependency."""

import re
from pathlib import Path

VERSION = "0.4.0"
HOME = Path(__file__).absolute().parents[2]  # the folder `citasks`
TESTED_VERSIONS = HOME / "resources/tested-versions.txt"


def pinned_copy() -> Path | None:
    """Return the folder into which a project's citasks.py has unpacked this code, if it runs from there."""
    return HOME.parent if HOME.parent.name.startswith("citasks-pinned-") else None


def release_numbers(version: str) -> tuple[int, ...]:
    """Return the numbers that `version` starts with: (1, 11, 0) for 1.11.0+cu113, and none for "N/A".

    The launcher runs without `packaging`, and drivers' versions do not follow its rules.
    """
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()
