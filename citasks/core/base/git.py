"""Asks git about a folder."""

import os
import shutil
from pathlib import Path

from citasks.core.base import process

SUBMODULE = "160000"  # its mode in the index
FROM_A_HOOK = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")  # they would make git misplace the folder


def git(folder: Path, *arguments: str | Path, stdin: str = "", check: bool = False) -> str:
    """Run git and return its answer. Unless `check`, that is empty where there is no git or no repository."""
    if not (check or shutil.which("git")):
        return ""
    env = {name: value for name, value in os.environ.items() if name not in FROM_A_HOOK}
    completed = process.run(["git", *arguments], cwd=folder, env=env, stdin=stdin, timeout=600, check=check)
    return completed.stdout if completed.ok else ""


def top_of(folder: Path) -> Path | None:
    top = git(folder, "rev-parse", "--show-toplevel").rstrip("\n")
    return Path(top) if top else None


def commit_of(folder: Path, ref: str) -> str:
    """Return the commit that `ref` names, or nothing."""
    return git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}").strip()


def repository_of(root: Path) -> Path:
    """Return the top of the repository that holds the project, or else the project's own folder."""
    levels = git(root, "rev-parse", "--show-cdup").count("../")
    return root.resolve().parents[levels - 1] if levels and not git(root, "check-ignore", ".") else root
