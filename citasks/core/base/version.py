"""The version and the place of this copy of citasks, and a way to compare versions without any dependency."""

import re
import sys
import sysconfig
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


def driver_version() -> str:
    """Return the version of the Python that runs citasks. That of a free-threaded build ends in "t"."""
    build = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return ".".join(map(str, sys.version_info[:3])) + build


def python_series(python: str) -> str:
    """Drop the patch level from a Python's version: 3.14.2 gives 3.14, and 3.14.2t gives 3.14t."""
    return re.sub(r"^(\d+\.\d+)\.\d+", r"\1", python)


def python_fits(found: str, wanted: str) -> bool:
    """Say whether a Python such as 3.14.2t is one that `wanted` names. The builds must agree."""
    return wanted in (found, python_series(found))


def without_build(python: str) -> str:
    """Drop the "t" of a free-threaded Python, of which markers and `requires-python` know nothing."""
    return python.removesuffix("t")
