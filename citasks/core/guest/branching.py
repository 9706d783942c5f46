"""Forks a suite's workers from the one process that has collected it, each under a supervisor of its own."""

import array
import contextlib
import json
import os
import random
import socket
import sys
from typing import Any, List, Tuple

from . import fork_safety, recorder, shutdown, supervisor
from .messages import send
from .own_code import is_own

ENVIRON: Any = type(os.environ)
GIVEN = dict(os.environ)
DESCRIPTORS = 3  # that come with a request: the worker's channel, and its supervisor's input and output


def fork_workers(channel: int, config: Any) -> bool:
    """Fork a worker for each request. Returns True in each, with `channel` its own, and False at the end."""
    random_state = random.getstate()
    shutdown.freeze()
    while True:
        folder, descriptors = _receive_request(channel)
        if not folder:
            return False
        shutdown.flush()
        if not os.fork():
            break
        for descriptor in descriptors:
            os.close(descriptor)
    _supervise_fork(channel, folder, *descriptors)
    shutdown.disown()
    random.setstate(random_state)  # Python has seeded it anew at the fork
    _take_own_files(folder)
    config.pluginmanager.getplugin("citasks-recorder").move_to(folder)
    with open(os.path.join(folder, "variables.json"), encoding="utf-8") as file:
        for name, value in json.load(file).items():
            if os.environ.get(name) == GIVEN.get(name):  # a conftest's stands
                os.environ[name] = value
    return True


def watch_variables(names: List[str]) -> None:
    """Count it as an obstacle if the project's code reads a variable in which the workers differ."""

    class Watched(ENVIRON):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            if name in names:
                frame: Any = sys._getframe(1)
                while frame.f_back and frame.f_code.co_name in ("get", "getenv"):
                    frame = frame.f_back
                if is_own(frame.f_code.co_filename):
                    reader = os.path.basename(frame.f_code.co_filename)
                    fork_safety.note("{} has read {}, in which workers differ".format(reader, name))
            return super().__getitem__(name)

    os.environ.__class__ = Watched


def stop_watching() -> None:
    os.environ.__class__ = ENVIRON


def _receive_request(channel: int) -> Tuple[str, List[int]]:
    descriptors = array.array("i")
    with socket.fromfd(channel, socket.AF_UNIX, socket.SOCK_STREAM) as connection:
        connection.setblocking(True)  # a conftest may have set a default timeout
        folder, attached, _, _ = connection.recvmsg(
            4096, socket.CMSG_SPACE(DESCRIPTORS * descriptors.itemsize)
        )
    for _, _, data in attached:
        descriptors.frombytes(data)
    return os.fsdecode(folder), list(descriptors)


def _supervise_fork(channel: int, folder: str, own_channel: int, lifeline: int, verdict: int) -> None:
    """Fork, and be that child's supervisor. This returns only in the child."""
    os.dup2(own_channel, channel, inheritable=False)
    os.close(own_channel)
    supervisor.adopt_orphans()
    os.write(verdict, b"%d\n" % os.getpid())
    worker = os.fork()
    if not worker:
        os.setpgid(0, 0)
        os.close(lifeline)
        os.close(verdict)
        return
    try:
        os.close(channel)
        os.dup2(lifeline, 0)
        send(verdict, supervisor.watch(worker, folder, supervisor.catch_signals()))
    finally:
        shutdown.kill_self()


def _take_own_files(folder: str) -> None:
    """Write events and output in `folder`, and stop sharing a position in the files that are being read."""
    for descriptor, position in fork_safety.reading_positions().items():
        _reopen(descriptor, "/dev/fd/{}".format(descriptor), os.O_RDONLY)
        os.lseek(descriptor, position, os.SEEK_SET)
    for name in ("events", "output"):
        parents = os.stat(os.path.join(recorder.FOLDER, name))
        # pytest and its plugins keep copies of the streams.
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # the listing's own is closed by now
                if os.path.samestat(os.fstat(descriptor), parents):
                    _reopen(descriptor, os.path.join(folder, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def _reopen(descriptor: int, path: str, flags: int) -> None:
    opened = os.open(path, flags, 0o666)
    os.dup2(opened, descriptor, inheritable=os.get_inheritable(descriptor))
    os.close(opened)
