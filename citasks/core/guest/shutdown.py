"""Ends a forked child as an interpreter ends, but only for what the child itself has made.

A real exit would also destroy what the parent made, which later tests need, and takes 0.3 s with torch.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import inspect
import io
import os
import signal
import sys
import threading
import types
import weakref
from typing import Any, Callable, Collection, Dict, Iterable, List, NoReturn, Sequence

from . import supervisor

FILE: Any = io.IOBase.__base__  # C's own class, which is quick to test for
REMOVALS = {"rmtree", "rmdir", "remove", "unlink", "cleanup", "kill", "terminate"}
BUFFERS = (io.BufferedWriter, io.BufferedRandom)


class Handler:
    def __init__(self, function: Any, arguments: Sequence[object], keywords: Dict[str, object]) -> None:
        self.function = function
        self.run = functools.partial(function, *arguments, **keywords)

    def is_plain(self) -> bool:
        """Say whether it tidies up whichever process runs it.

        One that is bound to something, or removes something, would take a folder or server from later tests.
        """
        if self.run.args or self.run.keywords or not inspect.isfunction(self.function):
            return False
        return not self.function.__closure__ and REMOVALS.isdisjoint(self.function.__code__.co_names)


_libc = ctypes.CDLL(None)
_handlers: List[Handler] = []  # the exit handlers that this process has registered
_inherited: Dict[int, Any] = {}  # the parent's objects that have a finalizer, which are kept alive here
_written: List[Any] = []  # the parent's files that have a buffer to flush


def watch_exit_handlers(on_register: Callable[[str], None]) -> None:
    """Keep a list of the exit handlers, and tell `on_register` which file registers each."""
    register, unregister = atexit.register, atexit.unregister

    def watched(func: Any, *arguments: Any, **keywords: Any) -> Any:
        on_register(sys._getframe(1).f_code.co_filename)
        _handlers.append(Handler(func, arguments, keywords))
        return register(func, *arguments, **keywords)

    def withdrawn(func: Any) -> None:
        _handlers[:] = [handler for handler in _handlers if handler.function != func]
        unregister(func)

    vars(atexit).update(register=watched, unregister=withdrawn)


def freeze() -> None:
    """Set apart all objects that exist now as the parent's. Call it before forking tests."""
    for instance in _list_finalizable():
        _inherited[id(instance)] = instance
        if issubclass(type(instance), (io.TextIOWrapper, *BUFFERS)):
            _written.append(instance)
    if hasattr(gc, "freeze"):
        gc.freeze()  # or a child's first collection would copy the whole heap


def flush() -> None:
    """Empty the buffers, of Python and of C, that a child would otherwise write a second time or never."""
    for stream in (sys.stdout, sys.stderr, *_written):
        with contextlib.suppress(Exception):  # it may be closed, or a test's mock
            stream.flush()
    _libc.fflush(None)


def disown() -> None:
    """In a new child, leave it to the parent to tear down what the parent has set up."""
    for handler in list(_handlers):
        if not handler.is_plain():
            atexit.unregister(handler.function)
    del _handlers[:]
    for finalizer in _list_finalizers():
        finalizer.atexit = False
    weakref.finalize._registered_with_atexit = False  # type: ignore[attr-defined]
    if "multiprocessing.process" in sys.modules:
        sys.modules["multiprocessing.process"]._children.clear()
    if hasattr(_libc, "__cxa_atexit"):  # C runs its handlers in reverse, so it stops here, at the parent's
        _libc.__cxa_atexit(_libc._exit, None, None)
        _libc.__cxa_atexit(_libc.fflush, None, None)


def cleanups() -> List[Callable[[], object]]:
    """List what this process itself has left for its exit to do, in the order in which that was set up."""
    run_finalizers = weakref.finalize._exitfunc  # type: ignore[attr-defined]
    handlers = [handler.run for handler in _handlers if handler.function != run_finalizers]
    return [*(finalizer for finalizer in _list_finalizers() if finalizer.atexit), *handlers]


def abandon(spared: Collection[int] = (), kept: Collection[object] = ()) -> None:
    """Tidy up a process that is given up, without waiting for its threads, and except for what is `kept`."""
    supervisor.end_descendants(spared)
    for cleanup in reversed(cleanups()):
        if cleanup not in kept:
            with contextlib.suppress(Exception):
                cleanup()
    flush()


def kill_self() -> NoReturn:
    """End a copy that was never used. Not even coverage, which wraps os._exit, has anything to save."""
    while True:
        os.kill(os.getpid(), signal.SIGKILL)


def leave(code: int, modules: Iterable[Any]) -> NoReturn:
    """Join threads, run exit handlers and finalizers, empty `modules`, and let C end the process."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    weakref.finalize._shutdown = True  # type: ignore[attr-defined]
    for instance in sorted(_list_finalizable(), key=_closing_order):
        if not (type(instance) is types.GeneratorType and instance.gi_running):
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(instance))
    for module in modules:  # an extension's object has no finalizer, only a destructor
        getattr(module, "__dict__", {}).clear()
    gc.collect()
    flush()
    if not code:
        # PyDLL keeps the GIL, which destructors may need and daemon threads must not get.
        ctypes.PyDLL(None).exit(0)
    os._exit(code)


def _list_finalizers() -> List[Any]:
    return list(weakref.finalize._registry)  # type: ignore[attr-defined]


def _list_finalizable() -> List[Any]:
    objects = gc.get_objects()
    kinds = set(map(type, objects))
    kinds = {kind for kind in kinds if any("__del__" in vars(base) for base in kind.__mro__)}
    return [instance for instance in objects if type(instance) in kinds and id(instance) not in _inherited]


def _closing_order(instance: Any) -> int:
    """Put whatever may still write before what it writes to."""
    layers: Sequence[Any] = (io.FileIO, BUFFERS, io.TextIOWrapper, FILE)
    return next((place for place, kind in zip((4, 3, 1, 2), layers) if issubclass(type(instance), kind)), 0)
