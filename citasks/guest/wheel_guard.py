"""Makes all that the wheel provides come from it, wherever the checkout stands on sys.path."""

import functools
import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Dict, List, Optional, Sequence

PACKAGE = os.environ.get("CITASKS_PACKAGE", "")  # the one that the configuration names


@functools.lru_cache(maxsize=None)
def installed_location(package: str) -> str:
    """Find an installed package's folder, or its single module without the suffix.

    Empty if there is none.
    """
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    for folder in user_site + site.getsitepackages():
        location = os.path.realpath(os.path.join(folder, *package.split(".")))
        if os.path.isdir(location) or os.path.isfile(location + ".py") or _is_extension(location):
            return location
    return ""


def install() -> None:
    """Wrap PathFinder itself. A finder ahead of it would not do: pytest's import hook calls it directly."""
    search = PathFinder.find_spec

    def find_spec(
        cls: Any, name: str, path: Optional[Sequence[str]] = None, target: Any = None
    ) -> Optional[ModuleSpec]:
        package = _owner(name)
        if name == package:
            return search(name, [os.path.dirname(installed_location(package))], target)
        if not package or path is None:
            return search(name, path, target)
        checkout, installed = SOURCES[package], installed_location(package)
        folders = [_moved(folder, checkout, installed) for folder in path]
        if is_test_code(name):
            folders = [_moved(folder, installed, checkout) for folder in folders] + folders
        return search(name, folders, target)

    if SOURCES:
        PathFinder.find_spec = classmethod(find_spec)  # type: ignore[method-assign, assignment]


def is_test_code(module: str) -> bool:
    """Say whether a module is a test inside a guarded package.

    Those stay the checkout's: wheels often leave them out, and pytest goes by path.
    """
    return is_named_as_test(module[len(_owner(module)) + 1 :])


def module_name(path: str) -> str:
    """Name the module of the wheel that a file of the checkout is. Empty for any other file."""
    stem, suffix = os.path.splitext(os.path.realpath(path))
    for package, checkout in SOURCES.items():
        if suffix == ".py" and _is_within(stem, checkout):
            name = package + stem[len(checkout) :].replace(os.sep, ".")
            return name[: -len(".__init__")] if name.endswith(".__init__") else name
    return ""


def strays() -> Dict[str, List[str]]:
    """List, by package, the files that were imported from the checkout in spite of the guard."""
    found: Dict[str, List[str]] = {}
    packages = tuple(SOURCES)
    for name, module in list(sys.modules.items()):
        if name.startswith(packages) and _owner(name) and not is_test_code(name):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and module_name(file) and not is_test_code(module_name(file)):
                found.setdefault(_owner(name), []).append(file)
    return found


def _owner(module: str) -> str:
    """Name the guarded package that a module is, or is in. Empty if there is none."""
    while module and module not in SOURCES:
        module = module.rpartition(".")[0]
    return module


def is_named_as_test(module: str) -> bool:
    parts = module.split(".")
    last = parts[-1]
    return (
        "tests" in parts
        or "test" in parts
        or last == "conftest"
        or last.startswith("test_")
        or last.endswith("_test")
    )


def _is_extension(location: str) -> bool:
    from importlib.machinery import EXTENSION_SUFFIXES

    return any(os.path.isfile(location + suffix) for suffix in EXTENSION_SUFFIXES)


def _is_within(path: str, folder: str) -> bool:
    return bool(folder) and (path + os.sep).startswith(folder + os.sep)


def _moved(folder: str, old: str, new: str) -> str:
    real = os.path.realpath(folder)
    return new + real[len(old) :] if new and _is_within(real, old) else folder


# Each guarded import name, with its place in the checkout: a folder, or a module without its suffix.
SOURCES: Dict[str, str] = {
    package: source
    for package, _, source in (line.partition("=") for line in os.getenv("CITASKS_PACKAGES", "").splitlines())
    if installed_location(package) and (package == PACKAGE or not is_named_as_test(package))
}
