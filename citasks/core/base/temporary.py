"""Makes temporary folders that the next run removes if this one is killed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from citasks.core.base import files, host

PREFIX = "citasks-tmp-"
LOCK = ".citasks-lock"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Make a private folder that is locked for as long as this process needs it.

    It gets its name only once it is locked, so that no sweep can take it for abandoned. Where an open file
    cannot be moved, a sweep cannot delete it either.
    """
    folder = Path(tempfile.mkdtemp(prefix="citasks-" if host.CAN_MOVE_OPEN_FILES else PREFIX))
    try:
        with files.locked(folder / LOCK):
            if host.CAN_MOVE_OPEN_FILES:
                folder = folder.rename(folder.with_name(PREFIX + folder.name.removeprefix("citasks-")))
            yield folder
    finally:
        files.remove_tree(folder, ignore_errors=True)


def sweep_temporary_folders() -> None:
    """Remove the temporary folders of killed runs. Recover their journals first, as that reads them."""
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is another user's
            if (folder / LOCK).exists() and not files.is_locked(folder / LOCK):
                files.remove_tree(folder, ignore_errors=True)
