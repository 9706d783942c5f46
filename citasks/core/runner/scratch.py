"""Makes and finds the folders in which a suite's live processes write."""

import hashlib
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

from citasks.core.base import files, masking
from citasks.core.base.temporary import PREFIX, temporary_folder

RUNNING = "running"
POINTER = "running-elsewhere"
DIGESTS = "secrets.sha256"  # in the private folder, of the secrets that its run knew

_held: dict[Path, ExitStack] = {}  # the private folders of this process, by their suite's folder


def open_scratch(suite_folder: Path) -> None:
    """Make the folder where the suite's live processes write, in place of an earlier run's.

    Nothing there is masked yet. So with secrets about, it is a private folder outside the reports, which get
    uploaded.
    """
    remove_scratch(suite_folder)
    suite_folder.mkdir(parents=True, exist_ok=True)
    if masking.known():
        held = _held[suite_folder] = ExitStack()
        private = held.enter_context(temporary_folder())
        (private / DIGESTS).write_text(" ".join(_digest_secrets()))
        (suite_folder / POINTER).write_text(private.name)
    else:
        (suite_folder / RUNNING).mkdir(exist_ok=True)


def process_folder(suite_folder: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=_locate_scratch(suite_folder)))


def process_folders(suite_folder: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, _locate_scratch(suite_folder).glob("*")))


def may_hold_unknown_secrets(suite_folder: Path) -> bool:
    """Say whether the run that wrote there had a secret that this process lacks, and so cannot mask."""
    try:
        return not _digest_secrets().issuperset((_locate_scratch(suite_folder) / DIGESTS).read_text().split())
    except OSError:
        return (suite_folder / POINTER).exists()


def _digest_secrets() -> set[str]:
    return {hashlib.sha256(ascii(secret.value).encode()).hexdigest() for secret in masking.known()}


def remove_scratch(suite_folder: Path) -> None:
    _held.pop(suite_folder, ExitStack()).close()
    files.remove_tree(_locate_scratch(suite_folder), ignore_errors=True)
    (suite_folder / POINTER).unlink(missing_ok=True)


def _locate_scratch(suite_folder: Path) -> Path:
    if not (suite_folder / POINTER).exists():
        return suite_folder / RUNNING
    name = re.sub(r"[^a-z0-9_-]", "", (suite_folder / POINTER).read_text(errors="replace"))[:100]
    return Path(tempfile.gettempdir(), PREFIX + name.removeprefix(PREFIX))
