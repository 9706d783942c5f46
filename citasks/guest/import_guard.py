"""Keeps the wheel's code from importing what only the checkout has.

This watches import statements and not the finders, which never hear of a module that a test imported first.
"""

import builtins
import functools
import importlib
import os
import sys
from importlib.machinery import PathFinder
from itertools import takewhile
from typing import Any, Dict, Optional, Sequence, Set

from . import wheel_guard

# Warnings and tracebacks pass over a frame whose file has such a name, so they see the importer as before.
FRAME = "<importlib._bootstrap, guarded by citasks>"
WRAPPERS = """
def guarded_import(name, globals=None, locals=None, fromlist=(), level=0):
    importer, was_loaded = note_importer(name, globals), name in modules
    module = real_import(name, globals, locals, fromlist, level)
    if importer:
        is_statement = fromlist is None or (type(fromlist) is tuple and bool(fromlist)) or level > 0
        check(importer, module.__name__ if level else name, fromlist, is_statement, was_loaded)
    return module

def guarded_import_module(name, package=None):
    importer, was_loaded = note_importer(name, None), name in modules
    module = real_import_module(name, package)
    if importer:
        is_relative = name.startswith(".")
        check(importer, module.__name__ if is_relative else name, (), is_relative, was_loaded)
    return module
"""
COLLECTORS = ("/_pytest/pathlib.py", "/unittest/loader.py")
GO_BETWEENS = {"importlib", "importlib_resources", "pkgutil", "functools", "subprocess"}  # act for a caller
HELPER_FOLDERS = {*wheel_guard.TEST_FOLDERS, "examples"}

# What this Python finds by itself. It is taken at the start, before the working folder is on sys.path.
_GIVEN_PATH = [os.path.abspath(entry) for entry in os.getenv("PYTHONPATH", "").split(os.pathsep)]
_OWN_PATH = [os.path.realpath(entry) for entry in sys.path if os.path.abspath(entry) not in _GIVEN_PATH]
_OWN_FINDERS = [
    finder for finder in sys.meta_path if finder is not PathFinder and hasattr(finder, "find_spec")
]

_ROOTS = wheel_guard.VARIABLES.get("CITASKS_PACKAGE_ROOTS", "").splitlines()
_ELSEWHERE = [*_OWN_PATH, wheel_guard.VARIABLES.get("CITASKS_PACKAGE_CACHE", "")]
_refused: Set[str] = set()  # these are in sys.modules, though no test put them there


def install() -> None:
    names: Dict[str, Any] = {
        "note_importer": _note_importer,
        "check": _check,
        "modules": sys.modules,
        "real_import": builtins.__import__,
        "real_import_module": importlib.import_module,
    }
    exec(compile(WRAPPERS, FRAME, "exec"), names)
    builtins.__import__ = functools.wraps(builtins.__import__)(names["guarded_import"])
    importlib.import_module = functools.wraps(importlib.import_module)(names["guarded_import_module"])


def _note_importer(name: str, importers_variables: Any) -> Any:
    """Return the code that asks for a module, if it is the wheel's."""
    frame = sys._getframe(1).f_back
    file = importers_variables.get("__file__") if type(importers_variables) is dict else None
    if not isinstance(file, str):
        while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in GO_BETWEENS:
            frame = frame.f_back
        file = frame.f_code.co_filename if frame else ""
    if file.endswith(COLLECTORS):
        wheel_guard.note_collected(name)
    return frame.f_code if frame and file.startswith(wheel_guard.INSTALLED) else None


def _check(code: Any, name: str, members: Optional[Sequence[str]], is_own: bool, was_loaded: bool) -> None:
    """Raise if the import needed the checkout. A name that is not the wheel's own may be a test's helper."""
    if name == "subprocess":
        _watch_children()
    if was_loaded and not (is_own or name in _refused or name in code.co_consts):
        return
    for module in (name, *("{}.{}".format(name, member) for member in members or ())):
        spec = getattr(sys.modules.get(module), "__dict__", {}).get("__spec__")
        if getattr(spec, "name", "") == module:  # and not a stand-in
            _refuse_checkout(module, spec, is_own)


@functools.lru_cache(maxsize=None)
def _watch_children() -> None:
    """Check the wheel's `python -m NAME` here, as the child cannot tell who has started it."""
    popen = getattr(sys.modules["subprocess"], "Popen", None)
    start = getattr(popen, "_execute_child", None)

    def guarded_start(process: Any, command: Any, *others: Any) -> Any:
        words = command.split() if isinstance(command, str) else command
        words = list(map(str, words)) if isinstance(words, (list, tuple)) else []
        options = list(takewhile(lambda word: word.startswith("-"), words[1:-1]))  # not a script's own
        if options[-1:] == ["-m"] and "python" in os.path.basename(words[0]) and _note_importer("", None):
            package = words[len(options) + 1].partition(".")[0]
            _refuse_checkout(package, PathFinder.find_spec(package, _ROOTS), is_own=False)
        return start(process, command, *others)  # type: ignore[misc]

    if isinstance(popen, type) and start:  # and not a test's mock
        popen._execute_child = guarded_start  # type: ignore[attr-defined]


def _refuse_checkout(module: str, spec: Any, is_own: bool) -> None:
    file = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    if isinstance(file, str) and _is_only_in_checkout(module, file) and (is_own or not _is_helper(file)):
        _refused.add(module)
        message = "No module named {!r}: the wheel imports it, but only the checkout has it ({})"
        advice = ". Add it to the wheel or its dependencies. If it is a test's helper, move it to the tests."
        raise ModuleNotFoundError(message.format(module, file) + advice, name=module)


def _is_helper(file: str) -> bool:
    """Say whether a file of the checkout lies with the tests or the examples."""
    file = os.path.realpath(file)
    is_by_a_test = any(wheel_guard.is_within(file, folder) for folder in wheel_guard.folders - {*_ROOTS})
    return is_by_a_test or not HELPER_FOLDERS.isdisjoint(file[len(_nearest(file)) :].split(os.sep))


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
