"""Expected errors: each has a cause and a next step, and is shown without a traceback."""

from collections.abc import Iterable

UPGRADE = "Get a newer citasks, and run `python3 /path/to/newer/citasks init --upgrade` here."


class CitasksError(Exception):
    """The work failed for a reason that the user can act on."""

    exit_code = 1

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(cause, next_step)
        self.cause = cause
        self.next_step = next_step

    def __str__(self) -> str:
        return f"{self.cause}\n{self.next_step}".rstrip()


class UsageError(CitasksError):
    """Wrong arguments or configuration."""

    exit_code = 2


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM arrived. It is a KeyboardInterrupt so that `except Exception` lets it pass."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Word the next step after an unknown name: the closest known one, or else all of them."""
    from difflib import get_close_matches

    known = sorted(choices)
    if close := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "None is defined."
