"""The cache that all cells, checkouts and processes share: its entries, their locks, and pruning.

An entry is a folder. What it holds counts only once a small JSON record, usually its stamp, says so.
"""

import errno
import fcntl
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from citasks import files
from citasks.errors import CitasksError

# Only these subfolders are pruned: history must stay, and CITASKS_CACHE may hold other things too.
EntryKind = Literal[
    "environments", "conda", "wheels", "resolutions", "bytecode", "indexes", "sdks", "downloads", "launcher"
]
FORMAT = 1
STAMP = "citasks-stamp.json"
DAY = 24 * 3600
NEXT_STEP = "Set CITASKS_CACHE to a folder that you can write to."

Stamp = TypeVar("Stamp")


def folder(*parts: str) -> Path:
    """Return a folder in the cache, creating it. The launcher needs this before it has platformdirs."""
    caches = (
        "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    )
    path = Path(os.environ.get("CITASKS_CACHE") or f"{caches}/citasks", *parts)
    try:
        path = path.expanduser().absolute()
        path.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:  # RuntimeError: this user has no home
        raise CitasksError(
            f"Cannot make the cache folder {path}: {getattr(error, 'strerror', error)}.",
            NEXT_STEP,
        ) from None
    if parts and not os.access(path, os.W_OK):
        raise Unwritable(path)
    return path


class Unwritable(CitasksError):
    def __init__(self, path: str | Path) -> None:
        super().__init__(f"Cannot write to {path}: the cache is read-only, or another user's.", NEXT_STEP)


@contextmanager
def _writing() -> Iterator[None]:
    """Explain a refusal to write to a file in the cache, which may be another user's in a shared folder."""
    try:
        yield
    except OSError as error:
        is_refusal = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        if is_refusal and Path(str(error.filename)).is_relative_to(folder()):
            raise Unwritable(error.filename) from None
        raise


class Entry:
    """An entry that `open_entry` has locked. Other runs may be reading it, unless it has been claimed."""

    def __init__(self, path: Path, lock: ExitStack) -> None:
        self.path = path
        self.is_claimed = False
        self._lock = lock

    def read(self, name: str = STAMP) -> dict[str, Any]:
        """Return the stamp or another record. One that is missing or damaged is empty."""
        try:
            record = files.read_json(self.path / name, FORMAT)
        except CitasksError:
            return {}
        return {key: value for key, value in record.items() if key != "format"}

    def read_as(self, kind: type[Stamp]) -> Stamp | None:
        """Return the stamp as a `kind`, or None if it is missing, damaged or another release's."""
        try:
            return kind(**self.read())
        except TypeError:
            return None

    def write(self, record: Mapping[str, object], name: str = STAMP) -> None:
        files.write_json(self.path / name, FORMAT, record)

    def claim(self) -> None:
        """Wait until no other run uses the entry, and remove its stamp, so that it can be changed."""
        if not self.is_claimed:
            self._lock.close()
            self._lock.enter_context(
                files.locked(_use_lock(self.path), waiting_for=f"using {self.path.name}")
            )
            self.is_claimed = True
        (self.path / STAMP).unlink(missing_ok=True)

    def clear(self) -> None:
        """Claim the entry, and remove its folder."""
        self.claim()
        _remove(self.path)


@contextmanager
def open_entry(
    kind: EntryKind, name: str, held: ExitStack | None = None, *, doing: str = ""
) -> Iterator[Entry]:
    """Give one run at a time the entry, to inspect and perhaps to make. `doing` is told to a run that waits.

    After the block, `held` keeps the entry from being changed or pruned, and any number of runs share it.
    There are two locks so that a run that only wants to inspect the entry need not wait for its users.
    """
    path = folder(kind) / name
    with (
        _writing(),
        files.locked(_gate_lock(path), waiting_for=doing or f"preparing {name}"),
        ExitStack() as lock,
    ):
        lock.enter_context(files.locked(_use_lock(path), shared=True))
        yield Entry(path, lock)
        with suppress(OSError):
            os.utime(path)  # pruning goes by this time
        if held is not None:
            lock.close()
            held.enter_context(files.locked(_use_lock(path), shared=True))


class Usage(NamedTuple):
    path: Path
    last_used: float
    size: int  # in bytes


def prune(
    days: float, size: float, *, dry_run: bool
) -> Iterator[tuple[Usage, Literal["removed", "in use", "kept"]]]:
    """Remove entries older than `days`, then the least recently used down to `size` bytes.

    Yields each entry with what became of it.
    """
    found = sorted(_usages(), key=lambda usage: usage.last_used)
    total = sum(usage.size for usage in found)
    for usage in found:
        if time.time() - usage.last_used < days * DAY and total <= size:
            yield usage, "kept"
        elif _remove_if_unused(usage.path, dry_run):
            total -= usage.size
            yield usage, "removed"
        else:
            yield usage, "in use"


def keep_newest(kind: EntryKind, prefix: str, count: int, *, besides: Entry) -> None:
    """Remove the other entries whose names start with `prefix`, except the last `count` that are stamped."""
    with suppress(FileNotFoundError):  # another run is removing them too
        others = [
            path for path in _entry_paths(kind) if path.name.startswith(prefix) and path != besides.path
        ]
        stamped = sorted(
            (path for path in others if (path / STAMP).exists()), key=os.path.getmtime, reverse=True
        )
        for path in set(others).difference(stamped[:count]):
            _remove_if_unused(path, dry_run=False)


def _gate_lock(path: Path) -> Path:
    return path.with_name(f"{path.name}.gate.lock")


def _use_lock(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def _entry_paths(kind: EntryKind) -> Iterator[Path]:
    return (path for path in (folder() / kind).glob("*") if path.suffix != ".lock")


def _usages() -> Iterator[Usage]:
    for path in (path for kind in get_args(EntryKind) for path in _entry_paths(kind)):
        try:
            usage = Usage(path, path.lstat().st_mtime, _size(path))
        except FileNotFoundError:  # another run is replacing it
            continue
        is_draft = path.name.startswith(".") and not path.name.startswith(".trash-")
        if not is_draft or time.time() - usage.last_used > DAY:  # some run may be writing a recent draft
            yield usage


def _size(path: Path) -> int:
    members = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    return sum(member.lstat().st_size for member in members) if path.is_dir() else path.lstat().st_size


def _remove_if_unused(path: Path, dry_run: bool) -> bool:
    """Say whether the entry was free. Its lock files stay, as a run may be waiting on them."""
    if Path(sys.prefix).resolve().is_relative_to(path.resolve()):
        return False
    with _writing(), _gate_lock(path).open("a+") as gate, _use_lock(path).open("a+") as use:
        try:
            for lock in (gate, use):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if not dry_run:
            _remove(path)
    return True


def _remove(path: Path) -> None:
    """Remove an entry. It is renamed first, so that an interruption leaves nothing that looks complete."""
    if not os.path.lexists(path):
        return
    trash = path.rename(path.with_name(f".trash-{os.urandom(4).hex()}"))
    if trash.is_symlink() or not trash.is_dir():
        trash.unlink()
        return
    shutil.rmtree(trash, ignore_errors=True)
    if trash.exists():  # an archive may bring read-only folders
        for parent, _, _ in os.walk(trash):
            Path(parent).chmod(0o700)
        shutil.rmtree(trash)
