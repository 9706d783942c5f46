"""Says how a supervised process has ended."""

from collections.abc import Sequence
from dataclasses import dataclass

from citasks.core.base import host

AFTER_NO_REPORT = "Read pytest's output. It most often stops so early for a conftest or an unknown option."
AFTER_WRONG_CODE = (
    "Look in pytest's output for a plugin or conftest that sets the exit code, as --cov-fail-under does, "
    "or for a crash as Python shut down."
)
AFTER_A_KILL = "Look in the kernel's log with `dmesg`. If memory ran out, use less, or fewer `workers`."


@dataclass(frozen=True)
class ProcessExit:
    code: int
    leaks: Sequence[str] = ()
    problem: str = ""

    @property
    def is_stopped(self) -> bool:
        """Whether it ended as all processes of a cancelled job do."""
        return host.was_terminated(self.code)

    @property
    def next_step(self) -> str:
        """What to do about a kill that citasks did not send. Empty for any other end."""
        return AFTER_A_KILL if host.may_lack_memory(self.code) and not self.problem else ""

    def __str__(self) -> str:
        if self.problem:
            return self.problem
        text = f"the process {host.describe_exit(self.code)}"
        return f"{text}, as happens when memory runs out" if host.may_lack_memory(self.code) else text
