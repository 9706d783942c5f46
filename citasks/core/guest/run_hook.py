"""Runs from a .pth file at each start of an environment's Python, and under a run, loads the start-up code.

Suites put that code on PYTHONPATH, which a test may replace for its child, or leave out with all variables.
"""

import os
import sys


def _read_proc(pid: int, name: str) -> str:
    try:
        with open("/proc/{}/{}".format(pid, name), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _find_variables() -> "dict[str, str]":
    """Take the variables from this process, or else, on Linux, from the nearest ancestor that has them."""
    variables, pid = dict(os.environ), os.getppid() if sys.platform == "linux" else 0
    while pid and "CITASKS_GUEST" not in variables:
        pairs = (entry.partition("=") for entry in _read_proc(pid, "environ").split("\0"))
        variables = {name: value for name, _, value in pairs}
        status = _read_proc(pid, "stat").rpartition(")")[2].split()
        pid = int(status[1]) if status else 0
    return variables


_variables = _find_variables()
if _variables.get("CITASKS_GUEST"):
    sys.path.insert(0, _variables["CITASKS_GUEST"])
    vars(sys)["citasks_variables"] = _variables  # and not in os.environ, which the test has chosen
