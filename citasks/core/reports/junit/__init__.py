"""Reads JUnit XML as any tool writes it, and writes it as the Jenkins schema demands."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from citasks.core.base.results import Case, Outcome

MERGED = "citasks"  # the name of a merged report's root element
STORED = "citasks suite"  # and of one suite's, in a cell's folder
OUTCOMES = {"failure": Outcome.FAILED, "error": Outcome.ERROR, "skipped": Outcome.SKIPPED}  # worst first


def spell_as_output(properties: Iterable[tuple[str, str]]) -> str:
    """Make lines of output of a case's properties, as the schema allows properties on suites only."""
    return "".join(f"[property] {name}={value}\n" for name, value in properties)


@dataclass
class JUnitSuite:
    name: str
    cases: list[Case] = field(default_factory=list)
    seconds: float = 0.0  # wall time
    attributes: dict[str, str] = field(default_factory=dict)  # timestamp, hostname and the like
    properties: list[tuple[str, str]] = field(default_factory=list)
    stdout: str = ""
    stderr: str = ""

    @classmethod
    def of_fault(cls, name: str, message: str, next_step: str) -> "JUnitSuite":
        """Stand in for a report that is missing or cannot be read, with one error."""
        return cls(name, [Case("citasks", name, Outcome.ERROR, message=message, detail=next_step)])

    def lookup(self, name: str) -> str:
        return next((value for key, value in self.properties if key == name), "")
