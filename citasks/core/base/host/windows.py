"""The host on Windows. `posix` says what each name is for."""

import _winapi
import ctypes
import errno
import io
import msvcrt
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import winreg
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from ctypes import wintypes
from pathlib import Path
from typing import IO, Any, NoReturn
from urllib.parse import unquote, urlsplit

from citasks.core.base.errors import CitasksError

assert sys.platform == "win32"

from citasks.core.base.host.job_object import JobObject
from citasks.core.guest.win32 import kernel32

PYTHON = "python"
STOP_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)
KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGBREAK)
CAN_MOVE_OPEN_FILES = False
HAS_SHELL_SCRIPTS = False
LONGEST_ENTRY_NAME = 24  # which leaves a package's files about 140 of a path's characters
OUTPUT_VARIABLES = {"PYTHONIOENCODING": "utf-8"}
SHARED_FOLDER = os.environ.get("PROGRAMDATA", "C:\\ProgramData")
PLAIN_FILE_ONLY = os.O_BINARY

LONGEST_PATH = 259  # unless the system is set to allow more
CREATE_SUSPENDED = 4
PROCESS_TERMINATE = 1
REPLACE_SECONDS = 10
PIPE_BYTES = 1 << 20
KILLED, CANCELLED = 0xC000010A, 0xC000013A
CRASHES = {
    0x80000003: "a breakpoint",
    0xC0000005: "an access violation",
    0xC0000017: "a lack of memory",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000139: "a function that a DLL lacks",
    CANCELLED: "Ctrl-C or a closed console",
    0xC0000142: "a DLL that could not start",
    0xC0000374: "a corrupted heap",
    0xC0000409: "an abort or a stack buffer overrun",
    0xE06D7363: "an uncaught C++ exception",
}
_FORBIDDEN = re.compile(r'(?i)[<>:"\\|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|$)')


class Child(subprocess.Popen[bytes]):
    """A program in a Job Object, which ends all that it has started when citasks does, however that ends."""

    def __init__(
        self,
        arguments: list[str],
        *,
        inherited: Sequence[int] = (),
        is_attached: bool = False,
        **options: Any,
    ) -> None:
        variables = {"SYSTEMROOT": os.environ["SYSTEMROOT"]}  # few programs start without it
        variables |= {
            name.upper(): value
            for name, value in (os.environ if options.get("env") is None else options["env"]).items()
        }
        command = [_find_program(arguments, variables, options.get("cwd")), *arguments[1:]]
        for handle in inherited:
            os.set_handle_inheritable(handle, True)
        start = subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(inherited)})
        # It is suspended until it is in the job, or a venv's python.exe would start the real one outside.
        flags = CREATE_SUSPENDED | (0 if is_attached else subprocess.CREATE_NEW_PROCESS_GROUP)
        self.job = JobObject()
        super().__init__(command, **{**options, "env": variables}, startupinfo=start, creationflags=flags)
        self.job.admit(self._handle)  # type: ignore[attr-defined]

    def end_all(self, *, gently: bool) -> None:
        self.job.end(KILLED)


def _find_program(arguments: Sequence[str], variables: Mapping[str, str], cwd: Path | None) -> str:
    """Search as a shell would. Windows itself looks on citasks' own PATH, and only for an .exe."""
    # An environment has no python3.exe, so that name would lead to a Python outside it.
    name = "python" if arguments[0] == "python3" else arguments[0]
    folders = [""] if re.search(r"[/\\]", name) else variables.get("PATH", "").split(os.pathsep)
    endings = (
        [""] if name.lower().endswith((".exe", ".com", ".bat", ".cmd")) else [".exe", ".com", ".bat", ".cmd"]
    )
    paths = (Path(cwd or ".", folder.strip('"'), name + ending) for folder in folders for ending in endings)
    found = next(filter(os.path.lexists, paths), None)
    if found is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    if found.suffix.lower() in (".bat", ".cmd") and re.search(r'[&|<>^%"\n]', "".join(arguments[1:])):
        raise OSError(errno.EINVAL, 'cmd.exe would act on the & | < > ^ % or " in its arguments', str(found))
    return str(found.absolute())


def pass_locks(locks: Sequence[int]) -> Sequence[int]:
    return ()  # a Job Object's processes end with citasks


def become(arguments: list[str], env: Mapping[str, str]) -> NoReturn:
    """Stay, and pass on the exit code. Windows' exec would end this process at once, with 0."""
    child = Child(arguments, env=env, is_attached=True)
    for number in KEYBOARD_SIGNALS:
        signal.signal(number, lambda number, frame: None)  # the child gets them too
    sys.exit(ctypes.c_int32(child.wait()).value)


def watch_parent() -> Callable[[], bool]:
    import psutil

    parent = psutil.Process().parent()
    if parent and sys.prefix != sys.base_prefix:  # a venv's python.exe only starts the real one
        parent = parent.parent()
    return lambda: bool(parent and parent.is_running())


def open_channel() -> tuple[IO[bytes], IO[bytes]]:
    """Use a named pipe, as a socket is not reliably inherited. Its one instance is taken at once."""
    name = rf"\\.\pipe\citasks-{os.urandom(16).hex()}"
    access = _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
    server = _winapi.CreateNamedPipe(
        name, access, _winapi.PIPE_WAIT, 1, PIPE_BYTES, PIPE_BYTES, 0, _winapi.NULL
    )
    return io.FileIO(msvcrt.open_osfhandle(server, os.O_NOINHERIT), "r+"), io.FileIO(name, "r+")


def handle_of(file: IO[bytes]) -> int:
    return msvcrt.get_osfhandle(file.fileno())


