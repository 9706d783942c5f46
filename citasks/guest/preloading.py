"""Imports modules in a fork server, and hides each until a test asks for it.

A test therefore finds in sys.modules only what it has imported, and pays nothing for the import. If it asks
in circumstances that could have given another module, citasks runs it again in a new interpreter.
"""

import builtins
import contextlib
import importlib.util
import os
import sys
import types
import warnings
from typing import Any, Dict, Iterator, List, Mapping, Optional, Sequence

from . import fork_safety, imports
from .names import OWN_CODE, lineage
from .recorder import emit

PER_TEST = ("PYTEST_CURRENT_TEST", "CITASKS_TEST", "CITASKS_SHORTCUT", "MASTER_PORT")
READ_BY_NATIVE_CODE = ("OMP_", "MKL_", "KMP_", "OPENBLAS_", "TORCH_", "PYTORCH_")  # when torch or numpy loads

_hidden: Dict[str, "Preload"] = {}  # by the name of each of its modules
_under_way: List["Preload"] = []


class Unfit(BaseException):
    """Stops a preload. It is no Exception, which the module that is being imported might catch."""


class Preload:
    """One import: the modules that it loaded, what it depended on, and what else it did."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_own = False
        self.modules: Dict[str, Any] = {}
        self.needs: List[Preload] = []
        self._read: Dict[str, Optional[str]] = {}  # variables
        self._written: Dict[str, str] = {}
        self._warnings: List[Any] = []
        self._filters: List[Any] = []

    def load(self, spared: Sequence[int]) -> None:
        visible, self._variables, self._surroundings = dict(sys.modules), dict(os.environ), _surroundings()
        state = fork_safety.native_state()
        with _noting_reads(self._read), warnings.catch_warnings(record=True) as self._warnings:
            warnings.simplefilter("always")
            filters = list(warnings.filters)
            module = importlib.import_module(self.name)
            self._filters = [each for each in warnings.filters if each not in filters]
        self.is_own = fork_safety.is_own(getattr(module, "__file__", None) or "")
        self._visible = visible if self.is_own else {}
        obstacle = fork_safety.obstacle(spared) or (
            fork_safety.native_state() - state and fork_safety.trial()
        )
        if obstacle:
            raise Unfit(obstacle)
        for need in self.needs:
            need.hide()
        self.modules = {name: module for name, module in sys.modules.items() if name not in visible}
        self._stamps = {name: _stamp(module) for name, module in self.modules.items() if self.is_own}
        self._written = dict(os.environ.items() - self._variables.items())
        self.hide()

    def hide(self) -> None:
        for name, module in self.modules.items():
            sys.modules.pop(name, None)
            _hidden[name] = self
            parent, _, attribute = name.rpartition(".")
            members = {} if parent in self.modules else getattr(sys.modules.get(parent), "__dict__", {})
            if attribute in members and members[attribute] is module:
                del members[attribute]

    def reveal(self) -> None:
        if _hidden.get(self.name) is not self:
            return
        if _under_way:
            _under_way[0].needs.insert(0, self)
        for name in self.modules:
            _hidden.pop(name, None)
        for need in reversed(self.needs):
            need.reveal()
        self.check(self._difference())
        sys.modules.update(self.modules)
        for name, module in self.modules.items():
            parent, _, attribute = name.rpartition(".")
            if parent not in self.modules:
                getattr(sys.modules.get(parent), "__dict__", {}).setdefault(attribute, module)
        os.environ.update(self._written)
        if not _under_way:
            self._warn_again()

    def check(self, difference: str) -> None:
        if difference and _under_way:
            raise Unfit(difference)
        if difference:
            emit("unlike", module=OWN_CODE if self.is_own else self.name, message=difference)

    def _difference(self) -> str:
        """Say why importing it now might not have given what was preloaded."""
        now, is_native = os.environ, "torch" in self.modules or "numpy" in self.modules
        native = {
            name for name in (*now, *self._variables) if is_native and name.startswith(READ_BY_NATIVE_CODE)
        }
        before = {**{name: self._variables.get(name) for name in native}, **self._read}
        for name in before.keys() - {*PER_TEST, *(name for need in self.needs for name in need._written)}:
            if now.get(name) != before[name]:
                return "{} was changed before {} was imported".format(name, self.name)
        replaced = [name for name in self.modules if name in sys.modules]
        if self.is_own:  # its tests may well take away a dependency, to see how it copes
            replaced += [
                name for name, module in self._visible.items() if sys.modules.get(name) is not module
            ]
            replaced += [name for name in sys.modules.keys() - self._visible.keys() if _is_stand_in(name)]
            replaced += [name for name, stamp in self._stamps.items() if _stamp(self.modules[name]) != stamp]
            replaced += ["the way of importing"] if _surroundings() != self._surroundings else []
        return "{} was replaced before {} was imported".format(replaced[0], self.name) if replaced else ""

    def _warn_again(self) -> None:
        for each in self._warnings:
            files = (
                (name, getattr(module, "__dict__", {}).get("__file__"))
                for name, module in sys.modules.items()
            )
            module = next((name for name, file in list(files) if file == each.filename), self.name)
            try:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno, module)
            except Warning:
                self.check("importing {} gives a warning, which is an error here".format(self.name))
        warnings.filters[:0] = self._filters  # type: ignore[index]
        warnings._filters_mutated()  # type: ignore[attr-defined]


def preload(name: str, variables: Mapping[str, str], spared: Sequence[int]) -> str:
    """Import a module under `variables`, and hide it. Returns why this process is now unfit, if it is."""
    kept = dict(os.environ)
    try:
        for step in lineage(name):
            if step not in sys.modules and step not in _hidden:
                os.environ.update(variables)
                _under_way[:] = [Preload(step)]
                _under_way[0].load(spared)
                os.environ.clear()
                os.environ.update(kept)
    except Unfit as error:
        return str(error)
    except BaseException as error:
        return "importing it ends with {}: {}".format(type(error).__name__, str(error).partition("\n")[0])
    finally:
        del _under_way[:]
    return ""


def find(spec: Any) -> Optional[Any]:
    """Answer an import with the module that was preloaded for it, if there is one."""
    found = _hidden.get(spec.name)
    if found is None:
        if _under_way and imports.is_barred(spec):
            raise Unfit("it needs {}".format(spec.name))
        return None
    module = found.modules[spec.name]
    if getattr(getattr(module, "__spec__", None), "origin", spec.origin) != spec.origin:
        found.check("another {} comes first on sys.path".format(spec.name))
    if found.is_own and spec.name != found.name and imports.is_own(spec):  # this order may be circular
        found.check("{} is imported before {}".format(spec.name, found.name))
    found.reveal()
    return module


def module(name: str) -> Any:
    """Return a module that is loaded, hidden or not."""
    return _hidden[name].modules[name] if name in _hidden else sys.modules.get(name)


@contextlib.contextmanager
def _noting_reads(read: Dict[str, Optional[str]]) -> Iterator[None]:
    kind: Any = type(os.environ)
    get = kind.__getitem__

    def noting(environ: Any, name: Any) -> Any:
        if environ is os.environ and name not in read:
            read[name] = None
            read[name] = get(environ, name)
        return get(environ, name)

    kind.__getitem__ = noting
    try:
        yield
    finally:
        kind.__getitem__ = get


def _surroundings() -> List[object]:
    return [builtins.__import__, importlib.import_module, importlib.util.find_spec, os.getcwd()]


def _is_stand_in(name: str) -> bool:
    return "." not in name and not issubclass(type(sys.modules[name]), types.ModuleType)


def _stamp(module: Any) -> int:
    with contextlib.suppress(OSError, KeyError, TypeError):
        return os.stat(vars(module)["__file__"]).st_mtime_ns
    return 0
