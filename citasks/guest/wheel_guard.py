"""Makes the package under test come from the installed wheel, wherever the checkout stands on sys.path."""

import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, List, Optional, Sequence

PACKAGE = os.environ.get("CITASKS_PACKAGE", "")
CHECKOUT = os.environ.get("CITASKS_PACKAGE_SOURCE", "")  # the package's folder in the checkout


def installed_location() -> str:
    """Find the installed package's folder, or its single module without the suffix.

    Empty if there is none.
    """
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    for folder in user_site + site.getsitepackages():
        location = os.path.realpath(os.path.join(folder, *PACKAGE.split(".")))
        if os.path.isdir(location) or os.path.isfile(location + ".py") or _is_extension(location):
            return location
    return ""


def install() -> None:
    """Wrap PathFinder itself. A finder ahead of it would not do: pytest's import hook calls it directly."""
    installed = installed_location()
    search = PathFinder.find_spec

    def find_spec(
        cls: Any, name: str, path: Optional[Sequence[str]] = None, target: Any = None
    ) -> Optional[ModuleSpec]:
        if name == PACKAGE:
            return search(name, [os.path.dirname(installed)], target)
        if not name.startswith(PACKAGE + ".") or path is None:
            return search(name, path, target)
        folders = [_moved(folder, CHECKOUT, installed) for folder in path]
        if is_test_code(name):
            folders = [_moved(folder, installed, CHECKOUT) for folder in folders] + folders
        return search(name, folders, target)

    if installed:
        PathFinder.find_spec = classmethod(find_spec)  # type: ignore[method-assign, assignment]


def is_test_code(module: str) -> bool:
    """Say whether a module is a test inside the package.

    Those stay the checkout's: wheels often leave them out, and pytest goes by path.
    """
    parts = module[len(PACKAGE) + 1 :].split(".")
    last = parts[-1]
    return (
        "tests" in parts
        or "test" in parts
        or last == "conftest"
        or last.startswith("test_")
        or last.endswith("_test")
    )


def module_name(path: str) -> str:
    """Name the module of the wheel that a file of the checkout's package is. Empty for any other file."""
    stem, suffix = os.path.splitext(os.path.realpath(path))
    if suffix != ".py" or not _is_within(stem, CHECKOUT):
        return ""
    name = PACKAGE + stem[len(CHECKOUT) :].replace(os.sep, ".")
    return name[: -len(".__init__")] if name.endswith(".__init__") else name


def strays() -> List[str]:
    """List the package's files that were imported from the checkout in spite of the guard."""
    found = []
    for name, module in list(sys.modules.items()):
        if name == PACKAGE or (name.startswith(PACKAGE + ".") and not is_test_code(name)):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and module_name(file) and not is_test_code(module_name(file)):
                found.append(file)
    return found


def _is_extension(location: str) -> bool:
    from importlib.machinery import EXTENSION_SUFFIXES

    return any(os.path.isfile(location + suffix) for suffix in EXTENSION_SUFFIXES)


def _is_within(path: str, folder: str) -> bool:
    return bool(folder) and (path + os.sep).startswith(folder + os.sep)


def _moved(folder: str, old: str, new: str) -> str:
    real = os.path.realpath(folder)
    return new + real[len(old) :] if new and _is_within(real, old) else folder
