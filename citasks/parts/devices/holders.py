"""Identifies the processes that hold a GPU, and ends those that are the caller's own."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from citasks.core.base.gpu_vendors import VENDORS
from citasks.core.base.gpu_vendors.base import Holder

if TYPE_CHECKING:
    from psutil import Process

DEVICE_FILE = re.compile(f"({'|'.join(vendor.device_files for vendor in VENDORS.values())})$")


def identify(holders: Iterable[Holder]) -> list[Holder]:
    """Add the name and user of each holder that can be seen from here."""
    return [_identify_holder(holder) for holder in holders]


def why_not_ours(holder: Holder) -> str | None:
    """Say why `holder` must not be ended, if there is a reason."""
    import psutil

    with suppress(psutil.Error):
        found = _find_process(holder)
        if found:
            if found.uids().real != os.getuid():
                return "it is another user's"
            if found in (psutil.Process(), *psutil.Process().parents()):
                return "it started this run"
            return None
    return "it is another user's, or in another container"


def end(holders: Sequence[Holder], grace: float) -> None:
    """Send SIGTERM, and then SIGKILL to those that are still there after `grace` seconds."""
    import psutil

    running = [process for process in map(_find_process, holders) if process]
    for send, patience in ((psutil.Process.terminate, grace), (psutil.Process.kill, 5)):
        for process in running:
            with suppress(psutil.Error):
                send(process)
        deadline = time.monotonic() + patience
        while any(map(_is_alive, running)) and time.monotonic() < deadline:
            time.sleep(0.05)
        running = list(filter(_is_alive, running))


def _identify_holder(holder: Holder) -> Holder:
    import psutil

    with suppress(psutil.Error):
        found = _find_process(holder, trust_unreadable=True)
        if found:
            return Holder(holder.pid, holder.name or found.name(), found.username())
    return holder


def _find_process(holder: Holder, *, trust_unreadable: bool = False) -> "Process | None":
    """Find a holder's process, which must have a GPU's device file open.

    In a container the driver reports the host's pids, and the same number here may be a bystander's.
    """
    import psutil

    try:
        found = psutil.Process(holder.pid)
        descriptors = list(Path(f"/proc/{holder.pid}/fd").iterdir())
    except PermissionError:
        return found if trust_unreadable else None
    except (OSError, psutil.Error):
        return None
    for descriptor in descriptors:
        with suppress(OSError):
            if DEVICE_FILE.search(str(descriptor.readlink())):
                return found
    return None


def _is_alive(process: "Process") -> bool:
    import psutil

    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
