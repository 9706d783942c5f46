"""A suite's `when-changed`."""

from collections.abc import Iterator
from dataclasses import dataclass

from citasks.core.config.keys import Keys
from citasks.core.config.model import Cell
from citasks.core.config.schema import Invalid
from citasks.core.config.suites import Suite


@dataclass(frozen=True)
class ChangeKeys(Keys):
    when_changed: tuple[str, ...] | None = None
    """Files that affect it, for `--changed-since`: `["src/**", "!**/*.md"]`."""

    def __post_init__(self) -> None:
        if self.when_changed is not None and all(pattern.startswith("!") for pattern in self.when_changed):
            raise Invalid("when-changed", "no path could match.", 'Begin with a pattern such as "**".')

    def describe(self, cell: Cell) -> Iterator[str]:
        yield f"affected by {' '.join(self.when_changed or ())}"


def patterns_of(suite: Suite) -> tuple[str, ...]:
    return ChangeKeys.of(suite).when_changed or ()
