"""Lets one thread stop a fetch that runs in another, without waiting for it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from citasks.core.base.errors import CitasksError


class Cancellation:
    """Belongs to one fetch. The process may exit before that notices, so `cancel` removes its half file."""

    def __init__(self) -> None:
        self._cancelled = threading.Event()
        self._lock = threading.Lock()
        self._draft: Path | None = None

    def cancel(self) -> None:
        with self._lock, suppress(OSError):
            self._cancelled.set()
            if self._draft:
                self._draft.unlink()

    def check(self, pause: float = 0) -> None:
        """Raise if the fetch has been cancelled, or is within `pause` seconds."""
        if self._cancelled.wait(pause):
            raise CitasksError("The fetch was cancelled.")

    @contextmanager
    def creating(self, draft: Path) -> Iterator[None]:
        """Hold off `cancel` while the block creates `draft`."""
        with self._lock:
            self.check()
            self._draft = draft
            yield
