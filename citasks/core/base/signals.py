"""Turns the signals that ask citasks to stop into an exception."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from citasks.core.base import host
from citasks.core.base.errors import Interrupted

_put_off: list[int] | None = None  # signals that came while the main thread was starting a child


def interrupt_on_signals() -> dict[signal.Signals, Any]:
    """Turn the first signal to stop into `Interrupted`, and let the clean-up finish despite later ones.

    Returns the handlers that this replaced.
    """

    def interrupt(number: int, frame: FrameType | None) -> None:
        if _put_off is not None:
            _put_off.append(number)
            return
        for handled in numbers:
            signal.signal(handled, lambda number, frame: None)
        raise Interrupted(number)

    numbers = (
        [signal.SIGINT, signal.SIGTERM] if host.is_hangup_ignored() else [signal.SIGINT, *host.STOP_SIGNALS]
    )
    return {number: signal.signal(number, interrupt) for number in numbers}


def stop_with_parent() -> None:
    """Send this process SIGTERM once the one that started it is gone."""

    def watch(is_parent_alive: Callable[[], bool]) -> None:
        while is_parent_alive():
            time.sleep(0.5)
        host.stop_self()

    threading.Thread(target=watch, args=[host.watch_parent()], daemon=True).start()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off signals until the block ends.

    A child that has started and is not yet known would outlive one.
    """
    global _put_off
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _put_off = []
    try:
        yield
    finally:
        numbers, _put_off = _put_off, None
        if numbers:
            signal.raise_signal(numbers[0])
