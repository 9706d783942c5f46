"""Identifies the checkout that a run tests, by its commit and by its content."""

import hashlib
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from citasks.core.base import files
from citasks.core.base.git import SUBMODULE, git
from citasks.core.config.model import REPORTS, Project
from citasks.core.environment.sources import LARGEST_HASHED, not_ignored, written_by
from citasks.core.reports.store import RECORD

# Experiment trackers leave a requirements.txt deep among their logs, so only one near the top counts.
CODE = re.compile(r"\.(pyi?|pyx|c|cc|cpp|cuh?|h|hpp|rs|sh|toml|cfg|ini)$|^([^/]+/)?requirements.*\.(txt|in)$")


class Checkout(NamedTuple):
    commit: str = ""
    dirty: bool = False

    @classmethod
    def of(cls, root: Path) -> "Checkout":
        """Ask git. Of untracked files only code counts, as in the fingerprint of the sources."""
        status = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-uall", "-z", "--no-renames")
        lines = git(root, "--no-optional-locks", *status).split("\0")
        commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), "")
        changed = (line[0] != "?" or CODE.search(line[2:]) for line in lines if line and line[0] != "#")
        return cls(commit.replace("(initial)", ""), any(changed))


def checkout_fingerprint(project: Project) -> str:
    """Fingerprint what a run tests, so that results of different sources are not taken for one whole.

    It covers the files that git tracks, anywhere in the repository. Of the others it covers only the
    project's code, since tests leave files behind. The same content gives the same fingerprint on every
    machine, whether or not it is committed.
    """
    root, blobs = project.root, _list_tracked_blobs(project.root)
    written = [pattern for cell in project.cells for pattern in written_by(cell)]
    code = _list_code_at_start(root, (REPORTS, *written))
    kind = "git" if blobs else "files"
    blobs |= {name: _blob_id(root, name) for name in code if name not in blobs}
    return f"{kind}:{files.digest({name: blob for name, blob in blobs.items() if blob})}"


def _list_tracked_blobs(root: Path) -> dict[str, str]:
    listed = git(root, "ls-files", "-z", "--stage", ":/").split("\0")
    blobs, submodules = {}, set()
    for line in filter(None, listed):
        facts, name = line.split("\t", 1)
        mode, blob, _ = facts.split()
        blobs[name] = blob
        if mode == SUBMODULE:
            submodules.add(name)
    if not blobs:
        return {}
    for name in filter(None, git(root, "ls-files", "-z", "--modified", ":/").split("\0")):
        blobs[name] = _blob_id(root, name)
    for name in submodules:  # git does not call a submodule modified for an edit in it
        if (root / name / ".git").exists():
            blobs[name] = files.digest(_list_tracked_blobs(root / name))
    return blobs


@lru_cache
def _list_code_at_start(root: Path, written: tuple[str, ...]) -> list[str]:
    """List the code that is there at a command's first cell. What its tests write later is not a source."""
    tracked, untracked = not_ignored(root, "", written)
    code = [name for name in tracked | untracked if CODE.search(name)]
    # A downloaded report has locks and may have code among its artifacts.
    locks = (name.rpartition("/")[0] for name in code if "/pylock" in name)
    reports = tuple(f"{folder}/" for folder in locks if (root / folder / RECORD).is_file())
    return [name for name in code if not name.startswith(reports)]


def _blob_id(root: Path, name: str) -> str:
    """Name a file's content as git does, which stores code without CR. A file that is gone has no name."""
    path = root / name
    with suppress(OSError):
        size = path.stat().st_size
        if size > LARGEST_HASHED:
            content = files.sha256_of(path).encode()
        else:
            content = path.read_bytes()
            if CODE.search(name):
                content = content.replace(b"\r\n", b"\n")
            size = len(content)
        return hashlib.sha1(b"blob %d\0%s" % (size, content), usedforsecurity=False).hexdigest()
    return ""
