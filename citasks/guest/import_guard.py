"""Keeps the wheel's code from importing what only the checkout has.

This watches import statements and not the finders, which never hear of a module that a test imported first.
"""

import builtins
import functools
import importlib
import os
import re
import sys
from importlib.machinery import PathFinder
from typing import Any, Dict, Optional, Sequence

from . import wheel_guard

# Warnings and tracebacks pass over a frame whose file has such a name, so they see the importer as before.
FRAME = "<importlib._bootstrap, guarded by citasks>"
WRAPPERS = """
def guarded_import(name, globals=None, locals=None, fromlist=(), level=0):
    importer = note_importer(name, globals)
    module = real_import(name, globals, locals, fromlist, level)
    if importer:
        is_statement = fromlist is None or (type(fromlist) is tuple and bool(fromlist))
        check(importer, module.__name__ if level else name, fromlist, is_statement or level > 0)
    return module

def guarded_import_module(name, package=None):
    importer = note_importer(name, None)
    module = real_import_module(name, package)
    if importer:
        is_relative = name.startswith(".")
        check(importer, module.__name__ if is_relative else name, (), is_relative)
    return module
"""
COLLECTORS = ("/_pytest/pathlib.py", "/unittest/loader.py")

# What this Python finds by itself. It is taken at the start, before the working folder is on sys.path.
_GIVEN_PATH = [os.path.abspath(entry) for entry in os.getenv("PYTHONPATH", "").split(os.pathsep)]
_OWN_PATH = [os.path.realpath(entry) for entry in sys.path if os.path.abspath(entry) not in _GIVEN_PATH]
_OWN_FINDERS = [
    finder for finder in sys.meta_path if finder is not PathFinder and hasattr(finder, "find_spec")
]

_ROOTS = wheel_guard.VARIABLES.get("CITASKS_PACKAGE_ROOTS", "").splitlines()
_ELSEWHERE = [*_OWN_PATH, wheel_guard.VARIABLES.get("CITASKS_PACKAGE_CACHE", "")]


def install() -> None:
    names: Dict[str, Any] = {
        "note_importer": _note_importer,
        "check": _check,
        "real_import": builtins.__import__,
        "real_import_module": importlib.import_module,
    }
    exec(compile(WRAPPERS, FRAME, "exec"), names)
    builtins.__import__ = functools.wraps(builtins.__import__)(names["guarded_import"])
    importlib.import_module = functools.wraps(importlib.import_module)(names["guarded_import_module"])


def _note_importer(name: str, importers_variables: Any) -> str:
    """Return the file that asks for an import, if it is one of the wheel's."""
    frame = sys._getframe(1).f_back
    file = importers_variables.get("__file__") if type(importers_variables) is dict else None
    if not isinstance(file, str):
        file = frame.f_code.co_filename if frame else ""
    if file.endswith(COLLECTORS):
        wheel_guard.note_collected(name)
    return file if file.startswith(wheel_guard.INSTALLED) else ""


def _check(importer: str, name: str, members: Optional[Sequence[str]], is_spelled_out: bool) -> None:
    """Raise if the import needed the checkout. The wheel may load a module that its caller names, though."""
    for module in (name, *("{}.{}".format(name, member) for member in members or ())):
        spec = getattr(sys.modules.get(module), "__dict__", {}).get("__spec__")
        file = getattr(spec, "origin", None)
        if not isinstance(file, str) or getattr(spec, "name", "") != module:  # a namespace, or a stand-in
            continue
        if _is_only_in_checkout(module, file) and (is_spelled_out or _mentions(importer, module)):
            message = "No module named {!r}: the wheel imports it, but only the checkout has it ({})"
            advice = ". Add it to the wheel, or to the wheel's dependencies."
            raise ModuleNotFoundError(message.format(module, file) + advice, name=module)


@functools.lru_cache(maxsize=None)
def _is_only_in_checkout(module: str, file: str) -> bool:
    if os.sep not in file or file.startswith(wheel_guard.INSTALLED) or _nearest(file) in _OWN_PATH:
        return False  # before any call of `os.path` that a test may have mocked
    if _nearest(os.path.realpath(file)) not in _ROOTS:
        return False
    if any(wheel_guard.holds_module(os.path.join(folder, *module.split("."))) for folder in _OWN_PATH):
        return False
    return not any(finder.find_spec(module.partition(".")[0], None) for finder in _OWN_FINDERS)


def _nearest(file: str) -> str:
    """Say in which known folder a file lies. The cache may be inside a checkout, and the other way round."""
    folders = (folder for folder in _ROOTS + _ELSEWHERE if wheel_guard.is_within(file, folder))
    return max(folders, key=len, default="")


def _mentions(importer: str, module: str) -> bool:
    """Say whether a file has a module's name in quotes, or the start of it as in f"package.{name}"."""
    with open(importer, encoding="utf-8", errors="replace") as file:
        quoted = re.findall(r"""["']([\w.]+)""", file.read())
    starts = (text for text in quoted if text.endswith("."))
    return module.startswith(tuple(starts)) or any((text + ".").startswith(module + ".") for text in quoted)
