"""Fetches single commits of a git repository into a mirror, in the cache or in a bundle.

No repository that citasks makes has a remote, so none stores an address with its token.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from citasks.core.base import cache, files, masking, network, process
from citasks.core.base.errors import CitasksError
from citasks.core.base.git import FROM_A_HOOK
from citasks.parts.data.keys import Data, is_commit
from citasks.parts.data.retries import with_retries
from citasks.parts.data.transfer import TransientError

LONGEST_COMMAND = 3600  # seconds
ANY_OWNER = "safe.directory=*"  # a container's user need not own the cache or the bundle
SETTINGS = (ANY_OWNER, f"core.hooksPath={os.devnull}", "gc.auto=0", "maintenance.auto=false")
VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "GIT_LFS_SKIP_SMUDGE": "1",  # it would need a remote
    "LC_ALL": "C",
}
FETCH = ("fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules")
# What git says when another attempt would be a waste of time.
REFUSAL = re.compile(
    "find remote ref|not our ref|Authentication failed|prompts disabled|Permission denied"
    "|not found|not appear to be a git repository|error: 40[13]"
)


def run_git(folder: Path, *arguments: str | Path, check: bool = True, doing: str = "") -> process.Completed:
    """Run git on the repository whose `.git` is in `folder`, and never on one around it."""
    inherited = {name: value for name, value in os.environ.items() if name not in FROM_A_HOOK}
    settings = [word for setting in SETTINGS for word in ("-c", setting)]
    return process.run(
        ["git", *settings, "--git-dir=.git", *arguments],
        cwd=folder,
        env=inherited | VARIABLES,
        timeout=LONGEST_COMMAND,
        check=check,
        doing=doing,
    )


def find_commit(folder: Path, ref: str) -> str:
    if not (folder / ".git").is_dir():
        return ""
    return run_git(folder, "rev-parse", "--verify", "-q", f"{ref}^{{commit}}", check=False).stdout.strip()


def copy_commit(mirror: Path, commit: str, folder: Path) -> None:
    upload = f"--upload-pack=git -c '{ANY_OWNER}' upload-pack"
    run_git(folder, *FETCH, upload, "--", mirror / ".git", _ref_of(commit))


@contextmanager
def open_mirror(data: Data, root: Path) -> Iterator[tuple[Path, str]]:
    """Yield a mirror that has the table's revision, with the commit that this is now."""
    ref = _ref_of(data.revision)
    if bundle := network.bundle():
        mirror = bundle / "downloads" / _entry_name(data)
        commit = find_commit(mirror, ref)
        if not commit:
            raise CitasksError(f"The bundle lacks {data.title}.", network.advice())
        yield mirror, commit
        return
    # The same relative path is another repository in each checkout.
    name = _entry_name(data) + ("" if data.is_remote else f"-{files.digest(root)[:8]}")
    with cache.open_entry("downloads", name, doing=f"fetching {data.title}") as entry:
        commit = find_commit(entry.path, ref)
        is_off = network.is_off() and data.is_remote
        if is_off and not commit:
            raise CitasksError(
                f"There is no intact copy of {data.title}, and the network is off.", network.advice()
            )
        if not (is_off or (commit and is_commit(data.revision))):
            _make_mirror(entry.path)
            with_retries(lambda: _fetch(data, root, entry.path), data.retries)
            commit = find_commit(entry.path, ref)
            if not commit:
                raise CitasksError(f"{data.title} is no commit.", "Correct `revision`.")
            run_git(entry.path, "update-ref", _ref_of(commit), commit)
        yield entry.path, commit


def add_to_bundle(data: Data, commit: str, root: Path, bundle: Path) -> None:
    bundled = bundle / "downloads" / _entry_name(data)
    with open_mirror(replace(data, revision=commit), root) as (mirror, _):
        _make_mirror(bundled)
        copy_commit(mirror, commit, bundled)
    for revision in (data.revision, commit):
        run_git(bundled, "update-ref", _ref_of(revision), commit)


def _entry_name(data: Data) -> str:
    return f"git-{files.digest(masking.without_credentials(data.git))}"


def _ref_of(revision: str) -> str:
    return f"refs/citasks/{files.digest(revision)}"


def _make_mirror(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for lock in folder.glob(".git/**/*.lock"):  # a killed run's, as no other run has the mirror now
        lock.unlink()
    run_git(folder, "init", "--quiet", "--bare", "--template=")


def _fetch(data: Data, root: Path, mirror: Path) -> None:
    address = data.git if data.is_remote or "://" in data.git else files.path_in(root, data.git)
    patience = ["-c", "http.lowSpeedLimit=1", "-c", f"http.lowSpeedTime={max(1, round(data.timeout))}"]
    refspec = f"+{data.revision or 'HEAD'}:{_ref_of(data.revision)}"
    doing = f"fetching {data.title}"
    completed = run_git(mirror, *patience, *FETCH, "--", address, refspec, check=False, doing=doing)
    if completed.ok:
        return
    said = " ".join(masking.without_credentials(completed.output).split()) or "git did not finish."
    kind = CitasksError if REFUSAL.search(said) else TransientError
    raise kind(
        f"Cannot fetch {data.title}: {said}",
        "Check `git`, its login and the network. `revision` is a branch, a tag or a commit's whole hash.",
    )
