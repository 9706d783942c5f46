"""Unmounts what runs have mounted once none of them uses it, however they end.

A mount that outlived its job could be emptied by the next job's `git clean`.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from citasks.core.base import console, host_locks, mount_table, process
from citasks.core.base.errors import CitasksError
from citasks.core.base.version import HOME
from citasks.parts.mounts import locks, mounting
from citasks.parts.mounts.keys import Mount
from citasks.parts.mounts.locks import Note

WATCHER = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as m; m.watch(*sys.argv[2:])"
DYING_SECONDS = 0.8  # the supervisor gives a killed run's tests half a second to end


@contextmanager
def mounted(mount: Mount, root: Path) -> Iterator[Path]:
    """Yield the mount's target. After the block, the last run that uses it unmounts it, if a run made it."""
    if not mounting.is_mounted_outside(mount):
        mount = mount.required(f"mounts.{mount.name}")
    # Slurm's nodes share the folder that has the link, but not the locks that count its users.
    if mounting.is_mounted_outside(mount) or (mount.protocol == "link" and "SLURM_JOB_ID" in os.environ):
        yield mounting.mount(mount, root)
        return
    target = mounting.target_of(mount, root)
    if mount.writable and mount.protocol != "link":
        mounting.warn_if_in_checkout(mount, root)
    with locks.using(target) as users, _start_watcher(mount, root, users) as watcher:
        try:
            yield mounting.mount(mount, root, for_run=True)
        finally:
            _leave_mount(mount, root, users)
            watcher.kill()


def remove_leftovers(configured: Iterable[Mount], root: Path) -> None:
    """Unmount what a run left when it was killed together with its watcher."""
    for mount in reversed(list(configured)):
        with suppress(CitasksError, OSError):  # a run that needs this mount will report the fault
            mount.required(f"mounts.{mount.name}", "source", "target")
            target = mounting.target_of(mount, root)
            if not mounting.is_mounted_outside(mount) and locks.read_note(target) is not Note.STAYS:
                with locks.using(target) as users:
                    _leave_mount(mount, root, users)


def watch(fields: str, root: str, users: str) -> None:
    """Wait until standard input ends, which means that the run has died, and then clean up for it."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # CI agents signal a job's whole tree
        signal.signal(number, signal.SIG_IGN)
    mount = Mount(**json.loads(fields))
    target = Path(mount.target)
    sys.stdin.read()
    deadline = time.monotonic() + mount.timeout
    while locks.read_note(target) is Note.RUN_IS_MOUNTING and time.monotonic() < deadline:
        if mount_table.at(target) or target.is_symlink():  # the command that mounts has outlived the run
            break
        time.sleep(0.05)
    if not mounting.checkout_around(target, Path(root)):
        # Otherwise the last files of the dying tests would land in the bare folder, and block it.
        time.sleep(DYING_SECONDS)
    _leave_mount(mount, Path(root), int(users))


@contextmanager
def _start_watcher(mount: Mount, root: Path, users: int) -> Iterator[process.Child]:
    """Start a process that runs `watch`. It shares the run's lock, and outlives a SIGKILL of the run."""
    place = {"source": mounting.source_of(mount, root), "target": str(mounting.target_of(mount, root))}
    fields = json.dumps({"name": mount.name, "kind": mount.protocol, "timeout": mount.timeout, **place})
    # It gets no secret, and none of the variables by which CI agents find a job's processes to kill.
    env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    with process.start(
        [sys.executable, "-Bc", WATCHER, HOME.parent, fields, root, str(users)],
        cwd=Path("/"),
        env={**env, "CITASKS_LOCKS": str(host_locks.folder())},
        stdin=process.PIPE,
        stdout=process.DEVNULL,
        stderr=process.DEVNULL,
        pass_fds=[users],
    ) as watcher:
        assert watcher.stdin
        with watcher.stdin:
            yield watcher


def _leave_mount(mount: Mount, root: Path, users: int) -> None:
    try:
        mounting.unmount_if_unused(mount, root, users)
    except CitasksError as error:
        console.warn(
            f"{mount.name} is still mounted. {error.cause}\n"
            "Run `python3 -m citasks unmount-data` as the user who mounted it."
        )
