"""Finds or makes an interpreter that has citasks' dependencies, then hands over to nox or invoke."""

import os
import re
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from citasks.core.base import cache, console, files, host, network, process
from citasks.core.base.errors import CitasksError
from citasks.core.base.version import TESTED_VERSIONS, VERSION, release_numbers

HERE = Path(__file__).absolute().parent
DEPENDENCIES = HERE / "resources/dependencies.txt"
FAILURE = "failure.json"
INSTALL_SECONDS = 900
# Runs the pip in the folder or wheel that is its first argument. Ubuntu 22.04's pip has no --python.
RUN_PIP = "import runpy, sys; sys.path.append(sys.argv.pop(1)); runpy.run_module('pip', run_name='__main__')"


def launch(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        console.say(f"citasks {VERSION}")
        return
    try:
        with process.interruptible():
            python = _find_driver_python()
    except CitasksError as error:
        console.error(str(error))
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
    if arguments[:1] == ["nox"]:
        process.hand_over([python, "-m", "nox", *arguments[1:]], os.environ)
    if python != Path(sys.executable):
        process.hand_over([python, HERE / "__main__.py", *arguments], os.environ)
    from citasks.tasks.program import run_task

    run_task(arguments)


def _find_driver_python() -> Path:
    """Return an interpreter that has the tested versions, installing them into the cache the first time.

    citasks relies on nox's private API and on uv's wording, so a new release of either must not reach a
    vendored copy without a commit.
    """
    if Path(sys.prefix).parent.name == "launcher" and (Path(sys.prefix) / cache.STAMP).exists():
        return Path(sys.executable)
    wanted = _read_versions(DEPENDENCIES)
    installed, tested = {name: _installed_version(name) for name in wanted}, _read_versions(TESTED_VERSIONS)
    if all(installed[name] == tested[name] for name in wanted):
        return Path(sys.executable)
    would_do = all(
        release_numbers(installed[name]) >= release_numbers(least) for name, least in wanted.items()
    )
    # Where this Python could run citasks, its noxfile may well import other packages from it.
    own_packages = [path for path in sys.path if path.endswith("-packages")] if would_do else []
    name = files.digest(
        TESTED_VERSIONS.read_text(), os.path.realpath(sys.executable), sys.version, own_packages
    )
    try:
        return _provide_private_python(name, own_packages, can_wait=would_do)
    except CitasksError as error:
        if not would_do:
            raise
        untested = ", ".join(
            f"{name} {installed[name]}" for name in wanted if installed[name] != tested[name]
        )
        console.warn(f"the tested versions cannot be installed; going on with {untested}.\n{error.cause}")
        return Path(sys.executable)


def _provide_private_python(name: str, own_packages: list[str], *, can_wait: bool) -> Path:
    """Make or reuse the launcher's environment. If `can_wait`, a failure is not tried again for a day."""
    home = cache.folder() / "launcher" / name
    try:
        with cache.open_entry("launcher", name, doing="installing citasks' dependencies") as entry:
            failure = entry.read(FAILURE)
            if can_wait and time.time() - failure.get("time", 0) < cache.DAY:
                raise CitasksError(f"To try again now, delete {entry.path}.")
            if not (entry.read() and _is_whole(entry.path)):
                entry.clear()
                try:
                    _make_environment(entry.path, own_packages)
                except CitasksError:
                    entry.write({"time": time.time()}, FAILURE)
                    raise
                entry.write({"python": sys.executable})
    except cache.Unwritable:
        if not os.access(home / cache.STAMP, os.R_OK):  # a finished one serves, though it cannot be locked
            raise
    except OSError as error:
        raise CitasksError(f"Cannot use the cache: {error}.", cache.NEXT_STEP) from None
    return host.python_in(home)


def _is_whole(home: Path) -> bool:
    return host.python_in(home).exists() and all(
        any(
            file.stat().st_size
            for site in host.site_packages_in(home)
            for file in site.glob(f"{name}/__main__.py")
        )
        for name in ("nox", "invoke", "uv")
    )


def _read_versions(file: Path) -> dict[str, str]:
    """Read the names and versions in one of our two lists, without `packaging`, which may be missing."""
    line = r"^([\w-]+)[=>]=([\w.]+)(?: ?; python\w+ (<|>=) .3\.(\d+))?"
    return {
        name: version
        for name, version, bound, minor in re.findall(line, file.read_text(), re.MULTILINE)
        if not bound or (sys.version_info.minor < int(minor)) == (bound == "<")
    }


def _installed_version(name: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return ""


def _make_environment(home: Path, own_packages: list[str]) -> None:
    python = host.python_in(home)
    console.note(f"First use: installing citasks' dependencies into {home}")
    process.run([sys.executable, "-m", "venv", "--without-pip", home], timeout=INSTALL_SECONDS)
    # Variables that would send the packages elsewhere, or pass off the caller's as installed.
    misleading = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_REQUIRE_VIRTUALENV", "PIP_CONSTRAINT")
    variables = {name: value for name, value in os.environ.items() if name not in misleading}
    if network.is_off():
        variables["PIP_NO_INDEX"] = "1"
    if bundle := network.bundle():
        variables["PIP_FIND_LINKS"] = (bundle / "launcher").as_uri()
    # pip sees the packages that lie beside it, which are not the new environment's.
    options = ["--ignore-installed", "--no-warn-conflicts", "--no-user", "--no-input", "--quiet"]
    process.run(
        [*_pip_for(python), "install", *options, "-r", TESTED_VERSIONS],
        timeout=INSTALL_SECONDS,
        env=variables,
        next_step="Check pip's index and proxy settings. With no network, set CITASKS_BUNDLE.",
    )
    lines = (f"import site; site.addsitedir({path!a})\n" for path in own_packages)
    (host.site_packages_in(home)[0] / "citasks-inherited.pth").write_text("".join(lines))


def _pip_for(python: Path) -> list[str | Path]:
    """Return a command that runs pip with `python`: this Python's own pip, the bundle's, or ensurepip's."""
    beside_us, bundle = find_spec("pip"), network.bundle()
    if beside_us and beside_us.origin:
        return [python, "-Ic", RUN_PIP, Path(beside_us.origin).parent.parent]
    wheel = max(bundle.glob("launcher/pip-*.whl"), default=None) if bundle else None
    if wheel:
        return [python, "-Ic", RUN_PIP, wheel]
    process.run(
        [python, "-m", "ensurepip"],
        timeout=INSTALL_SECONDS,
        next_step="This Python has no pip. Install the system's python3-pip or python3-venv package.",
    )
    return [python, "-m", "pip"]
