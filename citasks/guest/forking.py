"""The fork server: takes one order a line from citasks, forks a child for it, and cleans up after that.

The process that calls `serve` only stands by. Its child preloads and forks, and is replaced by a new one when
something that it preloaded has turned out to be unfit.
"""

import contextlib
import json
import os
import random
import signal
import sys
from typing import Any, Dict, Iterator, NamedTuple, NoReturn, Optional

from . import fork_safety, gpu, imports, preloading, shutdown, supervisor
from .recorder import FOLDER, emit

START_AGAIN = 75  # an exit code

Order = Dict[str, Any]

_seed = random.seed
_seeded = False


class Spare(NamedTuple):
    """A child that was forked while the last test ran, and waits for its order."""

    pid: int
    pipe: int
    has_context: bool


def watch_seeding() -> None:
    """Note whether a conftest or test module seeds `random`.

    Only then must a fork keep the generator's state.
    """
    random.seed = _noting_seed


def _noting_seed(*arguments: Any, **keywords: Any) -> None:
    global _seeded
    _seeded = True
    _seed(*arguments, **keywords)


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

    def run(self) -> Order:
        """Carry out orders. This returns only in a test's child, with that test's order."""
        supervisor.adopt_orphans()
        for order in orders(self._channel):
            imports.barred.update(order["barred"])
            if "test" not in order:
                self._preload(order)
                continue
            try:
                send(self._channel, self._run_test(order))
            except _InChild as child:
                own_order = child.args[0]
                break
        else:
            self._end(0)
        return self._become_test(own_order)

    def _preload(self, order: Order) -> None:
        self._dismiss_spare()
        self._is_frozen = False
        refusal = preloading.preload(order["name"], order["variables"]) if "name" in order else "asked for"
        send(self._channel, {"refusal": refusal})
        if refusal:
            self._end(START_AGAIN)

    def _run_test(self, order: Order) -> Dict[str, Any]:
        if not self._is_frozen:
            self._positions = {**fork_safety.reading_positions(), **self._positions}
            shutdown.freeze()
            self._is_frozen = True
        if self._spare and self._spare.has_context and order["is_cold"]:
            self._dismiss_spare()
        child, self._spare = self._spare or self._fork_spare(with_context=False), None
        with contextlib.suppress(BrokenPipeError):  # how it ended says more
            send(child.pipe, order)
        os.close(child.pipe)
        self._spare = self._fork_spare(order["wants_context"])
        code = _wait_for(child.pid)
        leaks = supervisor.end_leftovers(child.pid, FOLDER, [self._spare.pid])
        if _has_ended(self._spare.pid):  # the test has killed it
            self._dismiss_spare()
        return {"code": code, "leaks": leaks}

    def _fork_spare(self, with_context: bool) -> Spare:
        reader, writer = os.pipe()
        pid = _fork()
        if pid:
            os.close(reader)
            return Spare(pid, writer, with_context)
        os.close(writer)
        os.setpgid(0, 0)
        if with_context:
            why = "it starts CUDA in a way of its own, and a context had been started for it"
            gpu.start_context(preloading.module("torch._C"), lambda: emit("unlike", module="", message=why))
        order = next(orders(reader), None)
        if order is None:
            os.kill(os.getpid(), signal.SIGKILL)
        os.close(reader)
        raise _InChild(order)

    def _dismiss_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            os.close(spare.pipe)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(spare.pid, 0)

    def _become_test(self, order: Order) -> Order:
        os.close(self._channel)
        for descriptor, position in self._positions.items():
            os.lseek(descriptor, position, os.SEEK_SET)
        random.setstate(self._random_state) if _seeded else random.seed()
        os.environ.update(order["variables"])
        sys.argv[1:] = order["arguments"]
        if hasattr(sys, "orig_argv"):
            sys.orig_argv[3:] = order["arguments"]
        imports.barred.update(order["barred"])
        imports.take()
        del imports.own_modules[:]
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
