"""Keeps the wheel's code from importing what only the checkout has.

This watches import statements and not the finders, which never hear of a module that a test imported first.
"""

import builtins
import functools
import importlib.util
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
    if importer and not (was_loaded and is_lookup(importer, name, fromlist)):
        is_statement = fromlist is None or (type(fromlist) is tuple and bool(fromlist)) or level > 0
        check(module.__name__ if level else name, fromlist, is_statement)
    return module

def guarded_import_module(name, package=None):
    importer = note_importer(name, None)
    module = real_import_module(name, package)
    if importer:
        check(module.__name__ if name.startswith(".") else name, (), False)
    return module

def guarded_find_spec(name, package=None):
    spec = real_find_spec(name, package)
    return None if spec and note_importer(name, None) and checkout_file(spec, False) else spec
"""
COLLECTORS = tuple(map(os.path.normpath, ("/_pytest/pathlib.py", "/unittest/loader.py")))
# The modules that import on behalf of their caller.
GO_BETWEENS = {"importlib", "importlib_resources", "pkgutil", "runpy", "functools", "subprocess"}

# What this Python finds by itself. It is taken at the start, before the working folder is on sys.path.
_GIVEN_PATH = [os.path.abspath(entry) for entry in os.getenv("PYTHONPATH", "").split(os.pathsep)]
_OWN_PATH = [os.path.realpath(entry) for entry in sys.path if os.path.abspath(entry) not in _GIVEN_PATH]
_OWN_FINDERS = [
    finder for finder in sys.meta_path if finder is not PathFinder and hasattr(finder, "find_spec")
]

_GIVEN_ROOTS = wheel_guard.VARIABLES.get("CITASKS_PACKAGE_ROOTS", "").splitlines()
# Other projects' checkouts, whose packaging is not under test even if they are installed.
_OTHERS = wheel_guard.VARIABLES.get("CITASKS_PACKAGE_OTHERS", "").splitlines()
_ROOTS = [root for root in _GIVEN_ROOTS if not any(wheel_guard.is_within(root, other) for other in _OTHERS)]
_ELSEWHERE = [*_OWN_PATH, wheel_guard.VARIABLES.get("CITASKS_PACKAGE_CACHE", ""), *_OTHERS]
_HELPERS = wheel_guard.VARIABLES.get("CITASKS_HELPERS", "").split()
_refused: Set[str] = set()  # modules that are in sys.modules, though no test put them there


def install() -> None:
    names: Dict[str, Any] = {
        "note_importer": _note_importer,
        "is_lookup": _is_lookup,
        "check": _check_import,
        "checkout_file": _checkout_file,
        "modules": sys.modules,
        "real_import": builtins.__import__,
        "real_import_module": importlib.import_module,
        "real_find_spec": importlib.util.find_spec,
    }
    exec(compile(WRAPPERS, FRAME, "exec"), names)
    builtins.__import__ = functools.wraps(builtins.__import__)(names["guarded_import"])
    importlib.import_module = functools.wraps(importlib.import_module)(names["guarded_import_module"])
    importlib.util.find_spec = functools.wraps(importlib.util.find_spec)(names["guarded_find_spec"])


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


def _is_lookup(code: Any, name: str, members: Any) -> bool:
    """Say whether C code asks for a loaded module, as pickle does for the class of a test's object."""
    return members == [] and "__import__" not in code.co_names and name not in _refused


def _check_import(name: str, members: Optional[Sequence[str]], is_statement: bool) -> None:
    if name == "subprocess":
        _watch_children()
    for module in (name, *("{}.{}".format(name, member) for member in members or ())):
        spec = getattr(sys.modules.get(module), "__dict__", {}).get("__spec__")
        if getattr(spec, "name", "") == module:  # and not a stand-in
            _refuse_checkout(spec, is_statement)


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
            _refuse_checkout(PathFinder.find_spec(package, _ROOTS), is_statement=False)
        return start(process, command, *others)  # type: ignore[misc]

    if isinstance(popen, type) and start:  # and not a test's mock
        popen._execute_child = guarded_start  # type: ignore[attr-defined]


def _refuse_checkout(spec: Any, is_statement: bool) -> None:
    file = spec and _checkout_file(spec, is_statement)
    if file:
        _refused.add(spec.name)
        message = "No module named {!r}: the wheel imports it, but only the checkout has it ({})"
        advice = ". Add it to the wheel or its dependencies. If a test names it, list it in CITASKS_HELPERS."
        raise ModuleNotFoundError(message.format(spec.name, file) + advice, name=spec.name)


def _checkout_file(spec: Any, is_statement: bool) -> str:
    """Name a module's file if the wheel may not have it. Only a loader may be given a helper."""
    file = spec.origin or next(iter(spec.submodule_search_locations or ()), None)
    if not (isinstance(file, str) and _is_only_in_checkout(spec.name, file)):
        return ""
    return file if is_statement or not _is_helper(spec.name, os.path.realpath(file)) else ""


def _is_helper(module: str, file: str) -> bool:
    name = module + "."  # a loader may import the packages above a helper one by one
    is_listed = any(name.startswith(helper + ".") or helper.startswith(name) for helper in _HELPERS)
    names = file[len(_find_nearest_folder(file)) :].split(os.sep)
    is_test_code = names[-1] == "conftest.py" or not wheel_guard.TEST_FOLDERS.isdisjoint(names)
    return is_listed or is_test_code or file in wheel_guard.test_files


@functools.lru_cache(maxsize=None)
def _is_only_in_checkout(module: str, file: str) -> bool:
    if (
        os.sep not in file
        or file.startswith(wheel_guard.INSTALLED)
        or _find_nearest_folder(file) in _OWN_PATH
    ):
        return False  # before any call of `os.path` that a test may have mocked
    if _find_nearest_folder(os.path.realpath(file)) not in _ROOTS:
        return False
    if any(wheel_guard.holds_module(os.path.join(folder, *module.split("."))) for folder in _OWN_PATH):
        return False
    return not any(finder.find_spec(module.partition(".")[0], None) for finder in _OWN_FINDERS)


def _find_nearest_folder(file: str) -> str:
    """Say in which known folder a file lies. The cache may be inside a checkout, and the other way round."""
    folders = (folder for folder in _ROOTS + _ELSEWHERE if wheel_guard.is_within(file, folder))
    return max(folders, key=len, default="")
