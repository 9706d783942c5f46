"""Checks out another repository in its folder `into`, unless that would lose something of the user's."""

import re
from contextlib import ExitStack
from pathlib import Path

from citasks.core.base import cache, console, files
from citasks.core.base.errors import CitasksError
from citasks.parts.data.keys import Data, Fetched
from citasks.parts.data.mirrors import copy_commit, find_commit, open_mirror, run_git

MARK = ".git/citasks-commit"  # citasks made the folder, and left it at this commit
START_AFRESH = "Keep what you need of it, and delete the folder."
# Without a file of its own, pytest would look further up, and find our project's settings and conftest.py.
PYTEST_INI = "# citasks wrote this, so that pytest looks no further up for its settings.\n[pytest]\n"
PYTEST_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
PYTEST_SECTIONS = {"tox.ini": r"(?m)^\[pytest\]", "setup.cfg": r"(?m)^\[tool:pytest\]"}


def check_out(data: Data, root: Path, held: ExitStack | None = None) -> Fetched:
    """Bring `into` to the table's revision. While `held` lasts, no other run moves it to another commit."""
    into = files.path_in(root, data.into)
    name = f"checkout-{files.digest(into.resolve())}"
    with cache.open_entry("downloads", name, held, doing=f"checking out {into}") as entry:
        _refuse_foreign(data, into)
        with open_mirror(data, root) as (mirror, commit):
            head = find_commit(into, "HEAD")
            if head:
                _refuse_edited(into, head, commit)
            else:
                _make_repository(into)
            if head != commit:
                copy_commit(mirror, commit, into)
        if head != commit:
            entry.claim()
            _switch_to(into, commit)
        files.write_text(into / MARK, commit)
        if not _configures_pytest(into):
            files.write_text(into / "pytest.ini", PYTEST_INI)
        entry.write({"into": str(into)})
    if (into / ".gitmodules").exists():
        console.warn(f"the submodules of {data.title} are not checked out")
    return Fetched(into, commit)


def _refuse_foreign(data: Data, into: Path) -> None:
    is_free = not into.exists() or (into.is_dir() and not any(into.iterdir()))
    if not (is_free or (into / MARK).is_file()):
        raise CitasksError(
            f"{into} is no checkout that citasks made, so it stays as it is.",
            f"Move it away, or give data.{data.name}.into a folder of its own.",
        )


def _refuse_edited(into: Path, head: str, wanted: str) -> None:
    """Edits must not be lost, nor be tested under the name of a commit that lacks them."""
    if head not in (wanted, (into / MARK).read_text(encoding="utf-8")):
        raise CitasksError(f"{into} is at {head[:12]}, which citasks did not check out.", START_AFRESH)
    edited = run_git(into, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no").stdout
    if edited:
        raise CitasksError(
            f"{into} has edits, such as to {edited.splitlines()[0][3:]}.",
            f"{START_AFRESH} If a suite makes the edits, have it undo them.",
        )


def _make_repository(into: Path) -> None:
    files.write_text(into / MARK, "")
    run_git(into, "--work-tree=.", "init", "--quiet", "--template=")
    files.write_text(into / ".git/info/exclude", "/pytest.ini\n")


def _switch_to(into: Path, commit: str) -> None:
    ours = into / "pytest.ini"
    if ours.is_file() and ours.read_bytes() == PYTEST_INI.encode():
        ours.unlink()
    # Bytecode keeps the folder of a deleted package, which Python would still import.
    run_git(into, "clean", "--quiet", "--force", "-dx", "--", ":(glob)**/__pycache__/**")
    completed = run_git(into, "checkout", "--quiet", "--no-overwrite-ignore", "--detach", commit, check=False)
    if not completed.ok:
        raise CitasksError(f"Cannot check out {commit[:12]} in {into}.\n{completed.output}", START_AFRESH)


def _configures_pytest(folder: Path) -> bool:
    if any((folder / name).exists() for name in PYTEST_FILES):
        return True
    for name, section in PYTEST_SECTIONS.items():
        if (folder / name).is_file() and re.search(section, files.decode((folder / name).read_bytes())):
            return True
    project = folder / "pyproject.toml"
    return project.is_file() and bool(files.read_toml(project).get("tool", {}).get("pytest"))
