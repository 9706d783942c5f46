"""Imports libraries in a fork server, and hides each until a test asks for it.

A test therefore finds in sys.modules only what it has imported, and pays nothing for the import. If it asks
in circumstances that could have given another module, it is stopped there, before it has a result, and
citasks starts it in a new interpreter.
"""

import contextlib
import importlib
import os
import re
import sys
import warnings
from typing import Any, Dict, Iterator, List, Mapping, Optional, Sequence

from . import fork_safety, imports, seeds
from .names import PER_TEST, lineage
from .recorder import emit

THREADS = "(OMP|MKL|KMP|OPENBLAS)_"
READ_BY_NATIVE_CODE = {"numpy": THREADS, "torch": THREADS + "|(PY)?TORCH_(?!.*(HOME|DIR)$)"}  # as it loads
TORCH_SWITCHES = ("is_grad_enabled", "get_default_dtype", "are_deterministic_algorithms_enabled")

_hidden: Dict[str, "HiddenImport"] = {}  # by the name of each of its modules
_under_way: Optional["HiddenImport"] = None
_doubts: List[str] = []  # about the import that a test is asking for
_has_failed = False  # the test of this process


class Unfit(BaseException):
    """Stops a preload. It is no Exception, which the module that is being imported might catch."""


class StartAnew(BaseException):
    """Stops a test that would get a module unlike the one that it asks for. Its fixtures are torn down."""


class HiddenImport:
    """One import: the modules that it loaded, what it depended on, and what else it did."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.modules: Dict[str, Any] = {}
        self._needs: List[HiddenImport] = []
        self._variables = dict(os.environ)  # as they were before it
        self._read: Dict[str, Optional[str]] = {}  # variables
        self._has_scanned = False  # all of them
        self._written: Dict[str, str] = {}
        self._warnings: List[Any] = []
        self._filters: List[Any] = []

    def load(self, spared: Sequence[int]) -> None:
        state, switches, visible = fork_safety.native_state(), _switches(), set(sys.modules)
        given_seeds = seeds.current()
        with self._noting_reads(), warnings.catch_warnings(record=True) as self._warnings:
            warnings.simplefilter("always")
            filters = list(warnings.filters)
            importlib.import_module(self.name)
            self._filters = [each for each in warnings.filters if each not in filters]
        obstacle = fork_safety.obstacle(spared)
        if not obstacle and fork_safety.native_state() - state:
            obstacle = fork_safety.trial()
        if switches.items() - _switches().items() or seeds.current() != given_seeds:
            obstacle = "it sets a seed, the working folder or a switch of torch, for all tests"
        if obstacle:
            raise Unfit(obstacle)
        for need in self._needs:
            need.hide()
        self.modules = {name: each for name, each in sys.modules.items() if name not in visible}
        self._written = dict(os.environ.items() - self._variables.items())
        self.hide()

    def hide(self) -> None:
        for name, module in self.modules.items():
            sys.modules.pop(name, None)
            _hidden[name] = self
            parent, _, attribute = name.rpartition(".")
            members = {} if parent in self.modules else _members(sys.modules.get(parent))
            if attribute in members and members[attribute] is module:
                del members[attribute]

    def reveal(self) -> None:
        if _hidden.get(self.name) is not self:
            return
        if _under_way:
            _under_way._needs.insert(0, self)
        for name in self.modules:
            _hidden.pop(name, None)
        for need in reversed(self._needs):
            need.reveal()
        self.doubt(self._changed_variable() or self._replaced_module())
        sys.modules.update(self.modules)
        for name, module in self.modules.items():
            parent, _, attribute = name.rpartition(".")
            if parent not in self.modules:
                _members(sys.modules.get(parent)).setdefault(attribute, module)
        os.environ.update(self._written)
        if not _under_way:
            self._warn_again()

    def doubt(self, why: str) -> None:
        """Tell, if there is a reason, that importing it now might not have given what was preloaded."""
        if why and _under_way:
            raise Unfit(why)
        if why and not _has_failed:  # a failure stands
            emit("unlike", module=self.name, message=why)
            _doubts.append(why)

    def _changed_variable(self) -> str:
        patterns = [pattern for name, pattern in READ_BY_NATIVE_CODE.items() if name in self.modules]
        if self._has_scanned:  # a library looks for names that start with its own
            patterns.append(re.escape(self.name.partition(".")[0].upper()))
        now = dict(os.environ)
        unseen = (name for name in (*now, *self._variables) if any(re.match(each, name) for each in patterns))
        before = {**{name: self._variables.get(name) for name in unseen}, **self._read}
        for name in before.keys() - {*PER_TEST, *(name for need in self._needs for name in need._written)}:
            if now.get(name) != before[name]:
                return "{} was changed before {} was imported".format(name, self.name)
        return ""

    def _replaced_module(self) -> str:
        replaced = [name for name in self.modules if name in sys.modules]
        return "{} was replaced before {} was imported".format(replaced[0], self.name) if replaced else ""

    def _warn_again(self) -> None:
        loaded = list(sys.modules.items()) if self._warnings else ()
        names = {_members(module).get("__file__"): name for name, module in loaded}
        for each in self._warnings:
            try:
                module = names.get(each.filename, self.name)
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno, module)
            except Warning:
                self.doubt("importing {} gives a warning, which is an error here".format(self.name))
        warnings.filters[:0] = self._filters  # type: ignore[index]
        warnings._filters_mutated()  # type: ignore[attr-defined]

    @contextlib.contextmanager
    def _noting_reads(self) -> Iterator[None]:
        kind: Any = type(os.environ)
        get, scan = kind.__getitem__, kind.__iter__

        def noted_get(environ: Any, name: Any) -> Any:
            if environ is os.environ and name not in self._read:
                self._read[name] = None
                self._read[name] = get(environ, name)
            return get(environ, name)

        def noted_scan(environ: Any) -> Any:
            self._has_scanned = True
            return scan(environ)

        kind.__getitem__, kind.__iter__ = noted_get, noted_scan
        try:
            yield
        finally:
            kind.__getitem__, kind.__iter__ = get, scan


def preload(name: str, variables: Mapping[str, str], spared: Sequence[int]) -> str:
    """Import a module under `variables`, and hide it. Returns why this process is now unfit, if it is."""
    global _under_way
    kept = dict(os.environ)
    try:
        for step in lineage(name):
            if not is_loaded(step):
                os.environ.update(variables)
                _under_way = HiddenImport(step)
                _under_way.load(spared)
                os.environ.clear()
                os.environ.update(kept)
    except Unfit as error:
        return str(error)
    except BaseException as error:
        return "importing it ends with {}: {}".format(type(error).__name__, str(error).partition("\n")[0])
    finally:
        _under_way = None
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
        found.doubt("another {} comes first on sys.path".format(spec.name))
    found.reveal()
    if _doubts:
        why = _doubts[0]
        del _doubts[:]
        raise StartAnew(why)
    return module


def pytest_runtest_logreport(report: Any) -> None:
    global _has_failed
    _has_failed = _has_failed or report.failed


def is_loaded(name: str) -> bool:
    return name in _hidden or name in sys.modules


def _switches() -> Dict[str, object]:
    """Read the settings that an import may change for the whole process, and that no hiding takes back."""
    torch = _members(_hidden["torch"].modules["torch"] if "torch" in _hidden else sys.modules.get("torch"))
    found: Dict[str, object] = {name: torch[name]() for name in TORCH_SWITCHES if name in torch}
    return {**found, "folder": os.getcwd()}


def _members(module: Any) -> Dict[str, Any]:
    return getattr(module, "__dict__", {})
