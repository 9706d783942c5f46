"""The keys of `[[tool.citasks.known-failures]]`: tests that may fail until a date."""

from dataclasses import dataclass

from citasks.core.config.keys import Keys
from citasks.core.config.schema import Day, Invalid

NAME = "known_failures"  # in a suite's record


@dataclass(frozen=True)
class KnownFailure:
    test: str  # see `covers` in guest_rules.py
    reason: str
    until: Day  # the last day on which it holds, in UTC
    cells: tuple[str, ...] = ("*",)

    def __post_init__(self) -> None:
        if not self.test.replace(".py", "").strip("*/: "):
            raise Invalid(
                "test",
                f"{self.test!r} names no test in particular.",
                "Give a test's id. To let a whole cell fail, set advisory = true in its matrix block.",
            )
        if not self.reason.strip():
            raise Invalid("reason", "it is empty.", "Say why the test fails, or link to the issue.")
        if not self.cells:
            raise Invalid("cells", "an empty list would cover nothing.", "Name one, or remove the key.")


@dataclass(frozen=True)
class KnownFailureKeys(Keys):
    known_failures: tuple[KnownFailure, ...] = ()
