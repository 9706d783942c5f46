"""The keys that say when a profile runs and on which machines, what a fork may leave out, and `pipeline`."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from citasks.core.config.axes import Axes
from citasks.core.config.keys import Keys
from citasks.core.config.profiles import selects
from citasks.core.config.schema import Invalid, Machines, check_variable

if TYPE_CHECKING:
    from citasks.parts.pipelines.triggers import Trigger

AUTO = "auto"  # in place of a profile's name: the one for whatever started the pipeline
LABEL, TAG = "label:", "tag:"
# GitHub's patterns for branches and tags, in which ? and + follow a character or a set of them.
_PATTERN = r"(\*|([\w./-]|\[(0-9|a-z|A-Z|[A-Za-z0-9])+\])[?+]?)+"


@dataclass(frozen=True)
class TriggerKeys(Keys):
    on: tuple[str, ...] | None = None
    """Its events: `["pull-request", "push", "merge-queue", "label:NAME", "tag:v*"]`.

    Default: pull requests and pushes, or none with a `schedule`.
    """
    schedule: str = ""
    """A cron line, in UTC: `"17 3 * * *"`."""
    drafts: bool = True
    """Whether draft pull requests run, on GitHub."""
    runs_on: Machines = Machines(())  # noqa: RUF009
    """Machines' labels, or a table by cells: `{ cuda13_0 = "gpu" }`."""
    self_hosted_forks: Literal["fail", "skip", "run"] = "fail"
    """Whether a fork's cells for your own machines `"fail"`, `"skip"` or `"run"`."""

    def __post_init__(self) -> None:
        for event in self.on or ():
            if not re.fullmatch(rf"pull-request|push|merge-queue|{LABEL}\S.*|{TAG}{_PATTERN}", event):
                next_step = (
                    'Write "pull-request", "push", "merge-queue", "label:NAME" or a pattern as in "tag:v*".'
                )
                raise Invalid("on", f"{event!r} is no event.", next_step)
        if self.schedule and not re.fullmatch(r"[\d*,/-]+( [\d*,/-]+){4}", self.schedule, re.ASCII):
            problem = f"{self.schedule!r} is no cron line."
            raise Invalid("schedule", problem, 'Write it in numbers: "17 3 * * 1".')
        for label in (label for _, labels in self.runs_on for label in labels):
            if not re.fullmatch(r"\w[\w .=/-]*", label, re.ASCII):
                raise Invalid("runs-on", f"{label!r} is no label.", "Use letters, digits, spaces and _.=/-.")

    @property
    def events(self) -> tuple[str, ...]:
        if self.schedule:
            return (*(self.on or ()), "schedule")
        return ("pull-request", "push") if self.on is None else self.on

    def fits(self, trigger: "Trigger") -> bool:
        if trigger.tag:
            patterns = (event.removeprefix(TAG) for event in self.events if event.startswith(TAG))
            return any(matches(pattern, trigger.tag) for pattern in patterns)
        return trigger.event in self.events and trigger.cron in ("", self.schedule)

    def labels(self, cell: Axes) -> tuple[str, ...]:
        """Name the machines that `runs-on` gives the cell. Without labels, it takes the default."""
        return next((labels for selector, labels in self.runs_on if selects(selector, cell)), ())


@dataclass(frozen=True)
class ForkKeys(Keys):
    optional_on_forks: bool = False
    """On a fork's pull request, a missing secret leaves it out."""


@dataclass(frozen=True)
class Pipeline:
    provider: Literal["github"] = "github"
    """The provider whose file `pipeline` writes."""
    branches: tuple[str, ...] = ("main", "master")
    """The branches whose pushes start it."""
    keep: tuple[str, ...] = ()
    """Folders that last between runs."""
    codecov: bool = False
    """Send the coverage to Codecov."""
    slack: str | None = None
    """The secret with a webhook's URL, for failed scheduled runs."""

    def __post_init__(self) -> None:
        check_variable("slack", self.slack)
        if not self.branches:
            raise Invalid(
                "branches", "an empty list names no branch.", 'Take "push" out of the profiles\' `on`.'
            )
        for branch in self.branches:
            if not re.fullmatch(f"!?{_PATTERN}", branch):
                raise Invalid("branches", f"{branch!r} is no pattern.", 'Write it as in "release/*".')
        for path in self.keep:
            if not re.fullmatch(r"[\w~/.]([\w /.*@+=-]*[\w/*])?", path) or ".." in path.split("/"):
                next_step = 'Write it as in "~/.cache/torch" or "data/raw", with no variable and no "..".'
                raise Invalid("keep", f"a cache cannot hold {path!r}.", next_step)


@dataclass(frozen=True)
class PipelineKeys(Keys):
    pipeline: Pipeline = Pipeline()
    """The workflow for GitHub."""


def matches(pattern: str, name: str) -> bool:
    """Whether one of GitHub's patterns takes the branch or tag."""
    if not re.fullmatch(_PATTERN, pattern):
        return False
    meanings = {"**": ".*", "*": "[^/]*", ".": r"\."}
    return bool(re.fullmatch(re.sub(r"\*\*?|\.", lambda found: meanings[found[0]], pattern), name))
