"""The one place that masks the files of the report folder, whoever wrote them."""

import itertools
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from citasks.core.base import console, files, host, masking, ownership
from citasks.core.base.errors import CitasksError
from citasks.core.part import merged_files
from citasks.core.reports import store
from citasks.core.reports.durations import DURATIONS, SPLIT
from citasks.core.reports.masked_copy import Mask, Unmaskable, has_secret, write_masked

ARTIFACTS = "artifacts"
LEFT_OUT = Path(".nox", "left-out-of-reports")  # beside the report folder
MERGED = (store.JUNIT, store.SUMMARY, store.NARROWED, DURATIONS, SPLIT)
# It begins the names of logs that another program writes, and that move into a cell's folder.
STILL_OPEN = ".citasks-"

_masked: dict[Path, object] = {}  # the state in which each file was last found free of secrets


def copy_in(source: Path, target: Path) -> None:
    """Copy a file into the reports, where it never lies unmasked. Raises Unmaskable to leave it out."""
    if masking.known() and has_secret(source, masking.mask):
        _replace(source, target, masking.mask)
    else:
        shutil.copyfile(source, target)
    _masked[target] = _state(target)


def mask_reports(reports: Path, cells: Collection[Path] | None = None) -> None:
    """Mask the folders of `cells`, or of all cells, and the files that belong to none.

    What another live run may still be writing is left to that run.
    """
    if not (masking.known() and reports.is_dir()):
        return
    own_locks = [store.run_lock(folder) for folder in cells or ()]
    with _or_warning(reports), store.lock(reports):
        live = [lock for lock in reports.glob(".*.lock") if lock not in own_locks and files.is_locked(lock)]
        for path in sorted(reports.iterdir()):
            if (path / store.RECORD).is_file():
                is_due = (cells is None or path in cells) and store.run_lock(path) not in live
            elif path.match(".*lock"):
                is_due = False
            else:
                is_due = _is_merged(path.name) or not (live or path.name.startswith(STILL_OPEN))
            if is_due:
                _mask_path(reports, path)


def _mask_path(reports: Path, path: Path) -> None:
    with _or_warning(path):
        mask = masking.as_variables if _is_read_again(reports, path) else masking.mask
        if mask(path.name) != path.name and _may_change(reports, path):
            name = masking.mask(path.name).replace(masking.MASK, "masked")
            path = path.rename(_free_name(path.parent, name))
        try:
            if path.is_dir() and path.is_symlink():  # an upload follows it, but its files are not ours
                behind = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
                has_any = any(file.is_file() and has_secret(file, masking.as_variables) for file in behind)
                if has_any:
                    raise Unmaskable("it links to a folder that has a secret")
            elif path.is_dir():
                for child in sorted(path.iterdir()):
                    _mask_path(reports, child)
            elif path.is_file() and _masked.get(path) != _state(path):
                if has_secret(path, mask) and _may_change(reports, path):
                    is_renamed = ownership.is_renamed(path)
                    _replace(path, path, mask)
                    if is_renamed:  # or the next run would take it for the user's
                        ownership.note_renamed(path)
                _masked[path] = _state(path)
        except Unmaskable as reason:
            if _may_change(reports, path):
                aside = host.relative_path(shutil.move(path, _place_aside(reports, path)))
                console.warn(f"{host.relative_path(path)} is left out: {reason}. It is now {aside}.")


def _is_merged(name: str) -> bool:
    return name in MERGED or name in merged_files()


def _is_read_again(reports: Path, path: Path) -> bool:
    """Say whether citasks wrote a path. Its texts are then masked already, and its keys must stay."""
    names = path.relative_to(reports).parts
    in_cell = any((folder / store.RECORD).is_file() for folder in (path, *path.parents[: len(names) - 1]))
    return (in_cell or _is_merged(names[0])) and ARTIFACTS not in names


def _may_change(reports: Path, path: Path) -> bool:
    try:
        if ownership.held_by_git([path.parent.resolve() / path.name]):
            console.warn(f"{host.relative_path(path)} may hold a secret, and stays because git tracks it.")
            return False
    except CitasksError:  # git cannot say, so keep a copy: the secret must still not be uploaded
        if path.is_file():
            shutil.copyfile(path, _place_aside(reports, path))
    return True


def _place_aside(reports: Path, path: Path) -> Path:
    aside = reports.parent / LEFT_OUT / path.relative_to(reports)
    aside.parent.mkdir(parents=True, exist_ok=True)
    return _free_name(aside.parent, aside.name)


def _replace(source: Path, target: Path, mask: Mask) -> None:
    """Put a new file in the target's place, so that a file that it links to stays as it is."""
    draft = target.with_name(f".masking-{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            write_masked(source, file, mask)
        host.move_over(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _free_name(folder: Path, name: str) -> Path:
    numbered = (folder / f"{number}-{name}" for number in itertools.count(2))
    return next(path for path in itertools.chain([folder / name], numbered) if not os.path.lexists(path))


def _state(path: Path) -> object:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, masking.known()


@contextmanager
def _or_warning(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:  # a run that began meanwhile has cleared it away
        pass
    except OSError as error:
        console.warn(f"{host.relative_path(path)} could not be searched for secrets: {error}")
