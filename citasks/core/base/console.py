"""The one place that prints. Secrets are masked, and no text can issue a CI provider's command."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from citasks.core.base import host, masking, providers

HEARTBEAT_SECONDS = 15

_folded = False
host.prepare_streams()


def say(text: str = "") -> None:
    _write(sys.stdout, _safe(text))


def relay(text: str) -> None:
    """Print a program's output as it comes, which may end in the middle of a line."""
    _write(sys.stdout, _safe(text), end="")


def note(text: str) -> None:
    """Print a remark to standard error, where it stays out of a task's output."""
    _write(sys.stderr, _safe(text))


def warn(text: str) -> None:
    note(f"warning: {text}")


def error(text: str) -> None:
    note(f"error: {text}")


def emit(text: str) -> None:
    """Print output that a program reads, such as JSON or a provider's command, exactly as it is."""
    _write(sys.stdout, text)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print plain aligned columns, which read the same on a terminal and in a CI log."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


@contextmanager
def fold(title: str) -> Iterator[None]:
    """Open a titled section of the log, collapsed where the provider can do that. Folds do not nest."""
    global _folded
    title = _safe(" ".join(title.split()))
    was_folded = _folded
    provider = providers.Provider() if was_folded else providers.current()
    _command(provider.open_fold(title))
    _folded = True
    try:
        yield
    finally:
        _folded = was_folded
        _command(provider.close_fold(title))


def annotate(title: str, message: str, file: str = "", line: int = 0) -> None:
    """Point the provider's interface at a failure."""
    _command(providers.current().annotation(_safe(title), _safe(message), _safe(file), line))


def announce_secrets() -> None:
    """Ask the provider to mask our secrets too, in what later steps print."""
    for secret in masking.secrets():
        _command(providers.current().mask(secret))


def is_terminal() -> bool:
    return sys.stdout.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"


def terminal_device() -> str:
    """Name the terminal at which a person can answer, if there is one."""
    return host.name_terminal()


@contextmanager
def progress(title: str, total: int | None, *, in_bytes: bool = False) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and nothing in a log. Yields a function that advances it."""
    if not is_terminal():
        yield lambda amount: None
        return
    from rich import progress as bars

    count = bars.DownloadColumn() if in_bytes else bars.MofNCompleteColumn()
    label = bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(label, bars.BarColumn(), count, bars.TimeElapsedColumn(), transient=True) as bar:
        task = bar.add_task(_safe(title), total=total)
        yield lambda amount: bar.advance(task, amount)


def heartbeat(title: str) -> Callable[[str], None]:
    """Return a function to call often during long work. Now and then it prints how far that has come."""
    started = last = time.monotonic()

    def beat(state: str) -> None:
        nonlocal last
        if time.monotonic() - last >= HEARTBEAT_SECONDS:
            last = time.monotonic()
            note(f"  {title}, {last - started:.0f} s so far: {masking.mask(state)[:150]}".removesuffix(": "))

    return beat


def _safe(text: str) -> str:
    text = text.replace("python3 -m citasks", f"{host.PYTHON} -m citasks")
    return providers.current().disarm(masking.mask(text))


def _command(line: str) -> None:
    if line:
        _write(sys.stdout, line)


def _write(stream: TextIO, text: str, end: str = "\n") -> None:
    encoding = stream.encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    try:
        stream.write(text.removesuffix(end) + end)
        stream.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):
            raise
        # The reader or the terminal has gone. The clean-up and the report must not go with it.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
