import os
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT))
from citasks.sessions import register

register(ROOT / "example")

# Code that forks, needs a terminal's device, or is refused on Windows.
NOT_FOR_WINDOWS = (
    "guest/(branching|debugger|fork_safety|forking|preloading|questions|shutdown|standby|supervisor).py",
    "runner/parent.py",
    "parts/(containers/|mounts/|devices/holders.py)",
    "gpu_vendors/amd.py",
)


@nox.session(default=False, venv_backend="uv|venv", reuse_venv=True)
def selftest(session: nox.Session) -> None:
    """Run citasks' own tests. Arguments after -- go to pytest."""
    session.install("-r", "requirements/dev.txt")
    # Many tests wait for a timeout or a server, so there are more workers than cores.
    # A file stays on one worker, which makes its fixtures once.
    workers = 2 * min(os.cpu_count() or 1, 8)
    options = [f"-n={workers}", "--dist=loadfile", "-ra", "--durations=10"]
    session.run("pytest", *options, *session.posargs, env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session(default=False, venv_backend="uv|venv", reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Check citasks' own code: style, types, and the floors of its imports."""
    session.install("-r", "requirements/dev.txt")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("mypy", "--platform=darwin", "--cache-dir=.mypy_cache/darwin")
    not_for_windows = [f"--exclude={pattern}" for pattern in NOT_FOR_WINDOWS]
    session.run(
        "mypy",
        "--platform=win32",
        "--cache-dir=.mypy_cache/win32",
        "--follow-imports=silent",
        *not_for_windows,
    )
    session.run("lint-imports")


@nox.session(default=False, python=False)
def pin(session: nox.Session) -> None:
    """Move the versions that the launcher installs to the newest. Then run the tests, which use them."""
    tested = ROOT / "citasks/resources/tested-versions.txt"
    header = [line for line in tested.read_text().splitlines(keepends=True) if line.startswith("#")]
    options = ["--quiet", "--universal", "--python-version=3.10", "--no-header", "--no-annotate"]
    command = [sys.executable, "-m", "uv", "pip", "compile", *options, tested.with_name("dependencies.txt")]
    tested.write_text("".join([*header, session.run(*command, silent=True)]))
