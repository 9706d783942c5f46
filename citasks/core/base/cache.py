"""The cache that all cells, checkouts and processes share: its entries and their locks.

An entry is a folder. What it holds counts only once a small JSON record, usually its stamp, says so.
"""

import errno
import glob
import json
import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from citasks.core.base import files, host, mount_table
from citasks.core.base.errors import CitasksError

# The folders of the core's entries. A part may have a kind of its own, whose folder `open_entry` marks.
# No other folder is pruned, as CITASKS_CACHE may hold other things too.
CORE_KINDS = (
    "environments",
    "conda",
    "wheels",
    "builds",
    "resolutions",
    "bytecode",
    "indexes",
    "sdks",
    "downloads",
    "launcher",
)
FORMAT = 1
STAMP = "citasks-stamp.json"
TRASH = ".citasks-trash-"
HELD = "CITASKS_EXEC"  # names the entry that a command around this one holds
DAY = 24 * 3600
NEXT_STEP = "Set CITASKS_CACHE to a folder that you can write to."

Stamp = TypeVar("Stamp")


def root() -> Path:
    """Name the folder that holds the cache of all its users. The launcher has no platformdirs yet."""
    path = Path(os.environ.get("CITASKS_CACHE") or f"{host.find_caches()}/citasks")
    try:
        return path.expanduser().absolute()
    except RuntimeError as error:  # this user has no home
        raise CitasksError(f"Cannot make the cache folder {path}: {error}.", NEXT_STEP) from None


def folder(*names: str) -> Path:
    """Return a folder in this user's cache, creating it."""
    path = root()
    try:
        path = _home_in(path, *names[:1]).joinpath(*names)
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CitasksError(f"Cannot make the cache folder {path}: {error.strerror}.", NEXT_STEP) from None
    if names and not os.access(path, os.W_OK):
        raise Unwritable(path)
    return path


def lasting_folder(*names: str) -> Path:
    """Return a folder for what cannot be made again, creating it.

    It is never pruned, and it stays in use when the rest of this user's cache moves to a subfolder.
    """
    path = root().joinpath(*names)
    if not _is_ours(path):
        return folder(*names)
    if not os.access(path, os.W_OK):
        raise Unwritable(path)
    return path


def location(kind: str, name: str) -> Path:
    """Say where an entry is or will be, without making it."""
    return _home_in(root(), kind) / kind / name


def kinds() -> list[str]:
    """Name the folders that hold entries."""
    marked = [path.name for path in folder().glob("*") if os.path.lexists(_mark_of(path))]
    return [*CORE_KINDS, *marked]


def _mark_of(kind_folder: Path) -> Path:
    """The mark has the folder's name in it, so that a copy under another name is not pruned."""
    return kind_folder / f".citasks-entries-{kind_folder.name}"


def _home_in(top: Path, *also_needed: str) -> Path:
    """Return `top`, or a subfolder for this user if another was there first."""
    of_user = top / f"user-{host.user_id()}"
    if not os.path.lexists(of_user):
        is_shared = top.is_dir() and top.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        needed = (*CORE_KINDS, "locks", "uv", *also_needed)
        if not (is_shared and any(_is_closed_to_us(top / name) for name in needed)):
            return top
        of_user.mkdir(0o755, exist_ok=True)
    if not _is_ours(of_user):
        raise CitasksError(f"{of_user} is not a folder of this user's.", f"Have it removed. Or: {NEXT_STEP}")
    return of_user


def _is_ours(path: Path) -> bool:
    with suppress(OSError):
        status = path.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == host.user_id()
    return False


def _is_closed_to_us(path: Path) -> bool:
    try:
        return host.is_closed_to_us(path.stat())
    except FileNotFoundError:
        return False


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
        if is_refusal and Path(str(error.filename)).is_relative_to(root()):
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
        # With indentation, json takes several times as long.
        files.write_text(self.path / name, json.dumps({"format": FORMAT, **record}))

    def has_other_users(self) -> bool:
        """Say whether `claim` would wait. No new user can come while the entry is open."""
        self._lock.close()
        try:
            with files.locked(_use_lock(self.path), wait=False):
                return False
        except BlockingIOError:
            return True
        finally:
            self._lock.enter_context(files.locked(_use_lock(self.path), shared=True))

    def claim(self) -> None:
        """Wait until no other run uses the entry, and remove its stamp, so that it can be changed."""
        if os.environ.get(HELD) == str(self.path):
            raise CitasksError(
                f"{self.path.name} must be changed, and the citasks command around this run is using it.",
                "Leave that shell first, or run pytest in it directly.",
            )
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

    def remove_folder(self, name: str) -> None:
        _remove(self.path / name)


