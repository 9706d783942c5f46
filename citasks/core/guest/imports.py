"""Sees each import as it happens, and lists the libraries that are worth doing once, in a fork server."""

import contextlib
import importlib
import os
import sys
import threading
import time
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

from . import fork_safety, questions, seeds
from .messages import send
from .names import is_within
from .own_code import is_own

SLOW_LIBRARY = 0.002  # seconds
ANNOUNCE_SECONDS = 0.05

# Warnings and tracebacks pass over a frame whose file has such a name, so they see the importer as before.
FRAME = "<importlib._bootstrap, watched by citasks>"
LOAD = """
def load(spec):
    with watched(spec):
        return real_load(spec)
"""

IN_TEST = b"PYTEST_CURRENT_TEST"
PER_TEST = (IN_TEST, b"CITASKS_TEST", b"CITASKS_SHORTCUT", b"MASTER_PORT")  # variables


class Import(NamedTuple):
    name: str
    origin: Optional[str]
    seconds: float
    variables: Dict[bytes, bytes]  # as they were when it began
    inner: List[Any]


barred: Set[str] = set()  # modules that must not be preloaded
own_modules: List[str] = []

_now = time.monotonic  # taken now, as tests freeze the clock
_found: List[List[Import]] = [[]]  # a list for each import that is under way, above the list of results
_listener = 0
_outermost: Optional[Tuple[Import, float]] = None  # the import that may yet be announced, and when it began
_variables = os.environ._data  # type: ignore[attr-defined]
_variables_at_start = _variables_before_test = dict(_variables)


def watch() -> None:
    machinery: Any = importlib.import_module("importlib._bootstrap")
    names = {"watched": _watched, "real_load": machinery._load_unlocked}
    exec(compile(LOAD, FRAME, "exec"), names)
    machinery._load_unlocked = names["load"]


def take() -> List[Dict[str, Any]]:
    """Return what has been found since the last call. What is barred gives way to its own imports."""
    global _variables_before_test
    found, _found[0], _variables_before_test = _found[0], [], dict(_variables)
    return [_describe_import(library) for library in _replace_by_inner(barred, found)]


def forget() -> None:
    take()
    del own_modules[:]


def announce_on(descriptor: int) -> None:
    """Describe there the first library that a test has been importing for a while."""
    global _listener
    _listener = descriptor


@contextlib.contextmanager
def _watched(spec: Any) -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    with _measuring(spec) if is_main_thread else contextlib.ExitStack():
        yield
    seeds.note_import(spec.name)
    questions.note_import(spec.name)


@contextlib.contextmanager
def _measuring(spec: Any) -> Iterator[None]:
    """List the module if it is a slow library, and otherwise whatever is slow among its own imports."""
    is_own_code = bool(spec.origin) and is_own(spec.origin)
    is_in_test, started, tally = IN_TEST in _variables, _now(), fork_safety.tally()
    # A test that sets a variable first may be configuring the library, and so may the next test.
    is_library = not is_own_code and not (is_in_test and _changes_since(_variables_before_test))
    found = Import(spec.name, spec.origin, 0.0, dict(_variables), [])
    _announce(found if is_library and is_in_test and not is_within(spec.name, barred) else None)
    _found.append(found.inner)
    try:
        # In a test, looking at descriptors and threads would call whatever it has mocked.
        with contextlib.ExitStack() if is_in_test else fork_safety.running(is_own_code):
            yield
    except BaseException:  # as is usual for an optional module
        _found[-2].extend(_replace_by_inner({spec.name}, found.inner))
        raise
    finally:
        _found.pop()
    if is_own_code:
        own_modules.append(spec.name)
        _note_finalizers(sys.modules.get(spec.name))
    elif fork_safety.tally() != tally:
        barred.add(spec.name)
    found = found._replace(seconds=_now() - started)
    _found[-1].extend([found] if is_library and found.seconds > SLOW_LIBRARY else found.inner)


def _announce(library: Optional[Import]) -> None:
    """Call it as each import begins. Only the inner imports tell that an outer one is taking long."""
    global _outermost, _listener
    if len(_found) == 1:
        _outermost = (library, _now()) if library else None
    elif _listener and _outermost and _now() - _outermost[1] > ANNOUNCE_SECONDS:
        with contextlib.suppress(OSError):
            send(_listener, _describe_import(_outermost[0]))
        _listener = 0


def _changes_since(before: Dict[bytes, bytes], now: Dict[bytes, bytes] = _variables) -> Set[bytes]:
    return {name for name, _ in now.items() ^ before.items()}.difference(PER_TEST)


def _replace_by_inner(names: Set[str], found: List[Import]) -> Iterator[Import]:
    for library in found:
        if is_within(library.name, names):
            yield from _replace_by_inner(names, library.inner)
        else:
            yield library


def _describe_import(found: Import) -> Dict[str, Any]:
    changed = {
        name: found.variables.get(name) for name in _changes_since(_variables_at_start, found.variables)
    }
    variables = {
        os.fsdecode(name): None if value is None else os.fsdecode(value) for name, value in changed.items()
    }
    return {"name": found.name, "origin": found.origin, "seconds": found.seconds, "variables": variables}


def _note_finalizers(module: Any) -> None:
    for name, value in list(getattr(module, "__dict__", {}).items()):
        code = getattr(getattr(type(value), "__del__", None), "__code__", None)
        if code and is_own(code.co_filename):
            fork_safety.note("{}.{} has a __del__ to run at the exit".format(module.__name__, name))
