"""The fork server: takes one order a line from citasks, forks a child for it, and cleans up after that.

The process that calls `serve` only stands by. Its child preloads and forks, and is replaced by a new one when
something that it preloaded has turned out to be unfit.
"""

import contextlib
import json
import os
import random
import select
import socket
import sys
from typing import Any, Dict, Iterator, List, NamedTuple, NoReturn, Optional, Sequence

from . import fork_safety, imports, preloading, seeds, shutdown, supervisor
from .recorder import FOLDER, emit

START_AGAIN = 75  # an exit code

Order = Dict[str, Any]


class Spare(NamedTuple):
    """A child that was forked while the last test ran, and waits for its order."""

    pid: int
    socket: socket.socket


def send(channel: int, message: Dict[str, Any]) -> None:
    data = json.dumps(message).encode() + b"\n"
    while data:
        data = data[os.write(channel, data) :]


def orders(channel: int) -> Iterator[Order]:
    with open(channel, "rb", closefd=False) as lines:
        for line in lines:
            yield json.loads(line.decode())


def serve(channel: int, ready_message: Dict[str, Any]) -> Optional[Order]:
    """Fork a child for each order. Returns the order in each child, and None here when orders end."""
    server = _Server(channel)
    shutdown.freeze()
    send(channel, ready_message)
    while True:
        pid = _fork()
        if not pid:
            return server.run()
        code = _wait_for(pid)
        if code not in (0, START_AGAIN):  # a test has killed it; the supervisor ends the rest
            os._exit(code if code > 0 else 128 - code)
        if not code:
            return None


class _Server:
    def __init__(self, channel: int) -> None:
        self._channel = channel
        self._random_state = random.getstate()
        self._positions = fork_safety.reading_positions()
        self._spare: Optional[Spare] = None
        self._is_frozen = True
        self._refused: List[str] = []  # a module that has spoiled this process, and how

    def run(self) -> Order:
        """Carry out orders. This returns only in a test's child, with that test's order."""
        supervisor.adopt_orphans()
        try:
            for order in orders(self._channel):
                imports.barred.update(order["barred"])
                reply = self._run_test(order) if order["kind"] == "run" else {}
                if order["kind"] == "preload":
                    self._preload(order["name"], order["variables"])
                send(self._channel, dict(reply, refused=self._refused))
                if self._refused or order["kind"] == "forget":
                    self._end(START_AGAIN)
        except _InChild as child:
            return self._become_test(child.args[0])
        return self._end(0)

    def _preload(self, name: str, variables: Dict[str, str], spared: Sequence[int] = ()) -> None:
        if not (self._refused or preloading.is_loaded(name)):
            self._dismiss_spare()
            self._is_frozen = False
            refusal = preloading.preload(name, variables, spared)
            self._refused = [name, refusal] if refusal else []

    def _run_test(self, order: Order) -> Dict[str, Any]:
        if not self._is_frozen:
            self._positions = {**fork_safety.reading_positions(), **self._positions}
            shutdown.freeze()
            self._is_frozen = True
        imports.forget()
        if self._spare and _has_ended(self._spare.pid):
            self._dismiss_spare()
        child = self._spare or self._fork_spare()
        with contextlib.suppress(OSError):  # how it ended says more
            send(child.socket.fileno(), order)
        self._spare = None
        if order["next"]:
            self._spare = self._fork_spare(closing=child.socket)
        with child.socket:
            code = self._await(child, is_last=not order["next"])
        leaks = supervisor.end_leftovers(child.pid, FOLDER, [self._spare.pid] if self._spare else [])
        return {"exit": {"code": code, "leaks": leaks}}

    def _await(self, child: Spare, is_last: bool) -> int:
        """Wait for a test. When it tells of a slow import that it has begun, preload that meanwhile."""
        while not is_last:
            if select.select([child.socket], [], [], 0.1)[0]:
                names = b""
                with contextlib.suppress(ConnectionError):
                    names = child.socket.recv(4096)
                if not names:
                    break
                for name in names.decode().split():
                    emit("preloading", name=name)  # if it ends this process, that is not the test's doing
                    self._preload(name, {}, spared=[child.pid])
                    emit("preloading", name="")
            pid, status = os.waitpid(child.pid, os.WNOHANG)  # its own children may keep the socket open
            if pid:
                return supervisor.exit_code(status)
        return _wait_for(child.pid)

    def _fork_spare(self, closing: Optional[socket.socket] = None) -> Spare:
        ours, theirs = socket.socketpair()
        pid = _fork()
        if pid:
            theirs.close()
            return Spare(pid, ours)
        for each in filter(None, (ours, closing)):
            each.close()
        os.close(self._channel)
        os.setpgid(0, 0)
        imports.announce_on(theirs.fileno())
        for order in orders(theirs.detach()):
            raise _InChild(order)
        return shutdown.vanish()

    def _dismiss_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.socket.close()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(spare.pid, 0)

    def _become_test(self, order: Order) -> Order:
        for descriptor, position in self._positions.items():
            os.lseek(descriptor, position, os.SEEK_SET)
        seeds.begin_test(self._random_state)
        os.environ.update(order["variables"])
        sys.argv[1:] = order["arguments"]
        if hasattr(sys, "orig_argv"):
            sys.orig_argv[3:] = order["arguments"]
        imports.barred.update(order["barred"])
        return order

    def _end(self, code: int) -> NoReturn:
        self._dismiss_spare()
        shutdown.abandon()
        os._exit(code)


class _InChild(BaseException):
    """Carries a test's order out of the server's loop, in the child."""


def _fork() -> int:
    shutdown.flush()
    pid = os.fork()
    if not pid:
        shutdown.disown()
    return pid


def _has_ended(child: int) -> bool:
    try:
        return bool(os.waitpid(child, os.WNOHANG)[0])
    except ChildProcessError:
        return True


def _wait_for(child: int) -> int:
    pid = status = 0
    while pid != child:
        pid, status = os.wait()
    return supervisor.exit_code(status)
