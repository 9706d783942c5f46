"""Tries again to fetch a repository, with the pauses that a download makes."""

import time
from collections.abc import Callable
from typing import TypeVar

from citasks.parts.data import transfer

T = TypeVar("T")


def with_retries(attempt: Callable[[], T], retries: int) -> T:
    for failures in range(1, retries + 1):
        try:
            return attempt()
        except transfer.TransientError as error:
            if error.retry_after > transfer.LONGEST_RETRY_AFTER:
                raise
            time.sleep(transfer.announce_pause(error, failures))
    return attempt()
