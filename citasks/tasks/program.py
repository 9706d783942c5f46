"""invoke as the `citasks` command: it needs no tasks.py, and wrong usage exits with 2."""

import sys
from pathlib import Path

from invoke import ParseError, Program

from citasks.core.base import console
from citasks.core.base.errors import did_you_mean
from citasks.core.base.version import VERSION
from citasks.tasks import namespace


class _Program(Program):
    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except ParseError as error:
            tasks, name = self.collection.task_names, next(iter(self.core.unparsed), "")
            next_step = (
                f"See `python3 -m citasks --help {name}`."
                if name in tasks
                else did_you_mean(name, [*tasks, "nox"])
            )
            console.error(f"{error}\n{next_step}")
            sys.exit(2)


def run_task(arguments: list[str]) -> None:
    front = Path("tasks.py")
    uses_front = arguments[:1] != ["init"] and front.is_file() and b"citasks.tasks" in front.read_bytes()
    tasks = None if uses_front else namespace(Path.cwd())
    listing = ["--list"] if uses_front else ["--help"]
    _Program(VERSION, tasks, name="citasks", binary="python3 -m citasks").run(
        ["citasks", *(arguments or listing)]
    )
