"""Decides which tests an entry names. It runs in the cell's Python too."""

import os
import re
from typing import Iterable, List

from ...core.guest.selection import is_named
from ...core.guest.system import relative_path


def path_in(rule: str) -> str:
    """Return the path with which a known failure begins, if it has one."""
    path = re.split(r"::|\[", rule)[0]
    return path if "/" in path or path.endswith(".py") else ""


def covers(test_id: str, rule: str) -> bool:
    """Say whether a known failure names a test. A path counts from the id's start, which spares namesakes."""
    start = "\0" if path_in(rule) else ""  # no id holds that character anywhere else
    return is_named(start + test_id, start + rule)


def list_covered(test_ids: Iterable[str], rule: str) -> List[str]:
    """List the tests that a known failure names. Looking for its text first is far quicker."""
    text = max(rule.rstrip("/").split("*"), key=len)
    return [test_id for test_id in test_ids if text in test_id and covers(test_id, rule)]


def from_rootdir(rule: str, project: str, rootdir: str) -> str:
    """Spell a known failure as the ids are spelled, if its path is one of the project."""
    path = path_in(rule)
    place = os.path.join(os.path.realpath(project), path)
    if not (path and os.path.exists(place)):
        return rule
    relative = relative_path(place, os.path.realpath(rootdir))
    if not relative.strip("./"):  # it holds the rootdir
        return "*.py"
    return relative + ("/" if os.path.isdir(place) else rule[len(path) :])
