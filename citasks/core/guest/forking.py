"""The fork server: takes one order a line from citasks, forks a child for it, and cleans up after that.

The process that calls `serve` only stands by. Its child serves, until `preloading` gives it a successor.
"""

import contextlib
import os
import random
import select
import socket
import sys
from typing import List, NamedTuple, NoReturn, Optional

from . import fork_safety, imports, preloading, recorder, seeds, shutdown, supervisor
from .messages import Message, receive, send


class Spare(NamedTuple):
    """A child that was forked while the last test ran, and waits for its order."""

    pid: int
    socket: socket.socket


def serve(channel: int, ready_message: Message) -> Optional[Message]:
    """Fork a child for each order. Returns the order in each child, and None here when orders end."""
    server = _Server(channel)
    shutdown.freeze()
    send(channel, ready_message)
    pid = _fork()
    if not pid:
        return server.run()
    code = _wait_for_server(pid)
    if code:  # a test has killed it; the supervisor ends the rest
        os._exit(code)
    return None


class _InChild(BaseException):
    """Carries a test's order out of the server's loop, in the child."""


class _Promoted(BaseException):
    """Takes a candidate back to the start of the server's loop."""


class _Server:
    def __init__(self, channel: int) -> None:
        self._channel = channel
        self._random_state = random.getstate()
        self._positions = fork_safety.reading_positions()
        self._test: Optional[Spare] = None
        self._spare: Optional[Spare] = None
        self._candidate: Optional[preloading.Candidate] = None

    def run(self) -> Message:
        """Carry out orders. This returns only in a test's child, with that test's order."""
        while True:
            supervisor.adopt_orphans()
            try:
                for order in receive(self._channel):
                    imports.barred.update(order["barred"])
                    reply = self._run_test(order) if "test" in order else self._preload(order["libraries"])
                    send(self._channel, reply)
                self._end(0)
            except _InChild as child:
                return self._become_test(child.args[0])
            except _Promoted:
                self._positions = {**fork_safety.reading_positions(), **self._positions}
                shutdown.freeze()
                send(self._channel, {"has_imported": True})

    def _preload(self, libraries: List[preloading.Library]) -> Message:
        """Give way to a fork that has imported the libraries, which then replies, unless it is unfit."""
        missing = [library for library in libraries if library["name"] not in sys.modules]
        if not missing:
            return {}
        if self._candidate and all(library["name"] != self._candidate.first for library in missing):
            self._dismiss_candidate()
        self._dismiss_spare()
        self._candidate = self._candidate or self._fork_candidate(missing[0])
        refused = self._candidate.finish(missing)
        if not refused:
            successor, self._candidate = self._candidate.pid, None
            self._end(_wait_for_server(successor))
        self._dismiss_candidate()
        return {"refused": refused}

    def _run_test(self, order: Message) -> Message:
        self._dismiss_candidate()
        imports.forget()
        if self._spare and _has_ended(self._spare.pid):
            self._dismiss_spare()
        test = self._test = self._spare or self._fork_spare()
        with contextlib.suppress(OSError):  # how it ended says more
            send(test.socket.fileno(), order)
        self._spare = self._fork_spare() if order["next"] else None
        with test.socket:
            code = self._await_test(test, is_last=not order["next"])
        ours = [helper.pid for helper in (self._spare, self._candidate) if helper]
        return {"exit": {"code": code, "leaks": supervisor.end_leftovers(recorder.FOLDER, ours)}}

    def _await_test(self, test: Spare, is_last: bool) -> int:
        """Wait for a test. If it tells of a slow import that it has begun, let a candidate begin that too."""
        while not (is_last or select.select([test.socket], [], [], 0.1)[0]):
            pid, status = os.waitpid(test.pid, os.WNOHANG)  # its own children may keep the socket open
            if pid:
                return supervisor.exit_code(status)
        with contextlib.suppress(ConnectionError, ValueError):  # the test may have ended in mid-line
            library = None if is_last else next(receive(test.socket.fileno()), None)
            self._candidate = self._fork_candidate(library) if library else None
        return _wait_for(test.pid)

    def _fork_candidate(self, first: preloading.Library) -> preloading.Candidate:
        ours, theirs = socket.socketpair()
        pid = _fork()
        if pid:
            theirs.close()
            return preloading.Candidate(pid, ours, first["name"])
        ours.close()
        self._close_sockets()
        try:
            preloading.stand_as_candidate(theirs.detach(), first)
        except Exception:  # the server has dismissed it
            shutdown.kill_self()
        raise _Promoted

    def _fork_spare(self) -> Spare:
        ours, theirs = socket.socketpair()
        pid = _fork()
        if pid:
            theirs.close()
            return Spare(pid, ours)
        ours.close()
        self._close_sockets()
        os.close(self._channel)
        os.setpgid(0, 0)
        imports.announce_on(theirs.fileno())
        for order in receive(theirs.detach()):
            raise _InChild(order)
        return shutdown.kill_self()

    def _close_sockets(self) -> None:
        """In a new child, let go of the server's other children."""
        for child in filter(None, (self._test, self._spare)):
            child.socket.close()
        self._test = self._spare = None

    def _dismiss_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.socket.close()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(spare.pid, 0)

    def _dismiss_candidate(self) -> None:
        candidate, self._candidate = self._candidate, None
        if candidate:
            candidate.dismiss()
            supervisor.end_descendants([self._spare.pid] if self._spare else [])  # what its imports started

    def _become_test(self, order: Message) -> Message:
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
        self._dismiss_candidate()
        self._dismiss_spare()
        shutdown.abandon()
        os._exit(code)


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


def _wait_for_server(server: int) -> int:
    """Return an exit code that passes on how it ended."""
    code = _wait_for(server)
    return code if code >= 0 else 128 - code
