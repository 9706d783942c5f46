"""The one place that starts processes: argument lists, a process group each, and nothing left running."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

from citasks.core.base import console, host, masking, signals
from citasks.core.base.errors import CitasksError

Arguments = Sequence[str | Path]
Child = host.Child
PIPE, DEVNULL = subprocess.PIPE, subprocess.DEVNULL

GRACE_SECONDS = 1.5  # nox -j kills a session two seconds after it asks it to stop
KEPT_BYTES = 16 << 20  # of each captured stream; the end is kept
SHOWN_LINES = 40
COMMAND = "CITASKS_COMMAND"

_children: set[Child] = set()


@dataclass(frozen=True)
class Completed:
    arguments: tuple[str, ...]
    returncode: int
    stdout: str
    stderr: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.returncode == 0 and not self.timed_out

    @property
    def output(self) -> str:
        """Both streams, masked, for showing to a person."""
        return masking.mask("\n".join(filter(None, (self.stdout.strip(), self.stderr.strip()))))


class MissingProgram(CitasksError):
    """The program could not be started at all."""


class CommandFailed(CitasksError):
    def __init__(self, completed: Completed, next_step: str = "") -> None:
        how = "timed out" if completed.timed_out else host.describe_exit(completed.returncode)
        tail = completed.output.splitlines()[-SHOWN_LINES:]
        lines = [f"`{show(completed.arguments)}` {how}.", *(f"  {line}" for line in tail)]
        super().__init__("\n".join(lines), next_step)
        self.completed = completed


def command_name() -> str:
    """Name this command, as no other is named. The workers of `nox -j` inherit the name, and nothing else."""
    owner = os.environ.get(COMMAND, "").partition("-")[0]
    if owner != str(os.getpid()) and not (owner and "--parallel-worker" in sys.argv):
        os.environ[COMMAND] = f"{os.getpid()}-{os.urandom(8).hex()}"
    return os.environ[COMMAND]


def run(
    arguments: Arguments,
    *,
    timeout: float | None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    check: bool = True,
    echo: bool = False,
    doing: str = "",
    daemon: bool = False,
    next_step: str = "",
) -> Completed:
    """Run a program to its end: quietly, replaying its output if it fails, or aloud with `echo`.

    `env` is the whole environment. With `doing`, a long run shows its last line now and then.
    `daemon` spares what a successful program leaves running.
    """
    with start(
        arguments, cwd=cwd, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE, next_step=next_step
    ) as child:
        _feed(child, stdin.encode())
        stdout, stderr, timed_out = _collect(child, timeout, echo, doing)
        if daemon and child.returncode == 0:
            _children.discard(child)
    completed = Completed(tuple(map(str, arguments)), child.returncode, stdout, stderr, timed_out)
    if check and not completed.ok:
        raise CommandFailed(completed, next_step)
    return completed


@contextmanager
def start(
    arguments: Arguments,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: int = DEVNULL,
    stdout: int | IO[bytes] | None = None,
    stderr: int | IO[bytes] | None = None,
    pass_fds: Sequence[int] = (),
    next_step: str = "",
) -> Iterator[Child]:
    """Start a program in a session of its own, where it cannot prompt; end its group on the way out."""
    try:
        with signals.uninterrupted():
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            child = Child(
                list(map(str, arguments)), inherited=pass_fds, is_attached=False, cwd=cwd, env=env, **streams
            )
            _children.add(child)
    except OSError as error:
        raise MissingProgram(
            f"Cannot start {arguments[0]}: {error.strerror}: {error.filename}.",
            next_step or "Install it, or put its folder on PATH.",
        ) from None
    try:
        yield child
    finally:
        _end(child)
        for pipe in filter(None, (child.stdout, child.stderr)):
            pipe.close()


def run_attached(arguments: Arguments, env: Mapping[str, str], locks: Sequence[int] = ()) -> int:
    """Run a program on our own terminal and streams, and return its exit code as a shell would.

    Ctrl-C is the program's to answer. Other signals to stop are passed on.
    """
    try:
        child = Child(list(map(str, arguments)), env=env, inherited=host.pass_locks(locks), is_attached=True)
    except OSError as error:
        raise MissingProgram(f"Cannot start {arguments[0]}: {error.strerror}.", "Check its name.") from None
    previous = {
        number: signal.signal(number, lambda number, frame: child.send_signal(number))
        for number in host.STOP_SIGNALS
    }
    previous |= {number: signal.signal(number, signal.SIG_IGN) for number in host.KEYBOARD_SIGNALS}
    code = child.wait()
    for number, handler in previous.items():
        signal.signal(number, handler)
    return code if code >= 0 else 128 - code


def hand_over(arguments: Arguments, env: Mapping[str, str]) -> NoReturn:
    """Become another program, so that signals sent to this process reach it."""
    host.become(list(map(str, arguments)), env)


@contextmanager
def interruptible() -> Iterator[None]:
    """Within this block, make a signal to stop raise `Interrupted` and end all children."""
    previous = signals.interrupt_on_signals()
    try:
        yield
    except KeyboardInterrupt:
        for child in list(_children):  # those of other threads
            _end(child)
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def show(arguments: Arguments) -> str:
    """Spell a command as one would type it, with secrets masked."""
    return host.spell_command([masking.mask(str(argument)) for argument in arguments])


def _end(child: Child) -> None:
    if child not in _children:
        return
    if child.poll() is None:
        child.end_all(gently=True)
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_SECONDS)
    child.end_all(gently=False)
    with suppress(subprocess.TimeoutExpired):  # stuck in the kernel, or running as root under sudo
        child.wait(GRACE_SECONDS)
    if child.returncode is None:
        child.returncode = -9
    _children.discard(child)


def _feed(child: Child, data: bytes) -> None:
    def write(pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            pipe.write(data)

    assert child.stdin
    if data:
        threading.Thread(target=write, args=[child.stdin], daemon=True).start()
    else:
        child.stdin.close()


def _collect(child: Child, timeout: float | None, echo: bool, doing: str) -> tuple[str, str, bool]:
    """Read until the child exits. The end of its pipes is no sign of that: a daemon may hold them."""
    assert child.stdout and child.stderr
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    streams = {pipe.fileno(): _Stream(echo) for pipe in (child.stdout, child.stderr)}
    beat = console.heartbeat(doing)
    unended = dict(streams)
    while child.poll() is None and time.monotonic() < deadline:
        if doing:
            beat(streams[child.stderr.fileno()].last_line)
        if unended:
            _read_ready(unended, wait=0.05)
        else:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.05)
    timed_out = child.returncode is None
    for _ in range(64):  # bounded, as a daemon may write for ever
        if not _read_ready(unended, wait=0):
            break
    stdout, stderr = (stream.finish() for stream in streams.values())
    return stdout, stderr, timed_out


class _Stream:
    """One captured stream. It echoes whole lines only, so that no secret is split past the mask."""

    def __init__(self, echo: bool) -> None:
        self._echo = echo
        self._kept = bytearray()
        self._partial_line = b""

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        del self._kept[:-KEPT_BYTES]
        if self._echo:
            lines, newline, rest = (self._partial_line + chunk).rpartition(b"\n")
            self._partial_line = rest[-KEPT_BYTES:]
            if newline:
                console.say(host.decode_output(lines + b"\n"))

    @property
    def last_line(self) -> str:
        """The last whole line that is not blank."""
        return self._kept[-4096:].rpartition(b"\n")[0].strip().rpartition(b"\n")[2].decode(errors="replace")

    def finish(self) -> str:
        if self._partial_line:
            console.say(host.decode_output(self._partial_line))
        return host.decode_output(bytes(self._kept))


def _read_ready(streams: dict[int, _Stream], wait: float) -> bool:
    """Read what is there, and remove the streams that have ended."""
    ready = host.wait_for_pipes(streams, wait)
    for descriptor in ready:
        if chunk := os.read(descriptor, 1 << 16):
            streams[descriptor].add(chunk)
        else:
            del streams[descriptor]
    return bool(ready)
