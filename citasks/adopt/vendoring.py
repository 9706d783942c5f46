"""Copies this folder into a project, with a record that tells local edits from our own files."""

import hashlib
import shutil
from pathlib import Path

from citasks import files
from citasks.adopt.edits import Edits
from citasks.errors import CitasksError, UsageError
from citasks.version import VERSION

SOURCE = Path(__file__).parent.parent
RECORD = "vendored.json"
FORMAT = 1
# ML repositories commonly ignore names such as data/ and reports/, which would drop parts of this folder.
GITIGNORE = "!*\n__pycache__/\n"


def vendor(edits: Edits, *, upgrade: bool, force: bool) -> None:
    target = edits.root / "citasks"
    if target.exists():
        if not (target / "sessions.py").is_file():
            raise CitasksError(f"{target} exists and is not a copy of citasks.", "Move it away.")
        if not upgrade:
            return
        _check_upgrade(target, force)
    edits.tell(f"{'replace citasks/ with' if target.exists() else 'copy into citasks/'} citasks {VERSION}")
    if not edits.dry_run:
        _replace(target)


def _check_upgrade(target: Path, force: bool) -> None:
    if target.resolve() == SOURCE.resolve():
        raise UsageError(
            "This is the vendored copy, which cannot upgrade itself.",
            "Install the newer citasks elsewhere, and run its `citasks init --upgrade` here.",
        )
    if force:
        return
    record = files.read_json(target / RECORD, FORMAT) if (target / RECORD).exists() else {}
    written, present = record.get("files") or _checksums(SOURCE), _checksums(target)
    if edited := sorted(name for name in present if present[name] != written.get(name)):
        how = "were edited or added" if record else "differ from this version, and the copy has no record"
        raise CitasksError(
            "\n  ".join([f"These files in citasks/ {how}:", *edited]),
            "Keep your changes elsewhere, then upgrade with --force.",
        )


def _replace(target: Path) -> None:
    """Replace the vendored folder. The new one is complete before the old one goes."""
    new, old = target.with_name(".citasks-new"), target.with_name(".citasks-old")
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    checksums = _checksums(SOURCE)
    for name in checksums:
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SOURCE / name, new / name)
    (new / ".gitignore").write_text(GITIGNORE)
    files.write_json(new / RECORD, FORMAT, {"version": VERSION, "files": checksums})
    if target.exists():
        target.rename(old)
    new.rename(target)
    shutil.rmtree(old, ignore_errors=True)


def _checksums(folder: Path) -> dict[str, str]:
    """Hash each file in `folder`. Line endings do not count, as git may have converted them."""
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {
        name.as_posix(): hashlib.sha256((folder / name).read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
        for name in names
        if "__pycache__" not in name.parts and name.name not in (RECORD, ".gitignore", ".DS_Store")
    }
