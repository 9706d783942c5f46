"""The invoke front. The tasks themselves are in `tasks.py` of the core and of each part.

Any Python 3.6 can import this file, so that it can hand a task over to a newer one.
"""

import importlib.util
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path

from invoke import Collection, Task


def namespace(root: Path, own: "Mapping[str, object] | None" = None) -> Collection:
    """Collect all tasks, for the project in `root`.

    Pass `globals()` as `own` to keep a tasks.py's other tasks.
    """
    if sys.version_info < (3, 10) or (sys.version_info < (3, 11) and not importlib.util.find_spec("tomli")):
        return _own_or_hand_over(own or {})
    from citasks.core.base import console
    from citasks.core.base.errors import UsageError
    from citasks.tasks.collecting import collect_tasks, refuse_missing_task

    own_tasks = [task for task in (own or {}).values() if isinstance(task, Task)]
    try:
        tasks = {task.name: task for task in (*collect_tasks(), *own_tasks)}
        if not any(word in Collection(*own_tasks).task_names for word in sys.argv[1:]):
            refuse_missing_task(sys.argv[1:])
    except UsageError as error:
        console.error(str(error))
        sys.exit(error.exit_code)
    collection = Collection(*tasks.values())
    collection.configure({"citasks": {"root": str(Path(root).resolve())}})
    return collection


def _own_or_hand_over(own: "Mapping[str, object]") -> Collection:
    """Become the launcher, as this Python cannot read the configuration. A tasks.py's own task stays here."""
    collection = Collection(*(task for task in own.values() if isinstance(task, Task)))
    if not any(word in collection.task_names for word in sys.argv[1:]):
        if not Path("tasks.py").is_file():
            sys.exit("error: this Python cannot run citasks.\nRun `python3 -m citasks TASK` beside tasks.py.")
        launcher = Path(__file__).absolute().parent.with_name("__main__.py")
        runpy.run_path(str(launcher), run_name="__main__")
        sys.exit()
    return collection
