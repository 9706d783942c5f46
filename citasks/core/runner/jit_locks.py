"""Removes the lock that torch leaves when it is killed while it builds an extension just in time.

torch waits for ever for that file to go. A live build keeps it open, which is how the two are told apart.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from citasks.core.base import console, host
from citasks.core.base.process_tree import ProcessTree
from citasks.core.config.model import REPORTS
from citasks.core.runner.job import SuiteJob

# The search of the project is bounded, as that may hold a data set.
MOST_ENTRIES = 50_000
MOST_IN_A_FOLDER = 1_000
DYING_SECONDS = 2


def remove_dead_locks(job: SuiteJob) -> list[Path]:
    """Remove the locks of dead builds and nothing else. Returns the locks that may be in use."""
    locks: list[Path] = []
    with suppress(OSError):  # a home that this user may not read
        locks = _find_in_torchs_folder(job)
    locks = list(dict.fromkeys([*locks, *_search_project(job.root)]))
    _remove_unless_open(locks)
    return [lock for lock in locks if os.path.lexists(lock)]


@contextmanager
def removing_locks_of(tree: ProcessTree) -> Iterator[None]:
    """Remove the locks that the processes hold, wherever those lie, once the block has killed them."""
    # Elsewhere no lock can be claimed, and on Windows the listing of open files may take minutes.
    open_files = tree.list_open_files() if host.FAMILY == "linux" else []
    locks = list(filter(_is_lock_of_a_build, open_files))
    yield
    if locks:
        tree.wait(DYING_SECONDS)
        _remove_unless_open(locks)


def _is_lock_of_a_build(path: Path) -> bool:
    return path.name == "lock" and os.path.lexists(path.with_name("build.ninja"))


def _search_project(root: Path) -> Iterator[Path]:
    """Find the locks of builds with a `build_directory` of their own, the nearest to the root first."""
    folders, entries_left = deque([str(root)]), MOST_ENTRIES
    while folders and entries_left > 0:
        with suppress(OSError), os.scandir(folders.popleft()) as listing:
            entries = {entry.name: entry for entry in islice(listing, MOST_IN_A_FOLDER)}
            entries_left -= len(entries)
            if "lock" in entries and _is_lock_of_a_build(Path(entries["lock"])):
                yield Path(entries["lock"])
            if "pyvenv.cfg" not in entries:
                folders += [entry.path for entry in entries.values() if _may_hold_builds(entry)]


def _may_hold_builds(entry: os.DirEntry[str]) -> bool:
    is_folder = entry.is_dir(follow_symlinks=False) and entry.name not in (".git", "__pycache__", REPORTS)
    return is_folder and not os.path.ismount(entry)


def _find_in_torchs_folder(job: SuiteJob) -> list[Path]:
    configured = job.variables.get("TORCH_EXTENSIONS_DIR")
    if configured:
        return list((job.cwd / configured).glob("*/lock"))
    home = job.variables.get("HOME") or os.path.expanduser("~")  # noqa: PTH111 (Path.home may raise)
    folder = Path(job.variables.get("XDG_CACHE_HOME") or f"{home}/.cache", "torch_extensions")
    # Newer releases of torch add a level, such as py311_cu118.
    return [*folder.glob("*/lock"), *folder.glob("*/*/lock")]


def _remove_unless_open(locks: Iterable[Path]) -> None:
    for lock in locks:
        # It stays if it is open, another user's, or on a file system that cannot tell.
        with suppress(OSError), lock.open("rb") as file:
            host.claim_alone(file)
            is_still_there = os.path.samestat(os.fstat(file.fileno()), lock.stat())
            if is_still_there and not file.read(1):  # torch's is empty
                lock.unlink()
                console.say(f"Removed {lock}, which a killed build of a torch extension had left.")
