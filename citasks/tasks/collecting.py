"""Gathers the tasks of the core and of each part."""

import importlib
from typing import Any

from invoke import Task

from citasks.core.base.version import HOME
from citasks.core.part import PACKAGE, missing_owners, missing_part, part_names, parts


def collect_tasks() -> list["Task[Any]"]:
    having = [name for name in part_names() if (HOME / "parts" / name / "tasks.py").is_file()]
    names = ["citasks.core.tasks", *(f"{PACKAGE}.{name}.tasks" for name in having)]
    try:
        values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    except ModuleNotFoundError:
        parts()  # this names a part whose need is missing, and is too slow for every listing
        raise
    return [value for value in values if isinstance(value, Task)]


def refuse_missing_task(words: list[str]) -> None:
    """Raise if the command line begins with the task of a part that is not here."""
    first = next((word for word in words if not word.startswith("-")), "")
    owners = missing_owners("tasks")
    if first in owners:
        raise missing_part(owners[first], f"The task {first}")
