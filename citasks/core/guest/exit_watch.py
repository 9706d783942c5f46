"""Hastens the exit after pytest's verdict, and ends a process that a test's thread or child keeps alive."""

import faulthandler
import gc
import os
import sys
import threading
from typing import Any, List

from .recorder import emit

SECONDS = 20


def start() -> None:
    timer = threading.Timer(SECONDS, _end_if_stuck)
    timer.daemon = True
    timer.start()


def _end_if_stuck() -> None:
    """End the process if Python is waiting for a thread or a child. A slow exit handler is left to finish."""
    threads = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
    names = ["the thread {!r}".format(thread.name) for thread in threads if not thread.daemon]
    if "multiprocessing" in sys.modules:
        children = sys.modules["multiprocessing"].active_children()
        names += ["the process {!r}".format(child.name) for child in children if not child.daemon]
    message = "pytest did not exit within {} s of its verdict".format(SECONDS)
    if names:
        message += ", and was ended: it waited for {}. Stop that in a teardown, or make it a daemon".format(
            " and ".join(names)
        )
    else:
        message += ": an exit handler is still running"
    os.write(2, (message + ".\n").encode(errors="replace"))
    faulthandler.dump_traceback(2)
    if names:
        emit("stuck", message=message)
        os._exit(1)


def spare_libraries() -> None:
    """Keep the interpreter's exit from taking the installed libraries apart, which for torch takes a second.

    It then collects no cycles. It still empties each module that is alive, so the user's are kept alive.
    """
    modules = [module for module in list(sys.modules.values()) if type(module) is type(sys)]
    kept: List[Any] = [module for module in modules if "-packages" not in str(vars(module).get("__file__"))]
    kept.append(kept)
    getattr(gc, "freeze", list)()  # Python 3.6 lacks it
