"""A clone of the user's repository in which trials run. The repository itself is only read."""

import datetime
import os
from collections.abc import Sequence
from pathlib import Path

from citasks.core.base.git import SUBMODULE, commit_of, git

LARGEST_UNTRACKED = 100 << 20
SNAPSHOT = "the changes that are not committed"
_QUIET = ("-c", "core.hooksPath=/dev/null", "-c", "gc.auto=0", "-c", "core.fsmonitor=false")


class Clone:
    def __init__(self, source: Path, folder: Path) -> None:
        """Clone the repository whose top is `source`. A plain folder gets an empty one."""
        self.source, self.folder = source, folder
        if (folder / ".git").exists():
            return
        folder.mkdir(parents=True, exist_ok=True)
        if (source / ".git").exists():
            self.git("clone", "--quiet", "--shared", "--no-checkout", source, ".")
            # A partial clone fetches the files of old commits when it needs them, and so must this one.
            for row in git(source, "config", "--get-regexp", r"^remote\..*\.promisor$", "true").splitlines():
                url = git(source, "remote", "get-url", row.split()[0][7:].removesuffix(".promisor")).strip()
                self.git("config", "remote.origin.url", url)
                self.git("config", "remote.origin.promisor", "true")
        else:
            self.git("init", "--quiet")

    def git(self, *arguments: str | Path, stdin: str = "") -> str:
        return git(self.folder, *_QUIET, *arguments, stdin=stdin, check=True)

    def snapshot(self, left_out: Sequence[str]) -> str:
        """Return a commit that holds the source's files as they are: its HEAD, or one on top of that.

        The same files give the same commit. `left_out` names folders whose untracked files are no sources.
        """
        head = commit_of(self.source, "HEAD")
        in_source = (f"--git-dir={self.folder / '.git'}", "-C", self.source, "--work-tree=.")
        status = ("--no-optional-locks", "status", "--porcelain", "-z", "-uall", "--no-renames")
        listed = (
            git(self.source, *status) if (self.source / ".git").exists() else self.git(*in_source, *status)
        )
        names = [
            row[3:]
            for row in filter(None, listed.split("\0"))
            if row[0] != "?" or self._is_source(row[3:], left_out)
        ]
        self.git("read-tree", head or "--empty")
        update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        self.git(*in_source, *update, stdin="\0".join(names))
        tree = self.git("write-tree").strip()
        if head and tree == self.git("rev-parse", f"{head}^{{tree}}").strip():
            return head
        date = self._show(head, "%ct") if head else "0"
        people = [f"{role} citasks <> {date} +0000" for role in ("author", "committer")]
        parents = [f"parent {head}"] if head else []
        text = "\n".join([f"tree {tree}", *parents, *people, "", SNAPSHOT, ""])
        return self.git("hash-object", "-t", "commit", "-w", "--stdin", stdin=text).strip()

    def without_snapshot(self, commit: str) -> str:
        """Return the commit that a snapshot was made on. Any other commit is returned as it is."""
        parents = self.parents(commit) if self.subject(commit) == SNAPSHOT else []
        return parents[0] if parents else commit

    def check_out(self, commit: str, kept: Sequence[str] = ()) -> None:
        """Leave nothing in the clone but the commit, its submodules, and the folders that are `kept`."""
        self.git("checkout", "--quiet", "--force", "--detach", commit)
        self.git("clean", "-ffdxq", *(f"--exclude=/{name}" for name in kept))
        for row in self.git("ls-files", "-z", "--stage").split("\0"):
            facts, _, name = row.partition("\t")
            if facts.startswith(SUBMODULE) and (self.source / name / ".git").exists():
                Clone(self.source / name, self.folder / name).check_out(facts.split()[1])

    def link_ignored(self, names: Sequence[Path]) -> None:
        """Link to those of the source's files that git ignores, unless the commit has its own."""
        repository = self.source if (self.source / ".git").exists() else self.folder
        for name in names:
            is_missing = (self.source / name).is_file() and not os.path.lexists(self.folder / name)
            if is_missing and git(repository, "check-ignore", name):
                (self.folder / name).symlink_to(self.source / name)

    def subject(self, commit: str) -> str:
        return self._show(commit, "%s")

    def describe(self, commit: str) -> str:
        subject = self.subject(commit)
        return subject if subject == SNAPSHOT else f"commit {commit[:10]} ({subject})"

    def day(self, commit: str) -> datetime.date:
        seconds = int(self._show(commit, "%ct"))
        return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc).date()

    def parents(self, commit: str) -> list[str]:
        return self.git("rev-parse", f"{commit}^@").split()

    def line(self, good: str, bad: str) -> list[str]:
        """List the commits that lead to `bad` by first parents, beginning with the last that `good` has."""
        commits = self.git("rev-list", "--first-parent", "--reverse", bad, f"^{good}").split()
        return [*self.parents(commits[0])[:1], *commits] if commits else []

    def _show(self, commit: str, form: str) -> str:
        return self.git("show", "--no-patch", "--no-show-signature", f"--format={form}", commit).strip()

    def _is_source(self, name: str, left_out: Sequence[str]) -> bool:
        is_repository = name.endswith("/")
        is_left_out = name.startswith(tuple(f"{folder}/" for folder in left_out)) or "__pycache__/" in name
        return (
            not (is_repository or is_left_out) and os.lstat(self.source / name).st_size <= LARGEST_UNTRACKED
        )
