"""Tries again to fetch a repository, with the pauses that a download makes."""

import time
from collections.abc import Callable
from typing import TypeVar

from citasks.parts.data import download

T = TypeVar("T")


def with_retries(attempt: Callable[[], T], retries: int) -> T:
    for failures in range(1, retries + 1):
        try:
            return attempt()
        except download.TransientError as error:
            if error.retry_after > download.LONGEST_RETRY_AFTER:
                raise
            time.sleep(download.announce_pause(error, failures))
    return attempt()
