"""Has coverage.py take each file of the wheel for its twin in the checkout, and leave citasks out.

Users name the checkout in --cov and in their settings, and none of its files runs. `[paths]` would not
do, as it applies only to what was measured. So this wraps three of coverage's own functions.
"""

import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Iterable, List, Optional

from . import wheel_guard

MODULE = "coverage.inorout"
CITASKS = os.path.realpath(os.path.join(os.path.dirname(__file__), "../..")) + os.sep


def install() -> None:
    if MODULE in sys.modules:  # a .pth file has started coverage in this child
        _wrap(sys.modules[MODULE])
    else:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        spec: Any = PathFinder.find_spec(name, path) if name == MODULE else None
        if spec:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                _wrap(module)

            spec.loader.exec_module = exec_module
        return spec or None


def _wrap(inorout: Any) -> None:
    files = sys.modules["coverage.files"]
    absolute, check = files.abs_file, inorout.InOrOut.check_include_omit_etc

    def check_include_omit_etc(self: Any, filename: str, frame: Any) -> Any:
        return "is part of citasks" if filename.startswith(CITASKS) else check(self, filename, frame)

    files.abs_file = lambda path: _in_the_checkout(absolute(path))  # type: ignore[attr-defined]
    inorout.InOrOut.check_include_omit_etc = check_include_omit_etc
    matcher = getattr(files, "GlobMatcher", None) or files.FnmatchMatcher
    begin = matcher.__init__
    matcher.__init__ = lambda self, pats, *more, **named: begin(self, _with_twins(pats), *more, **named)


def _with_twins(patterns: Iterable[str]) -> List[str]:
    """Spell for the checkout too each pattern that names an installed package, as `*/site-packages/pkg/*`."""
    found = list(patterns)
    for package, checkout in wheel_guard.SOURCES.items():
        installed = r"-packages/{}(/.*|\.py)$".format(package.replace(".", "/"))
        matches = [re.search(installed, pattern) for pattern in found if checkout]
        found += [checkout + match.group(1) for match in matches if match]
    return found


def _in_the_checkout(path: str) -> str:
    for package, checkout in wheel_guard.SOURCES.items():
        installed = wheel_guard.installed_location(package)
        rest = path[len(installed) :]
        if checkout and path.startswith(installed) and (rest in ("", ".py") or rest[0] == os.sep):
            return checkout + rest if os.path.exists(checkout + rest) else path
    return path
