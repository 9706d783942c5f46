"""The one place that masks the files of the report folder, whoever wrote them."""

import itertools
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from citasks import console, files, masking
from citasks.reports import condensed, store
from citasks.reports.coverage.figure import HTML, XML
from citasks.reports.durations import DURATIONS, SPLIT
from citasks.reports.masked_copy import Mask, Unmaskable, has_secret, write_masked

ARTIFACTS = "artifacts"
LEFT_OUT = Path(".nox", "left-out-of-reports")  # beside the report folder
MERGED = (store.JUNIT, store.PAGE, store.SUMMARY, DURATIONS, condensed.FOLDER, SPLIT, HTML, XML)
SLURM_LOGS = ".citasks-"  # Slurm has them open, and each ends up in its cell's folder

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
                is_due = path.name in MERGED or not (live or path.name.startswith(SLURM_LOGS))
            if is_due:
                _mask_path(reports, path, is_ours=path.name in MERGED)


def _mask_path(reports: Path, path: Path, *, is_ours: bool) -> None:
    """Mask a file or a folder. If it `is_ours`, citasks has masked its texts and will read it again."""
    with _or_warning(path):
        is_ours = (is_ours and path.name != ARTIFACTS) or (path / store.RECORD).is_file()
        mask = masking.mask_sparing_words if is_ours else masking.mask
        if mask(path.name) != path.name:
            path = path.rename(_free_name(path.parent, mask(path.name).replace(masking.MASK, "masked")))
        try:
            if path.is_dir() and path.is_symlink():
                _check_linked_folder(path)
            elif path.is_dir():
                for child in sorted(path.iterdir()):
                    _mask_path(reports, child, is_ours=is_ours)
            elif path.is_file():
                _mask_file(path, masking.as_variables if is_ours and path.match("pylock*.toml") else mask)
        except Unmaskable as reason:
            aside = reports.parent / LEFT_OUT / path.relative_to(reports)
            aside.parent.mkdir(parents=True, exist_ok=True)
            aside = _free_name(aside.parent, aside.name)
            shutil.move(path, aside)
            console.warn(
                f"{os.path.relpath(path)} is left out: {reason}. It is now {os.path.relpath(aside)}."
            )


def _mask_file(path: Path, mask: Mask) -> None:
    if _masked.get(path) != _state(path):
        if has_secret(path, mask):
            _replace(path, path, mask)
        _masked[path] = _state(path)


def _check_linked_folder(link: Path) -> None:
    """An upload follows the link, but the files behind it are not the report's to change."""
    for folder, _, names in os.walk(link):
        for path in (Path(folder, name) for name in names):
            if path.is_file() and has_secret(path, masking.mask_sparing_words):
                raise Unmaskable("it links to a folder that has a secret")


def _replace(source: Path, target: Path, mask: Mask) -> None:
    """Put a new file in the target's place, so that a file that it links to stays as it is."""
    draft = target.with_name(f".masking-{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            write_masked(source, file, mask)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _free_name(folder: Path, name: str) -> Path:
    numbered = (folder / f"{number}-{name}" for number in itertools.count(2))
    return next(path for path in itertools.chain([folder / name], numbered) if not os.path.lexists(path))


def _state(path: Path) -> object:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns, masking.known()


@contextmanager
def _or_warning(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:  # a run that began meanwhile has cleared it away
        pass
    except OSError as error:
        console.warn(f"{os.path.relpath(path)} could not be searched for secrets: {error}")
