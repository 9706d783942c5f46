"""Makes the folders in which live processes write, and removes those that a killed run has left."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from citasks import files, masking

RUNNING = "running"
POINTER = "running-elsewhere"
PREFIX = "citasks-tmp-"
OLD_PREFIX = "citasks-running-"  # citasks 0.1 left it out of the pointer, and did not lock the folder
LOCK = "lock"

_held: dict[Path, ExitStack] = {}  # the private folders of this process, by their suite's folder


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
            if not files.is_locked(folder / LOCK):
                shutil.rmtree(folder, ignore_errors=True)


def open_scratch(suite_folder: Path) -> None:
    """Make the folder where the suite's live processes write, in place of an earlier run's.

    Nothing there is masked yet. So with secrets about, it is a private folder outside the reports, which get
    uploaded.
    """
    remove_scratch(suite_folder)
    suite_folder.mkdir(parents=True, exist_ok=True)
    if masking.secrets():
        held = _held[suite_folder] = ExitStack()
        (suite_folder / POINTER).write_text(held.enter_context(temporary_folder()).name)
    else:
        (suite_folder / RUNNING).mkdir(exist_ok=True)


def process_folder(suite_folder: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=_location(suite_folder)))


def process_folders(suite_folder: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, _location(suite_folder).glob("*")))


def may_hold_secrets(suite_folder: Path) -> bool:
    return (suite_folder / POINTER).exists()


def remove_scratch(suite_folder: Path) -> None:
    _held.pop(suite_folder, ExitStack()).close()
    shutil.rmtree(_location(suite_folder), ignore_errors=True)
    (suite_folder / POINTER).unlink(missing_ok=True)


def _location(suite_folder: Path) -> Path:
    if not may_hold_secrets(suite_folder):
        return suite_folder / RUNNING
    name = re.sub(r"[^a-z0-9_-]", "", (suite_folder / POINTER).read_text(errors="replace"))[:100]
    return Path(tempfile.gettempdir(), name if name.startswith(PREFIX) else OLD_PREFIX + name)
