"""The invoke front. Each module here turns the arguments of a few tasks into calls."""

import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path

from invoke import Collection, Task


def namespace(root: Path, own: Mapping[str, object] | None = None) -> Collection:
    """Collect all tasks, for the project in `root`.

    Pass `globals()` as `own` to keep a tasks.py's other tasks.
    """
    modules = [
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    scopes = [*map(vars, modules), own or {}]
    tasks = {task.name: task for scope in scopes for task in scope.values() if isinstance(task, Task)}
    collection = Collection(*tasks.values())
    collection.configure({"citasks": {"root": str(Path(root).resolve())}})
    return collection
