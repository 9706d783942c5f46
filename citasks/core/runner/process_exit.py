"""Says how a supervised process has ended."""

from collections.abc import Sequence
from dataclasses import dataclass

from citasks.core.base import host


@dataclass(frozen=True)
class ProcessExit:
    code: int
    leaks: Sequence[str] = ()
    problem: str = ""

    @property
    def is_stopped(self) -> bool:
        """Whether it ended as all processes of a cancelled job do."""
        return host.was_terminated(self.code)

    def __str__(self) -> str:
        if self.problem:
            return self.problem
        text = f"the process {host.describe_exit(self.code)}"
        return f"{text}, as happens when memory runs out" if host.may_lack_memory(self.code) else text
