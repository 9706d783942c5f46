"""Makes temporary folders that the next run removes if this one is killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from citasks.core.base import files

PREFIX = "citasks-tmp-"
LOCK = ".citasks-lock"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Make a private folder that is locked for as long as this process needs it.

    It gets its name only once it is locked, so that no sweep can take it for abandoned.
    """
    draft = Path(tempfile.mkdtemp(prefix="citasks-"))
    with files.locked(draft / LOCK):
        folder = draft.rename(draft.with_name(PREFIX + draft.name.removeprefix("citasks-")))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def sweep_temporary_folders() -> None:
    """Remove the temporary folders of killed runs. Recover their journals first, as that reads them."""
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is another user's
            if (folder / LOCK).exists() and not files.is_locked(folder / LOCK):
                shutil.rmtree(folder, ignore_errors=True)
