"""All that depends on the operating system. `posix` and `windows` define the same names."""

import platform
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

from citasks.core.base.errors import UsageError
from citasks.core.guest.system import decode_output as decode_output
from citasks.core.guest.system import lock as lock
from citasks.core.guest.system import prepare_streams as prepare_streams
from citasks.core.guest.system import relative_path as relative_path
from citasks.core.guest.system import try_lock as try_lock
from citasks.core.guest.system import unlock as unlock

if sys.platform == "win32":
    from citasks.core.base.host.windows import *  # noqa: F403
else:
    from citasks.core.base.host.posix import *  # noqa: F403

SYSTEMS = {"linux": "Linux", "linux-arm": "Linux on Arm", "macos": "macOS", "windows": "Windows"}
FAMILY = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
# Windows has no fork. On macOS, system libraries start threads unseen, and a forked child may crash in them.
CAN_FORK = FAMILY == "linux"


def name_system() -> str:
    """Name this machine's system as the axis `os` does."""
    return "linux-arm" if FAMILY == "linux" and platform.machine() == "aarch64" else FAMILY


def fold_path(path: Path) -> Path:
    """Make all spellings of one path equal. On Windows, `Path` does that by itself."""
    return Path(unicodedata.normalize("NFC", str(path)).casefold()) if FAMILY == "macos" else path


def omit_variables(variables: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    omitted = set(map(spell_variable, names))  # noqa: F405
    return {name: value for name, value in variables.items() if spell_variable(name) not in omitted}  # noqa: F405


def require_linux(subject: str) -> None:
    if FAMILY != "linux":
        raise UsageError(f"{subject} works only on Linux, and this machine has {SYSTEMS[FAMILY]}.")


def require_posix(subject: str) -> None:
    if FAMILY == "windows":
        raise UsageError(f"{subject} works only on Linux and macOS, and this machine has Windows.")
