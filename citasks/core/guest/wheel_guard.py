"""Makes all that the wheel provides come from it, wherever the checkout stands on sys.path."""

import functools
import os
import site
import sys
import zlib
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from typing import Any, Dict, List, Mapping, Optional, Sequence, Set

VARIABLES: Mapping[str, str] = getattr(sys, "citasks_variables", os.environ)  # see run_hook.py
PACKAGE = VARIABLES.get("CITASKS_PACKAGE", "")  # the one that the configuration names
COLLECTED = "CITASKS_PACKAGE_TESTS"  # a variable, so that a test's children can import its module
TEST_FOLDERS = {"tests", "test"}

# The tests among the wheel's modules. These are checksums, as thousands of names would not fit the variable.
_collected = set(VARIABLES.get(COLLECTED, "").split())
test_files: Set[str] = set()  # all that pytest has collected, but for doctests


@functools.lru_cache(maxsize=None)
def installed_location(package: str) -> str:
    """Find an installed package's folder, or its single module without the suffix.

    Empty if there is none.
    """
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    for folder in user_site + [folder for folder in site.getsitepackages() if folder != sys.prefix]:
        location = os.path.realpath(os.path.join(folder, *package.split(".")))
        if holds_module(location):
            return location
    return ""


def install() -> None:
    """Wrap PathFinder itself. A finder ahead of it would not do: pytest's import hook calls it directly."""
    search = PathFinder.find_spec

    def find_spec(
        cls: Any, name: str, path: Optional[Sequence[str]] = None, target: Any = None
    ) -> Optional[ModuleSpec]:
        package = _find_owner(name)
        if name == package and not is_test_code(name):
            return search(name, [os.path.dirname(installed_location(package))], target)
        if not package or path is None:
            return search(name, path, target)
        checkout, installed = SOURCES[package], installed_location(package)
        places = [_move_folder(folder, checkout, installed) for folder in path]
        if is_test_code(name):
            places = [_move_folder(folder, installed, checkout) for folder in places] + places
        return search(name, places, target)

    PathFinder.find_spec = classmethod(find_spec)  # type: ignore[method-assign, assignment]


def note_collected(module: str) -> None:
    """Learn that pytest or unittest is about to import a module, for its tests or its doctests."""
    if _find_owner(module) and _is_named_as_test(module) and not is_test_code(module):
        _collected.add(_checksum(module))
        os.environ[COLLECTED] = " ".join(_collected)


def note_no_tests(module: str) -> None:
    """Take back the checkout's copy of a module in which pytest has found no test."""
    _collected.discard(_checksum(module))
    if module in sys.modules and not is_test_code(module):
        os.environ[COLLECTED] = " ".join(_collected)
        parent, _, name = module.rpartition(".")
        getattr(sys.modules.get(parent), "__dict__", {}).pop(name, None)
        del sys.modules[module]


def is_test_code(module: str) -> bool:
    """Say whether a module of a guarded package is a conftest, in a `tests` folder, or a collected test.

    Those stay the checkout's: wheels often leave them out, and pytest goes by path. A name alone proves
    nothing, as `test_time_augmentation` shows.
    """
    package = _find_owner(module)
    if not package:
        return False
    *parents, last = module[len(package) + 1 :].split(".")
    if last == "conftest" or not TEST_FOLDERS.isdisjoint(parents):
        return True
    if last in TEST_FOLDERS and os.path.isdir(_place_in_checkout(module)):
        return True
    return _checksum(module) in _collected and _is_named_as_test(module)


def module_name(path: str) -> str:
    """Name the module of the wheel that a file of the checkout is. Empty for any other file."""
    stem, suffix = os.path.splitext(os.path.realpath(path))
    for package, checkout in SOURCES.items():
        if suffix == ".py" and is_within(stem, checkout):
            name = package + stem[len(checkout) :].replace(os.sep, ".")
            return name[: -len(".__init__")] if name.endswith(".__init__") else name
    return ""


def strays() -> Dict[str, List[str]]:
    """List, by package, the files that were imported from the checkout in spite of the guard."""
    found: Dict[str, List[str]] = {}
    packages = tuple(SOURCES)
    for name, module in list(sys.modules.items()):
        if name.startswith(packages) and _find_owner(name) and not is_test_code(name):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and module_name(file) and not is_test_code(module_name(file)):
                found.setdefault(_find_owner(name), []).append(file)
    return found


def _checksum(module: str) -> str:
    return "{:x}".format(zlib.crc32(os.fsencode(module)))


def _find_owner(module: str) -> str:
    """Name the guarded package that a module is, or is in. Empty if there is none."""
    while module and module not in SOURCES:
        module = module.rpartition(".")[0]
    return module


def _is_named_as_test(module: str) -> bool:
    """Say whether a module is a file with a name that pytest or unittest collects."""
    name = module.rpartition(".")[2]
    is_named = name in TEST_FOLDERS or name.startswith("test_") or name.endswith("_test")
    return is_named and os.path.isfile(_place_in_checkout(module) + ".py")


def _place_in_checkout(module: str) -> str:
    package = _find_owner(module)
    return SOURCES[package] + module[len(package) :].replace(".", os.sep)


def holds_module(location: str) -> bool:
    """Say whether there is a package or a module at this path, which has no suffix."""
    return os.path.isdir(location) or any(os.path.isfile(location + suffix) for suffix in all_suffixes())


def is_within(path: str, folder: str) -> bool:
    return bool(folder) and (path + os.sep).startswith(folder + os.sep)


def _move_folder(folder: str, old: str, new: str) -> str:
    real = os.path.realpath(folder)
    return new + real[len(old) :] if new and is_within(real, old) else folder


# Each guarded import name, with its place in the checkout: a folder, or a module without its suffix.
SOURCES: Dict[str, str] = {
    package: source
    for package, _, source in (
        line.partition("=") for line in VARIABLES.get("CITASKS_PACKAGES", "").splitlines()
    )
    if installed_location(package)
    and (package == PACKAGE or {*TEST_FOLDERS, "conftest"}.isdisjoint(package.split(".")))
}
# How the paths of the guarded packages' installed files begin.
INSTALLED = tuple(installed_location(name) + end for name in SOURCES for end in (os.sep, "."))
