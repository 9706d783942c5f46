"""Mounts one `[tool.citasks.mounts.NAME]`. What is at the target and is not ours is never touched."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Protocol

from citasks.core.base import console, mount_table, process
from citasks.core.base.errors import CitasksError
from citasks.core.base.files import path_in
from citasks.parts.mounts import kernel, link, locks, rclone
from citasks.parts.mounts.keys import Mount
from citasks.parts.mounts.locks import Note

LOCAL = ("bind", "link")


# Lists the folder and reads from its first file. It exits with the error's number.
READER = """
import itertools, os, sys
try:
    entries = list(itertools.islice(os.scandir(sys.argv[1]), 100))
    for entry in [entry for entry in entries if entry.is_file() and os.access(entry, os.R_OK)][:1]:
        os.read(os.open(entry, os.O_RDONLY), 1)
except OSError as error:
    print(error)
    sys.exit(error.errno)
print(len(entries))
"""


class Disconnected(CitasksError):
    """The daemon behind a FUSE mount is gone."""


class Method(Protocol):
    def command(self, mount: Mount, source: str, target: Path) -> list[str]:
        """Spell the command that `attach` amounts to. It holds no secret."""

    def attach(self, mount: Mount, source: str, target: Path) -> None: ...

    def detach(self, mount: Mount, target: Path, *, lazy: bool = False) -> None:
        """Unmount. If `lazy`, a busy mount leaves its path at once, and ends with its last open file."""


def mount(mount: Mount, root: Path, *, dry_run: bool = False, for_run: bool = False) -> Path:
    """Mount the source unless it is in place, prove that it can be read, and return the target.

    The mount stays until it is unmounted by hand, unless it is made `for_run`.
    """
    if is_mounted_outside(mount):
        target = target_of(mount.required(f"mounts.{mount.name}", "target"), root)
        _check_readable(mount, target)
        return target
    mount = mount.required(f"mounts.{mount.name}")
    source, target = source_of(mount, root), target_of(mount, root)
    with _working_on(target, dry_run):
        if not _is_in_place(mount, source, target, dry_run):
            with _note_run_is_mounting(target) if for_run else nullcontext():
                _attach_and_verify(mount, source, target, dry_run)
        elif dry_run:
            console.say(f"Would leave {mount.name} as it is at {target}.")
        if not (for_run or dry_run):
            locks.write_note(target, Note.STAYS)
    return target


def unmount(mount: Mount, root: Path, *, dry_run: bool = False) -> None:
    mount = mount.required(f"mounts.{mount.name}", "source", "target")
    source, target = source_of(mount, root), target_of(mount, root)
    with _working_on(target, dry_run):
        method = None if is_mounted_outside(mount) else _find_attaching_method(mount, source, target)
        if not method:
            console.say(f"There is nothing to unmount for {mount.name} at {target}.")
        elif dry_run:
            console.say(f"Would unmount {mount.name} from {target}.")
        else:
            method.detach(mount, target)
            locks.write_note(target, Note.STAYS)
            console.say(f"Unmounted {mount.name} from {target}.")


def unmount_if_unused(mount: Mount, root: Path, users: int) -> None:
    """Give up our share of the lock `users`. If it was the last and a run made the mount, unmount it."""
    source, target = source_of(mount, root), target_of(mount, root)
    with _working_on(target, dry_run=False):
        if locks.take_if_free(users) and locks.read_note(target) is not Note.STAYS:
            if method := _find_attaching_method(mount, source, target):
                method.detach(mount, target, lazy=True)
            locks.write_note(target, Note.STAYS)


def checkout_around(target: Path, root: Path) -> Path | None:
    """Find the project or git checkout that `target` lies in."""
    for folder in target.parents:
        if folder == root or os.path.lexists(folder / ".git"):
            return folder
    return None


def warn_if_in_checkout(mount: Mount, root: Path) -> None:
    mount = mount.required(f"mounts.{mount.name}")
    target = target_of(mount, root)
    checkout = checkout_around(target, root)
    if not checkout:
        return
    if mount.protocol == "link":
        harm = "removes the link"
    elif mount.writable:
        harm = "deletes the source's own files"
    else:
        harm = "fails on it"
    console.warn(
        f"the target of {mount.name}, {target}, is inside the checkout {checkout}. While it is mounted, "
        f"a `git clean` such as CI runs {harm}. Move `target` out of the checkout."
    )


def source_of(mount: Mount, root: Path) -> str:
    if mount.protocol in LOCAL:
        return os.path.realpath(path_in(root, mount.source))
    return mount.source if mount.source.endswith(":/") else mount.source.rstrip("/")


def target_of(mount: Mount, root: Path) -> Path:
    """Spell the target as the mount table does. A mount point is not looked at, as its server may be dead."""
    written = path_in(root, mount.target)
    target = Path(os.path.normpath(Path(os.path.realpath(written.parent), written.name)))
    is_as_written = is_mounted_outside(mount) or mount.protocol == "link" or mount_table.at(target)
    return target if is_as_written else Path(os.path.realpath(target))


@contextmanager
def _working_on(target: Path, dry_run: bool) -> Iterator[None]:
    try:
        with nullcontext() if dry_run else locks.changing(target):
            yield
    except OSError as error:
        raise CitasksError(
            f"Cannot use {target}: {error}.", "Choose a `target` that you may write to."
        ) from None


@contextmanager
def _note_run_is_mounting(target: Path) -> Iterator[None]:
    """Write the note before the mount is made, so that a kill cannot come between the two."""
    locks.write_note(target, Note.RUN_IS_MOUNTING)
    try:
        yield
    finally:
        locks.write_note(target, Note.RUN_HAS_MOUNTED)


def is_mounted_outside(mount: Mount) -> bool:
    """Say whether the host has mounted it and passed it in as a volume, as it does under `run-container`."""
    return mount.name in os.environ.get("CITASKS_MOUNTED", "").split(",")


def _find_attaching_method(mount: Mount, source: str, target: Path) -> Method | None:
    """Find out how `source` is attached at `target`, if it is.

    Anything else that is attached there is an error.
    """
    if mounted := mount_table.at(target):
        if not _is_same_source(mount, source, mounted):
            raise CitasksError(
                f"{target} already has another mount: {mounted}.", "Unmount that, or choose another `target`."
            )
        return rclone if mounted.type == rclone.TYPE and mount.protocol not in LOCAL else kernel
    if target.is_symlink():
        if os.path.realpath(target) != source:
            raise CitasksError(
                f"{target} is already a link to {target.readlink()}.",
                "Remove it, or choose another `target`.",
            )
        return link
    return None


def _is_same_source(mount: Mount, source: str, mounted: mount_table.Mounted) -> bool:
    if mount.protocol in LOCAL:
        return Path(source).exists() and Path(source).samefile(mounted.target)
    if mount.protocol == "smb":
        return mounted.source.replace("\\", "/").rstrip("/").lower() == source.lower()
    return mounted.source.rstrip("/") == source.rstrip("/")


def _is_in_place(mount: Mount, source: str, target: Path, dry_run: bool) -> bool:
    method = _find_attaching_method(mount, source, target)
    if method is None:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise CitasksError(
                f"{target} {'has files in it' if target.is_dir() else 'is a file'}, so it is left alone.",
                "Move that away, or choose another `target`.",
            )
        return False
    try:
        _verify_mount(mount, target)
    except Disconnected:  # CI agents kill rclone when a job ends, and its mount stays behind
        if not dry_run:
            method.detach(mount, target)
        return False
    return True


def _attach_and_verify(mount: Mount, source: str, target: Path, dry_run: bool) -> None:
    if mount.protocol in LOCAL and not Path(source).is_dir():
        raise CitasksError(
            f"The mount {mount.name} has no folder at {source}.", "Create it, or correct `source`."
        )
    if mount.protocol in LOCAL and source == str(target):
        raise CitasksError(f"The mount {mount.name} has {source} as source and as target.", "Change one.")
    method = _choose_method(mount)
    if dry_run:
        console.say(f"Would mount {mount.name}: {process.show(method.command(mount, source, target))}")
        return
    try:
        method.attach(mount, source, target)
        if not _find_attaching_method(mount, source, target):
            raise CitasksError(
                f"Mounting {mount.name} seemed to succeed, but nothing is mounted at {target}.",
                "Run by hand the command that `python3 -m citasks mount-data --dry-run` shows.",
            )
        _verify_mount(mount, target)
    except (CitasksError, KeyboardInterrupt):
        with suppress(CitasksError):  # leave no half-working mount for the next run to find
            if _find_attaching_method(mount, source, target):
                method.detach(mount, target)
        raise


def _choose_method(mount: Mount) -> Method:
    if mount.protocol == "link":
        return link
    if mount.protocol in ("s3", "blob") or mount.via == "rclone":
        return rclone
    if mount.protocol == "smb" and mount.via == "auto" and not kernel.can_mount_smb(mount):
        return rclone
    return kernel


def _verify_mount(mount: Mount, target: Path) -> None:
    _check_readable(mount, target)
    mounted = mount_table.at(target)
    if mounted and mounted.writable != mount.writable and mount.protocol != "link":
        raise CitasksError(
            f"{target} has {mounted}, and {mount.name} has writable = {str(mount.writable).lower()}.",
            "Run `python3 -m citasks unmount-data` and mount it again, or change `writable`.",
        )


def _check_readable(mount: Mount, target: Path) -> None:
    completed = process.run([sys.executable, "-ISc", READER, target], timeout=mount.timeout, check=False)
    if not completed.ok:
        reason = f"no answer in {mount.timeout:g} s" if completed.timed_out else completed.output
        kind = Disconnected if completed.returncode in (errno.ENOTCONN, errno.ECONNABORTED) else CitasksError
        raise kind(
            f"The mount {mount.name} at {target} cannot be read: {reason}.",
            "Check the server and the permissions, or raise `timeout`; then run "
            "`python3 -m citasks unmount-data` and mount it again.",
        )
    if completed.stdout.strip() == "0" and not mount.writable:
        console.warn(f"the mount {mount.name} at {target} is empty")
