"""Copies this folder into a project, with a record that tells local edits from our own files."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from citasks.core.base import files
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.version import HOME, VERSION
from citasks.parts.adopt import marks
from citasks.parts.adopt.edits import Edits, read_if_there

RECORD = "vendored.json"
FORMAT = 1
# Projects commonly ignore names such as data/, parts/ and core, which would drop folders of the copy.
GITIGNORE = "!*\n__pycache__/\n"


def is_vendored(root: Path) -> bool:
    """Whether there is a copy. Bytecode is none: git leaves that behind when a commit removes the folder."""
    target = root / "citasks"
    if (target / "sessions.py").is_file():
        return True
    if target.is_file() or _read_contents(target):
        raise CitasksError(f"{target} exists and is not a copy of citasks.", "Move it away.")
    return False


def vendor(edits: Edits) -> None:
    """Write the vendored folder. The new one is complete before an old one goes."""
    action = "replace citasks/ with" if is_vendored(edits.root) else "copy into citasks/"
    edits.tell(f"{action} citasks {VERSION}")
    edits.created.append("citasks/")
    if edits.dry_run:
        return
    new = edits.root / ".citasks-new"
    contents = _add_marks(_read_contents(HOME))
    files.remove_tree(new, ignore_errors=True)
    for name, content in contents.items():
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).write_bytes(content)
    (new / ".gitignore").write_text(GITIGNORE)
    files.write_json(new / RECORD, FORMAT, {"version": VERSION, "files": _compute_checksums(contents)})
    remove(edits.root)
    new.rename(edits.root / "citasks")


def remove(root: Path) -> None:
    target, old = root / "citasks", root / ".citasks-old"
    files.remove_tree(old, ignore_errors=True)
    if target.is_symlink():
        target.unlink()
    elif target.exists():
        files.remove_tree(target.rename(old), ignore_errors=True)


def refuse_self_upgrade(root: Path) -> None:
    if (root / "citasks").resolve() == HOME.resolve():
        raise UsageError(
            "This is the vendored copy, which cannot upgrade itself.",
            "Install the newer citasks elsewhere, and run its `citasks init --upgrade` here.",
        )


def refuse_local_edits(root: Path) -> None:
    """Raise if an upgrade would lose a file. A deleted one, as of a part, is no loss and comes back."""
    target = root / "citasks"
    record = files.read_json(target / RECORD, FORMAT) if (target / RECORD).exists() else {}
    written = record.get("files") or _compute_checksums(_add_marks(_read_contents(HOME)))
    present = _compute_checksums(_read_contents(target) if record else _add_marks(_read_contents(target)))
    edited = sorted(name for name in present if present[name] != written.get(name))
    if set(read_if_there(target / ".gitignore").split()) - set(GITIGNORE.split()):
        edited.append(".gitignore")
    if edited:
        how = "were edited or added" if record else "differ from this version, and the copy has no record"
        raise CitasksError(
            "\n  ".join([f"These files in citasks/ {how}:", *edited]),
            "Keep your changes elsewhere, then upgrade with --force.",
        )


def _read_contents(folder: Path) -> dict[str, bytes]:
    """Read each file in `folder`. Line endings do not count, as git may have converted them."""
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {
        name.as_posix(): (folder / name).read_bytes().replace(b"\r\n", b"\n")
        for name in names
        if "__pycache__" not in name.parts
        and name.name != ".DS_Store"
        and str(name) not in (RECORD, ".gitignore")
    }


def _add_marks(contents: Mapping[str, bytes]) -> dict[str, bytes]:
    marked = {name: text.encode() for name, text in marks.FOLDER_FILES.items()} | dict(contents)
    for name in (name for name in contents if name.endswith(".py")):
        source = marks.unlinted(files.decode(contents[name]))
        # The project's pytest runs this one file.
        marked[name] = (marks.unmeasured(source) if name == "conftest.py" else source).encode()
    return dict(sorted(marked.items()))


def _compute_checksums(contents: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest()[:16] for name, content in contents.items()}
