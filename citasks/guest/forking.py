"""The fork server: takes one order a line from citasks, forks a child for it, and cleans up after that."""

import atexit
import contextlib
import fcntl
import gc
import json
import os
import random
import stat
import sys
import threading
import weakref
from typing import Any, Dict, NoReturn, Optional

from . import supervisor

# Exit handlers that are registered at import, and end what each process has started itself.
OWN_EXIT_HANDLERS = (
    ("logging", "shutdown"),
    ("multiprocessing.util", "_exit_function"),
    ("concurrent.futures.thread", "_python_exit"),
    ("concurrent.futures.process", "_python_exit"),
    ("torch.utils.data._utils", "_set_python_exit_flag"),
)

_seed = random.seed
_seeded = False


def watch_seeding() -> None:
    """Note whether a conftest or test module seeds `random`.

    Only then must a fork keep the generator's state.
    """
    random.seed = _noting_seed


def _noting_seed(*arguments: Any, **keywords: Any) -> None:
    global _seeded
    _seeded = True
    _seed(*arguments, **keywords)


def serve(channel: int, folder: str, ready_message: Dict[str, Any]) -> Optional[str]:
    """Fork a child for each order.

    Returns the test's id in each child, and None in the server when orders end.
    """
    os.set_inheritable(channel, False)
    supervisor.adopt_orphans()
    spared = set(supervisor.descendants())  # what collection started is there for every test
    random_state, positions = random.getstate(), _reading_positions()
    if hasattr(gc, "freeze"):
        gc.freeze()  # or a child's first collection would copy the whole heap
    _send(channel, ready_message)
    with open(channel, "rb") as orders:
        for line in orders:
            _flush()
            for descriptor, position in positions.items():
                os.lseek(descriptor, position, os.SEEK_SET)
            child = os.fork()
            if not child:
                random.setstate(random_state) if _seeded else random.seed()
                return _become_test(json.loads(line.decode()))
            pid = status = 0
            while pid != child:
                pid, status = os.wait()
            leaks = supervisor.end_leftovers(child, folder, spared)
            _send(channel, {"code": supervisor.exit_code(status), "leaks": leaks})
    return None


def leave(code: int) -> NoReturn:
    """End a child as an interpreter ends, less the slow freeing of every object."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _flush()
    os._exit(code)


def _reading_positions() -> Dict[int, int]:
    """Find where each file that is open for reading stands.

    A child that reads on would move it for the next.
    """
    positions = {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if is_read_only and stat.S_ISREG(os.fstat(descriptor).st_mode):
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


def _become_test(order: Dict[str, Any]) -> str:
    os.setpgid(0, 0)
    os.environ.update(order["variables"])
    sys.argv[1:] = order["arguments"]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[3:] = order["arguments"]
    # What the server set up, the server tears down. Later tests still need it.
    atexit._clear()
    for module, handler in OWN_EXIT_HANDLERS:
        if hasattr(sys.modules.get(module), handler):
            atexit.register(getattr(sys.modules[module], handler))
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    weakref.finalize._registered_with_atexit = False  # type: ignore[attr-defined]
    if "multiprocessing.process" in sys.modules:
        sys.modules["multiprocessing.process"]._children.clear()
    return str(order["test"])


def _send(channel: int, message: Dict[str, Any]) -> None:
    data = json.dumps(message).encode() + b"\n"
    while data:
        data = data[os.write(channel, data) :]


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # a test may have closed or replaced it
            stream.flush()
