"""Finds a Python of a given version: on PATH, under pyenv, among uv's and conda's, or by uv's download."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from citasks.core.base import console, host, network, process
from citasks.core.base.errors import CitasksError
from citasks.core.base.version import driver_version, python_fits, python_series, without_build

_ASK = (
    "import sys, sysconfig; "
    "build = 't' if sysconfig.get_config_var('Py_GIL_DISABLED') else ''; "
    "print(sys.implementation.name, '%d.%d.%d' % sys.version_info[:3] + build, sys.executable)"
)


@dataclass(frozen=True)
class Interpreter:
    path: Path
    version: str  # 3.14.2, or 3.14.2t if it is free-threaded, so that no key of the cache serves both

    @property
    def release(self) -> str:
        """The version that markers and locks are held against."""
        return without_build(self.version)

    def matches(self, version: str) -> bool:
        return python_fits(self.version, version)


def machine() -> tuple[str, ...]:
    """Name what decides which wheels fit this host, besides the Python."""
    return platform.system(), platform.machine(), *platform.libc_ver()


def find(version: str, *, download: bool = True) -> Interpreter:
    """Find a Python, behind any virtual environment, so that the choice is the same whichever is active."""
    found = next(installed(version), None)
    if found is None and download and _download(version):
        found = next(installed(version), None)
    if found is None:
        raise CitasksError(
            f"Python {version} is not on PATH, under pyenv, or among the interpreters of uv and conda.",
            f'Install it, as with `uv python install {version}`, or set backend = "conda".',
        )
    return Interpreter(found.path.resolve(), found.version)


def installed(version: str) -> Iterator[Interpreter]:
    """Yield every working CPython of this version, best first."""
    if driver().matches(version) and sys.implementation.name == "cpython":
        yield driver()
    for path in _list_candidates(python_series(version)):
        found = identify(path)
        if found and found.matches(version):
            yield found


def driver() -> Interpreter:
    return Interpreter(Path(sys.executable), driver_version())


def identify(path: Path) -> Interpreter | None:
    try:
        answer = process.run([path, "-I", "-S", "-X", "utf8", "-c", _ASK], timeout=60).stdout
    except CitasksError:
        return None
    found = re.fullmatch(r"cpython (\S+) (.+)", answer.strip())
    return Interpreter(Path(found[2]), found[1]) if found else None


def _list_candidates(series: str) -> Iterator[Path]:
    """Yield paths to try. A version manager's shim is slow and may fail, so what is behind it comes first."""
    folders = [Path(folder) for folder in os.get_exec_path() if folder]
    shims = [folder for folder in folders if folder.name == "shims"]
    plain = [folder for folder in folders if folder not in shims]
    yield from _find_programs(plain, f"python{series}")
    for home in _list_homes(shims):
        with suppress(PermissionError):  # a container may run as one user with the HOME of another
            yield from sorted(
                home.glob(host.match_installed_pythons(series)), key=_rank_installation, reverse=True
            )
    yield from _find_programs(shims, f"python{series}")
    yield from _find_programs(plain, host.PYTHON)
    for launcher in _find_programs(plain, "py"):  # on Windows, it knows the Pythons that are not on PATH
        ask = [str(launcher), f"-{series}", "-X", "utf8", "-c", "import sys; print(sys.executable)"]
        yield Path(process.run(ask, timeout=60, check=False).stdout.strip())


def _list_homes(shims: list[Path]) -> list[Path]:
    """List the folders in which version managers keep their installations."""
    variables = os.environ
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home() fails for a user who has none)
    condas = [home / name for name in (".conda", "micromamba", "miniforge3", "miniconda3", "anaconda3")]
    if "CONDA_EXE" in variables:
        condas.insert(0, Path(variables["CONDA_EXE"]).parent.parent)
    if "MAMBA_ROOT_PREFIX" in variables:
        condas.insert(0, Path(variables["MAMBA_ROOT_PREFIX"]))
    homes = [
        Path(variables.get("PYENV_ROOT") or home / ".pyenv") / "versions",
        *(shim.parent / "versions" for shim in shims),
        Path(variables.get("UV_PYTHON_INSTALL_DIR") or f"{host.find_uv_data()}/python"),
        *(conda / "envs" for conda in condas),
    ]
    return list(dict.fromkeys(homes))


def _find_programs(folders: list[Path], name: str) -> Iterator[Path]:
    return (Path(found) for folder in folders if (found := shutil.which(name, path=folder)))


def _rank_installation(python: Path) -> list[int]:
    """Rank an installation by its folder's name: the newest is best."""
    name = host.environment_of(python).name
    return [int(number) for number in re.findall(r"\d+", name)]


def _download(version: str) -> bool:
    from citasks.core.environment.uv import download_python  # only now, as it needs `packaging`

    if os.environ.get("UV_PYTHON_DOWNLOADS") in ("never", "manual", "false") or network.is_off():
        return False
    console.say(f"Python {version} is not installed; asking uv for it")
    completed = download_python(version)
    if not completed.ok:
        console.warn(completed.output)
    return completed.ok
