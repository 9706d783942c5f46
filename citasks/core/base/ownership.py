"""Keeps the user's files safe. citasks replaces only what it wrote, or what was named and git lacks."""

import itertools
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from citasks.core.base import console, files, host
from citasks.core.base.errors import CitasksError
from citasks.core.base.git import git

JSON_MARK = '{\n "format": '  # `files.write_json` begins every file so
IGNORE_ALL = "*\n"
MARK_WITHIN = 2048  # bytes from a file's start


def held_by_git(paths: Collection[Path]) -> set[Path]:
    """Find the files that git tracks among `paths`, or inside them. Their parents must not be links.

    The innermost checkout around each path is asked, so submodules and nested repositories count. If git
    cannot answer for one of them, this raises.
    """
    wanted = {host.fold_path(path): path for path in paths}
    checkouts = set()
    for parent in {path.parent for path in paths}:
        checkouts.add(next(filter(_is_checkout, (parent, *parent.parents)), None))
    held = set()
    for checkout in sorted(filter(None, checkouts)):
        for name in _tracked_names(checkout):
            file = checkout / name
            folded = host.fold_path(file)
            if folded in wanted or not wanted.keys().isdisjoint(folded.parents):
                held.add(wanted.get(folded, file))
    return held


def _is_checkout(folder: Path) -> bool:
    try:
        return any((folder / ".git").iterdir())
    except OSError:  # it is a submodule's or a worktree's file, or closed to us, or not there
        return os.path.lexists(folder / ".git")


def _tracked_names(checkout: Path) -> list[str]:
    try:
        # git passes over a damaged .git, and answers for the repository around it.
        if git(checkout, "rev-parse", "--show-prefix", check=True).strip():
            raise CitasksError("Its .git is no repository.")
        listing = git(checkout, "ls-files", "-z", check=True)
    except CitasksError as error:
        raise CitasksError(
            f"git cannot tell what it tracks in {checkout}, so citasks deletes and replaces nothing there.\n"
            f"{error.cause}",
            "Make `git status` work in that folder. If it is another user's, add it to `safe.directory`."
            if shutil.which("git")
            else "Install git.",
        ) from None
    return [name for name in listing.split("\0") if name]


def refuse_tracked(path: Path, next_step: str) -> None:
    """Raise if writing to `path` would replace something that git tracks."""
    if path.exists() and held_by_git([path.resolve()]):
        raise CitasksError(f"citasks would have to replace {path}, which git tracks.", next_step)


def refuse_known(path: Path) -> None:
    """Raise if git is known to track something at or inside a name that citasks has chosen.

    Where git is absent or refuses to say, this passes. That is enough for what is only renamed, or lies in a
    folder of citasks' own.
    """
    if not os.path.lexists(path):
        return
    folder, name = (path, ".") if path.is_dir() else (path.parent, path.name)
    listing = git(folder, "--literal-pathspecs", "ls-files", "-z", "--", name)
    tracked = [folder / name for name in listing.split("\0") if name and os.path.lexists(folder / name)]
    if tracked:
        raise CitasksError(
            f"citasks would have to replace {min(tracked)}, which git tracks.",
            "Move it elsewhere, or take it out of git with `git rm --cached`.",
        )


def has_mark(file: Path, mark: str) -> bool:
    """Say whether a file has, near its start, a text that citasks writes into every file of its kind."""
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return mark.encode() in content.read(MARK_WITHIN)


def make_way(path: Path, *, is_ours: bool) -> None:
    """Free a name that citasks has chosen. Something of the user's that has it is renamed."""
    if path.exists() and not is_ours:
        refuse_known(path)
        set_aside(path)


def set_aside(path: Path) -> Path:
    """Give `path` the first free name of a numbered backup, as `cp --backup=numbered` does."""
    backups = (path.with_name(f"{path.name[:200]}.~{number}~") for number in itertools.count(1))
    backup = next(backup for backup in backups if not os.path.lexists(backup))
    path.rename(backup)
    console.warn(f"{path} is not known to be citasks' own, and was kept as {backup.name}")
    return backup


def original_of(backup: Path) -> Path:
    """Undo the naming of `set_aside`. Any other path is returned as it is."""
    return backup.parent / re.sub(r"\.~\d+~$", "", backup.name)


def rename_foreign(report: Path) -> Path:
    """Rename another tool's report to other-NAME, which replaces only the last one that was renamed so."""
    aside = report.with_name(f"other-{report.name}")
    refuse_known(report)
    refuse_known(aside)
    make_way(aside, is_ours=is_renamed(aside))
    host.move_over(report, aside)
    note_renamed(aside)
    return aside


def is_renamed(report: Path) -> bool:
    """Say whether a file is still as `rename_foreign` left it."""
    receipt = _receipt_of(report)
    return receipt.is_file() and report.is_file() and has_mark(receipt, files.sha256_of(report))


def note_renamed(report: Path) -> None:
    files.write_text(_receipt_of(report), files.sha256_of(report))


def _receipt_of(report: Path) -> Path:
    return report.with_name(f".{report.name[:200]}.sha256")


def hide_from_git(folder: Path) -> None:
    """Have git ignore a folder, unless it has a .gitignore already."""
    if not (folder / ".gitignore").is_file():
        files.write_text(folder / ".gitignore", IGNORE_ALL)
