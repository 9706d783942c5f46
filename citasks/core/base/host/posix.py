"""The host on Linux and macOS."""

import fcntl
import io
import os
import selectors
import shlex
import signal
import stat
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn
from urllib.parse import unquote, urlsplit

assert sys.platform != "win32"

PYTHON = "python3"  # as a person types it
# The signals by which a terminal or a CI agent asks a program to stop, beside Ctrl-C's.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
CAN_MOVE_OPEN_FILES = True
HAS_SHELL_SCRIPTS = True
LONGEST_ENTRY_NAME = 255
# What a program other than pytest needs, so that its output to citasks is in UTF-8.
OUTPUT_VARIABLES: Mapping[str, str] = {}
SHARED_FOLDER = "/tmp"  # not TMPDIR, which CI agents set for each job
PLAIN_FILE_ONLY = os.O_NOFOLLOW | os.O_NONBLOCK  # flags for a file in that folder


class Child(subprocess.Popen[bytes]):
    """A program that, unless it is attached to our terminal, has a session of its own and cannot prompt."""

    def __init__(
        self,
        arguments: list[str],
        *,
        inherited: Sequence[int] = (),
        is_attached: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(arguments, pass_fds=inherited, start_new_session=not is_attached, **options)

    def end_all(self, *, gently: bool) -> None:
        """End it, and the others of its group."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGTERM if gently else signal.SIGKILL)


def pass_locks(locks: Sequence[int]) -> Sequence[int]:
    """Choose the locks that a child must hold too, as it may outlive citasks for a moment."""
    return locks


def become(arguments: list[str], env: Mapping[str, str]) -> NoReturn:
    os.execve(arguments[0], arguments, env)


def watch_parent() -> Callable[[], bool]:
    """Return a function that says whether the process that started this one still runs."""
    parent = os.getppid()
    return lambda: os.getppid() == parent


def open_channel() -> tuple[IO[bytes], IO[bytes]]:
    """Make the two ends of a pipe that goes both ways."""
    import socket

    first, second = (io.FileIO(end.detach(), "r+") for end in socket.socketpair())
    return first, second


def handle_of(file: IO[bytes]) -> int:
    """Return the number by which a child inherits a file."""
    return file.fileno()


def wait_for_pipes(descriptors: Collection[int], seconds: float) -> list[int]:
    """List those that have something to read, or have ended."""
    with selectors.DefaultSelector() as selector:
        for descriptor in descriptors:
            selector.register(descriptor, selectors.EVENT_READ)
        return [key.fd for key, _ in selector.select(seconds)]


def send_signal(pid: int, number: int) -> None:
    """Signal a process, unless it has ended."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def stop_self() -> None:
    """From any thread, have the main one run its handler of SIGTERM."""
    os.kill(os.getpid(), signal.SIGTERM)


def kill(pid: int) -> None:
    send_signal(pid, signal.SIGKILL)


def describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    try:
        return f"was killed by {signal.Signals(-exit_code).name}"
    except ValueError:
        return f"was killed by signal {-exit_code}"


def was_terminated(exit_code: int) -> bool:
    """Say whether a process died of the signal that a scheduler sends to all of a job that it cancels."""
    return exit_code == -signal.SIGTERM


def may_lack_memory(exit_code: int) -> bool:
    return exit_code == -signal.SIGKILL


def is_hangup_ignored() -> bool:
    """Say whether this process runs under nohup."""
    return signal.getsignal(signal.SIGHUP) is signal.SIG_IGN


def name_terminal() -> str:
    return os.ttyname(0) if os.isatty(0) else ""


def spell_command(words: Sequence[str]) -> str:
    return shlex.join(words)


def write_alias(folder: Path, name: str, command: Sequence[str]) -> None:
    """Make a program in `folder` that runs `command` with its own arguments added."""
    (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    (folder / name).chmod(0o755)


def find_shell() -> str:
    return os.environ.get("SHELL") or "/bin/sh"


def user_id() -> int:
    return os.geteuid()


def is_closed_to_us(status: os.stat_result) -> bool:
    """Go by the mode, since root can write anywhere, and would leave files that the owner cannot change."""
    bit = stat.S_IWGRP if status.st_gid in (os.getegid(), *os.getgroups()) else stat.S_IWOTH
    return status.st_uid != os.geteuid() and not status.st_mode & bit


def claim_alone(file: IO[Any]) -> None:
    """Raise OSError unless no other process, in any container, has the file open. Only Linux can tell."""
    if sys.platform != "linux":
        raise OSError("this system cannot tell who has a file open")
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default would kill us if another process opens it
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)


def move_over(source: Path, target: Path) -> None:
    source.replace(target)


def link_file(link: Path, target: Path) -> None:
    link.symlink_to(target)


def allow_removal(path: Path) -> None:
    if path.is_dir():
        path.chmod(0o700)


def is_forbidden(name: str) -> bool:
    """Say whether no file can have this name, which has no slash."""
    return False


def check_path_room(folder: Path, needed: int) -> None:
    """Raise unless paths in this folder may be longer by so many characters. Here they may."""


def path_in_url(url: str) -> str:
    """Return the path that a file URL names."""
    return unquote(urlsplit(url).path)


def spell_variable(name: str) -> str:
    """Spell a variable's name as `os.environ` does."""
    return name


def find_caches() -> str:
    return "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"


def find_uv_data() -> str:
    return os.path.expanduser(f"{os.environ.get('XDG_DATA_HOME') or '~/.local/share'}/uv")  # noqa: PTH111


def list_config_folders(variables: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """List where uv and pip look for the user's configuration, and for the system's."""
    home = variables.get("HOME") or os.path.expanduser("~")  # noqa: PTH111 (there may be none)
    shared = (variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [variables.get("XDG_CONFIG_HOME") or f"{home}/.config"], [*shared, "/etc"]


def list_pip_files(variables: Mapping[str, str]) -> tuple[list[Path], list[Path], Path]:
    """List pip's configuration files: the system's, the user's, and the environment's."""
    home = Path(variables.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111 (there may be none)
    (own,), shared = list_config_folders(variables)
    of_system = [
        *(Path(folder, "pip") for folder in shared[:-1]),
        Path("/etc"),
        Path("/Library/Application Support/pip"),
    ]
    of_user = [home / ".pip", Path(own, "pip"), home / "Library/Application Support/pip"]
    return (
        [folder / "pip.conf" for folder in of_system],
        [folder / "pip.conf" for folder in of_user],
        Path(sys.prefix, "pip.conf"),
    )


def programs_in(environment: Path) -> Path:
    return environment / "bin"


def python_in(environment: Path) -> Path:
    return programs_in(environment) / "python"


def environment_of(python: Path) -> Path:
    return python.parent.parent


def list_program_folders(python: Path) -> list[Path]:
    """List the folders that an activated environment has on PATH."""
    return [python.parent]


def site_packages_in(environment: Path) -> list[Path]:
    return list(environment.glob("lib/python*/site-packages"))


def match_installed_pythons(series: str) -> str:
    """Spell a glob for the interpreters that may be of a series, in a folder of installations."""
    return f"*/bin/python{series}"
