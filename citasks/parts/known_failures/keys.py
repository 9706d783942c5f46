"""The keys of `[[tool.citasks.known-failures]]`: tests that may fail until a date."""

from dataclasses import dataclass

from citasks.core.config.keys import Keys
from citasks.core.config.schema import Day, Invalid

NAME = "known_failures"  # in a suite's record


@dataclass(frozen=True)
class KnownFailure:
    test: str  # see `covers` in guest_rules.py
    """A folder, file, test or glob: `"tests/test_export.py::test_onnx"`."""
    reason: str
    """The text shown with each failure."""
    until: Day
    """The last day, in UTC: `2027-03-01`."""
    cells: tuple[str, ...] = ("*",)
    """The cells in which it holds."""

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
    """Tests that may fail until a date."""