@contextmanager
def open_entry(kind: str, name: str, held: ExitStack | None = None, *, doing: str = "") -> Iterator[Entry]:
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
        if kind not in CORE_KINDS and not _mark_of(path.parent).exists():
            _mark_of(path.parent).touch()
        lock.enter_context(files.locked(_use_lock(path), shared=True))
        yield Entry(path, lock)
        with suppress(OSError):
            os.utime(path)  # pruning goes by this time
        if held is not None:
            lock.close()
            held.enter_context(files.locked(_use_lock(path), shared=True))


def stamped(kind: str, pattern: str) -> Iterator[Entry]:
    """Yield the finished entries that match a glob, the last used first. They are not locked: only read."""
    times = {}
    for stamp in (folder() / kind).glob(f"{pattern}/{STAMP}"):
        with suppress(FileNotFoundError):
            times[stamp.parent] = stamp.parent.stat().st_mtime
    return (Entry(path, ExitStack()) for path in sorted(times, key=times.__getitem__, reverse=True))


def keep_newest(kind: str, prefix: str, count: int, *, besides: Entry) -> None:
    """Remove the other entries whose names start with `prefix`, except the last `count` that are stamped."""
    others = (entry.path for entry in stamped(kind, f"{glob.escape(prefix)}*") if entry.path != besides.path)
    kept = [besides.path, *islice(others, count)]
    for path in list(entry_paths(kind)):
        if path.name.startswith(prefix) and path not in kept:
            with suppress(FileNotFoundError, Unwritable):  # another run removed it, or it is another user's
                remove_if_unused(path, dry_run=False)


def remove(kind: str, pattern: str) -> None:
    """Remove the entries that match a glob, unless they are in use."""
    for path in [path for path in entry_paths(kind) if path.match(pattern)]:
        remove_if_unused(path, dry_run=False)


def remove_spare_locks() -> None:
    """Remove the lock files of entries that are gone."""
    for kind in kinds():
        for gate in (folder() / kind).glob("*.gate.lock"):
            path = gate.with_name(gate.name.removesuffix(".gate.lock"))
            if not os.path.lexists(path):
                remove_if_unused(path, dry_run=True)


def _gate_lock(path: Path) -> Path:
    return path.with_name(f"{path.name}.gate.lock")


def _use_lock(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def entry_paths(kind: str) -> Iterator[Path]:
    return filter(_is_entry, (folder() / kind).glob("*"))


def _is_entry(path: Path) -> bool:
    """Say whether citasks made this. CITASKS_CACHE may be a folder in which the user has `downloads/` too.

    An entry without a stamp is known by the digest in its name, and the lock that `open_entry` made for it.
    """
    if path.name.startswith(TRASH):
        return True
    if path.is_symlink() or not path.is_dir():
        return False
    has_digest = re.search(r"[0-9a-f]{8}", path.name) is not None
    return os.path.lexists(path / STAMP) or (has_digest and _gate_lock(path).exists())


def remove_if_unused(path: Path, dry_run: bool) -> bool:
    """Say whether the entry was free. Its lock files go once it is gone."""
    if Path(sys.prefix).resolve().is_relative_to(path.resolve()) or mount_table.has_mount_in(path):
        return False
    gate, use = _gate_lock(path), _use_lock(path)
    with suppress(BlockingIOError), _writing(), files.locked(gate, wait=False), files.locked(use, wait=False):
        if not dry_run:
            _remove(path)
        if not os.path.lexists(path) and host.CAN_MOVE_OPEN_FILES:
            use.unlink()
            gate.unlink()
        return True
    return False


def _remove(path: Path) -> None:
    """Remove an entry. It is renamed first, so that an interruption leaves nothing that looks complete."""
    if not os.path.lexists(path):
        return
    if mount_table.has_mount_in(path):
        raise CitasksError(
            f"{path} must be removed, and holds a mount.", "Unmount it: `findmnt` shows where."
        )
    trash = path.with_name(f"{TRASH}{os.urandom(4).hex()}")
    host.move_over(path, trash)
    if trash.is_symlink() or not trash.is_dir():
        trash.unlink()
        return
    # Windows keeps a DLL that another environment has loaded through a hard link. Pruning takes the rest.
    files.remove_tree(trash, ignore_errors=not host.CAN_MOVE_OPEN_FILES)
