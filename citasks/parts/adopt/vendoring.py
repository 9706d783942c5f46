"""Copies this folder into a project, with a record that tells local edits from our own files."""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from citasks.core.base import console, files
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.version import HOME, VERSION
from citasks.parts.adopt import marks, own_wheel
from citasks.parts.adopt.edits import Edits, read_if_there

RECORD = "vendored.json"
FORMAT = 1
# Projects commonly ignore names such as data/, parts/ and core, which would drop folders of the copy.
GITIGNORE = "!*\n__pycache__/\n"
# A project's rules for line endings or for LFS would change the wheel, or leave it out of a checkout.
WHEEL_ATTRIBUTES = "*.whl binary -filter\n"
# The task leaves this as it ends. A copy that replaces itself needs its modules and templates until then.
LAST_STEPS = ExitStack()


def is_vendored(root: Path) -> bool:
    """Whether there is a copy. Bytecode is none: git leaves that behind when a commit removes the folder."""
    target = root / "citasks"
    if (target / "sessions.py").is_file():
        return True
    if target.is_file() or not all(_is_of_one_file(root, name) for name in _read_contents(target)):
        raise CitasksError(f"{target} exists and is not a copy of citasks.", "Move it away.")
    return False


def vendor(edits: Edits) -> None:
    contents = read_own_files()
    lines = sum(content.count(b"\n") for content in contents.values())
    action = "replace citasks/ with" if is_vendored(edits.root) else "copy into citasks/"
    edits.tell(f"{action} citasks {VERSION}: {len(contents)} files with {lines:,} lines")
    console.say("    (`init --upgrade --one-file` puts one wheel in their place, for a small pull request)")
    _replace_folder(edits, contents, {"version": VERSION, "files": _compute_checksums(contents)})


def vendor_wheel(edits: Edits, wheel: bytes) -> None:
    """Leave only the wheel in the vendored folder, which the project's tools are told to pass over."""
    action = "replace citasks/ with" if is_vendored(edits.root) else "write"
    edits.tell(f"{action} citasks/{own_wheel.NAME}, {len(wheel) / 1e6:.1f} MB")
    _replace_folder(edits, {own_wheel.NAME: wheel, ".gitattributes": WHEEL_ATTRIBUTES.encode()})


def read_own_files() -> dict[str, bytes]:
    """Read this citasks as it is vendored. That is the same from a clone, a wheel and a vendored folder."""
    return _add_marks(_read_contents(HOME))


def remove(root: Path, successor: Path | None = None) -> None:
    """Remove the vendored folder, and put any `successor` in its place."""
    if _is_running_from(root):
        LAST_STEPS.callback(_remove_now, root, successor)
    else:
        _remove_now(root, successor)


def _remove_now(root: Path, successor: Path | None) -> None:
    target, old = root / "citasks", root / ".citasks-old"
    files.remove_tree(old, ignore_errors=True)
    if target.is_symlink():
        target.unlink()
    elif target.exists():
        files.remove_tree(target.rename(old), ignore_errors=True)
    if successor:
        successor.rename(target)


def _is_running_from(root: Path) -> bool:
    return (root / "citasks").resolve() == HOME.resolve()


def refuse_self_upgrade(root: Path) -> None:
    if _is_running_from(root):
        raise UsageError(
            "This is the vendored copy, which cannot upgrade itself.",
            "Install the newer citasks elsewhere, and run its `citasks init --upgrade` here.",
        )


def refuse_local_edits(root: Path) -> None:
    """Raise if an upgrade would lose a file. A deleted one, as of a part, is no loss and comes back."""
    target = root / "citasks"
    record = files.read_json(target / RECORD, FORMAT) if (target / RECORD).exists() else {}
    written = record.get("files") or _compute_checksums(read_own_files())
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


def _replace_folder(
    edits: Edits, contents: Mapping[str, bytes], record: Mapping[str, object] | None = None
) -> None:
    """Write the vendored folder. The new one is complete before an old one goes."""
    edits.created.append("citasks/")
    if edits.dry_run:
        return
    new = edits.root / ".citasks-new"
    files.remove_tree(new, ignore_errors=True)
    for name, content in contents.items():
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).write_bytes(content)
    (new / ".gitignore").write_text(GITIGNORE)
    if record:
        files.write_json(new / RECORD, FORMAT, record)
    remove(edits.root, successor=new)


def _is_of_one_file(root: Path, name: str) -> bool:
    """Say whether `vendor_wheel` wrote this file of the folder. The pin has the wheel's checksum."""
    path = root / "citasks" / name
    if name == ".gitattributes":
        return path.read_bytes().split() == WHEEL_ATTRIBUTES.encode().split()
    return files.sha256_of(path) in read_if_there(root / "citasks.py")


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
