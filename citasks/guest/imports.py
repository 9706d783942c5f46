"""Sees each import as it happens, and lists the libraries that are worth doing once, in a fork server."""

import contextlib
import importlib
import os
import sys
import threading
import time
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

from . import fork_safety, seeds
from .evidence import real_os
from .names import PER_TEST, is_within

SLOW_LIBRARY = 0.002  # seconds
ANNOUNCE_SECONDS = 0.05

# Warnings and tracebacks pass over a frame whose file has such a name, so they see the importer as before.
FRAME = "<importlib._bootstrap, watched by citasks>"
LOAD = """
def load(spec):
    with watched(spec) as module:
        return real_load(spec) if module is None else module
"""

IN_TEST = b"PYTEST_CURRENT_TEST"


class Import(NamedTuple):
    name: str
    seconds: float
    was_preloaded: bool
    variables: Dict[bytes, bytes]  # as they were when it began
    inner: List[Any]


barred: Set[str] = set()  # modules that must not be preloaded
own_modules: List[str] = []

_now = time.monotonic  # taken now, as tests freeze the clock
_found: List[List[Import]] = [[]]  # a list for each import that is under way, above the list of results
_listener = 0
_outermost: Optional[Tuple[str, float]] = None  # the import that is yet to be announced, and when it began
_variables = os.environ._data  # type: ignore[attr-defined]
_variables_at_start = _variables_at_fork = dict(_variables)


def watch(preloaded: Callable[[Any], Optional[Any]]) -> None:
    """Begin to watch. `preloaded` may answer a module's spec with the module, which is then not loaded."""

    @contextlib.contextmanager
    def watched(spec: Any) -> Iterator[Any]:
        module = preloaded(spec)
        if threading.current_thread() is not threading.main_thread():
            yield module
        else:
            with _measuring(spec, was_preloaded=module is not None):
                yield module
        seeds.note_import(spec.name)

    machinery: Any = importlib.import_module("importlib._bootstrap")
    names = {"watched": watched, "real_load": machinery._load_unlocked}
    exec(compile(LOAD, FRAME, "exec"), names)
    machinery._load_unlocked = names["load"]


def take() -> List[Dict[str, Any]]:
    """Return what has been found since the last call. What is barred gives way to its own imports."""
    found, _found[0] = _found[0], []
    return [_describe(each) for each in _without(barred, found)]


def forget() -> None:
    del _found[0][:], own_modules[:]


def announce_on(descriptor: int) -> None:
    """From now on, write there the name of each library that a test has been importing for a while.

    That stops if the test changes a variable, which the library may need.
    """
    global _listener, _variables_at_fork
    _listener, _variables_at_fork = descriptor, dict(_variables)


def is_own(spec: Any) -> bool:
    return bool(spec.origin) and fork_safety.is_own(spec.origin)


def is_barred(spec: Any) -> bool:
    """Say whether a module must be imported by each test itself, as all of the project's own must."""
    return is_own(spec) or is_within(spec.name, barred)


@contextlib.contextmanager
def _measuring(spec: Any, was_preloaded: bool) -> Iterator[None]:
    """List the module if it is a slow library, and otherwise whatever is slow among its own imports."""
    own, started, tally = is_own(spec), _now(), fork_safety.tally()
    variables = _variables_at_start if IN_TEST in _variables else dict(_variables)  # a test's are its own
    _announce(spec, is_library=not (own or was_preloaded))
    inner: List[Import] = []
    _found.append(inner)
    try:
        # In a test, looking at descriptors and threads would call whatever it has mocked.
        with contextlib.ExitStack() if IN_TEST in _variables else fork_safety.running(own):
            yield
    except BaseException:  # as is usual for an optional module
        _found[-2].extend(_without({spec.name}, inner))
        raise
    finally:
        _found.pop()
    if own:
        own_modules.append(spec.name)
        _note_finalizers(sys.modules.get(spec.name))
    elif fork_safety.tally() != tally:
        barred.add(spec.name)
    seconds = _now() - started
    is_wanted = not own and (was_preloaded or seconds > SLOW_LIBRARY)
    _found[-1].extend([Import(spec.name, seconds, was_preloaded, variables, inner)] if is_wanted else inner)


def _announce(spec: Any, is_library: bool) -> None:
    global _outermost
    if len(_found) == 1:
        is_wanted = _listener and is_library and IN_TEST in _variables and not is_barred(spec)
        changed = {name for name, _ in _variables.items() ^ _variables_at_fork.items()} if is_wanted else ()
        is_wanted = is_wanted and all(name.decode(errors="replace") in PER_TEST for name in changed)
        _outermost = (spec.name, _now()) if is_wanted else None
    elif _outermost and _now() - _outermost[1] > ANNOUNCE_SECONDS:
        with contextlib.suppress(OSError):
            real_os.write(_listener, _outermost[0].encode() + b"\n")
        _outermost = None


def _without(names: Set[str], found: List[Import]) -> Iterator[Import]:
    for each in found:
        if is_within(each.name, names):
            yield from _without(names, each.inner)
        else:
            yield each


def _describe(found: Import) -> Dict[str, Any]:
    changed = found.variables.items() - _variables_at_start.items()
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in changed}
    described = dict(found._asdict(), variables=variables)
    del described["inner"]
    return described


def _note_finalizers(module: Any) -> None:
    for name, value in list(getattr(module, "__dict__", {}).items()):
        code = getattr(getattr(type(value), "__del__", None), "__code__", None)
        if code and fork_safety.is_own(code.co_filename):
            fork_safety.note("{}.{} has a __del__ to run at the exit".format(module.__name__, name))