def wait_for_pipes(descriptors: Collection[int], seconds: float) -> list[int]:
    deadline = time.monotonic() + seconds
    while not (ready := list(filter(_is_readable, descriptors))) and time.monotonic() < deadline:
        time.sleep(0.005)
    return ready


def _is_readable(descriptor: int) -> bool:
    try:
        return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0])
    except BrokenPipeError:
        return True


def send_signal(pid: int, number: int) -> None:
    """Do nothing. Windows would end the process for most numbers."""


def stop_self() -> None:
    signal.raise_signal(signal.SIGTERM)  # os.kill would end the process at once


def kill(pid: int) -> None:
    with suppress(OSError):
        handle = _winapi.OpenProcess(PROCESS_TERMINATE, False, pid)
        kernel32.TerminateProcess(wintypes.HANDLE(handle), wintypes.UINT(KILLED))
        _winapi.CloseHandle(handle)


def is_crash(exit_code: int) -> bool:
    return exit_code in CRASHES or exit_code >> 28 == 0xC


def describe_exit(exit_code: int) -> str:
    status = abs(exit_code)
    if status == KILLED:
        return "was killed"
    if not is_crash(status):
        return f"exited with code {exit_code}"
    return f"was ended by {CRASHES.get(status, 'an error')} (0x{status:08X})"


def was_terminated(exit_code: int) -> bool:
    return exit_code == -CANCELLED


def may_lack_memory(exit_code: int) -> bool:
    return False


def is_hangup_ignored() -> bool:
    return False


def name_terminal() -> str:
    return ""


def spell_command(words: Sequence[str]) -> str:
    """Quote for PowerShell, and wherever it can be done, so that cmd.exe reads the same."""

    def quote(word: str) -> str:
        if re.fullmatch(r"(--[\w-]*=?)?([\w./\\:+][\w./\\:+=-]*)?|-\w+", word) and word:
            return word
        if re.search(r'[$`"%\u201c-\u201e]|\\$', word):
            return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
        return f'"{word}"'

    return " ".join(map(quote, words))


def write_alias(folder: Path, name: str, command: Sequence[str]) -> None:
    line = f"@{subprocess.list2cmdline(command)} %*\n"
    (folder / f"{name}.cmd").write_text(line, encoding="oem", errors="replace")


def find_shell() -> str:
    return os.environ.get("COMSPEC") or "cmd.exe"


def user_id() -> int:
    return 0  # as every file's owner is, to Python


def is_closed_to_us(status: os.stat_result) -> bool:
    return False


def claim_alone(file: IO[Any]) -> None:
    raise OSError("this system cannot tell who has a file open")


def move_over(source: Path, target: Path) -> None:
    """Wait for a reader or a virus scanner to close either file, as Windows moves none that is open."""
    deadline = time.monotonic() + REPLACE_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.05)
    source.replace(target)


def link_file(link: Path, target: Path) -> None:
    try:
        link.symlink_to(target)
    except OSError:  # only administrators may, unless Developer Mode is on
        shutil.copyfile(target, link)


def allow_removal(path: Path) -> None:
    path.chmod(0o700)


def is_forbidden(name: str) -> bool:
    return bool(_FORBIDDEN.search(name))


def check_path_room(folder: Path, needed: int) -> None:
    with (
        suppress(OSError),
        winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Control\FileSystem") as key,
    ):
        if winreg.QueryValueEx(key, "LongPathsEnabled")[0]:
            return
    if len(str(folder)) + needed > LONGEST_PATH:
        raise CitasksError(
            f"The paths in {folder} would pass Windows' limit of {LONGEST_PATH} characters.",
            'Turn on the setting "Enable Win32 long paths", or move the project to a shorter path.',
        )


def path_in_url(url: str) -> str:
    """A mapped drive resolves to a share, whose server is the URL's host."""
    parts = urlsplit(url)
    server = "" if parts.netloc in ("", "localhost") else f"//{parts.netloc}"
    return re.sub(r"^/+(?=[A-Za-z]:)", "", unquote(server + parts.path))


def spell_variable(name: str) -> str:
    return name.upper()


def find_caches() -> str:
    return os.environ.get("LOCALAPPDATA") or "~/AppData/Local"


def find_uv_data() -> str:
    return os.path.expandvars("%APPDATA%/uv")


def list_config_folders(variables: Mapping[str, str]) -> tuple[list[str], list[str]]:
    return [variables.get("APPDATA", "")], [variables.get("PROGRAMDATA", SHARED_FOLDER)]


def list_pip_files(variables: Mapping[str, str]) -> tuple[list[Path], list[Path], Path]:
    (own,), (shared,) = list_config_folders(variables)
    of_user = [Path(folder, "pip/pip.ini") for folder in (variables.get("USERPROFILE", ""), own) if folder]
    return [Path(shared, "pip/pip.ini")], of_user, Path(sys.prefix, "pip.ini")


def programs_in(environment: Path) -> Path:
    return environment / "Scripts"


def python_in(environment: Path) -> Path:
    return programs_in(environment) / "python.exe"


def environment_of(python: Path) -> Path:
    """An installation has python.exe at its top, and a virtual environment among its scripts."""
    return python.parent.parent if python.parent.name.lower() == "scripts" else python.parent


def list_program_folders(python: Path) -> list[Path]:
    return list(dict.fromkeys([python.parent, programs_in(environment_of(python))]))


def site_packages_in(environment: Path) -> list[Path]:
    return list(environment.glob("Lib/site-packages"))


def match_installed_pythons(series: str) -> str:
    return "*/python.exe"
