"""Reads, writes, hashes and locks files, in ways that are safe when several processes share them."""

import codecs
import datetime
import glob
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from citasks.core.base import console, host
from citasks.core.base.errors import UPGRADE, CitasksError, UsageError

LARGEST_TOML = 2 << 20
DEEPEST_TOML = 32
TOO_LONG = "a whole number has more than 64 bits"

# tomllib needs gigabytes for a key with many thousands of dots.
_DEEP_KEY = re.compile(
    rf"""(?m)(?:^|[\[{{,])(?:[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*\.){{{DEEPEST_TOML}}}"""
)


def encoding_of(content: bytes) -> str:
    """Name the Unicode encoding that a file starts in. The standard library has this under `json`."""
    return json.detect_encoding(content)


def decode(content: bytes, errors: str = "as-cp1252") -> str:
    """Turn a user's file into text. PowerShell and spreadsheets save UTF-16, or UTF-8 with a mark."""
    return content.decode(encoding_of(content), errors)


def _as_cp1252(error: Any) -> tuple[str, int]:
    """Read a byte that is no UTF-8 as Windows wrote it."""
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("as-cp1252", _as_cp1252)


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def toml_pairs(table: Mapping[str, object]) -> str:
    """Write the lines of a TOML table. Tables within it are written inline."""

    def spell_key(name: str) -> str:
        return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else spell(name)

    def spell(value: object) -> str:
        if isinstance(value, Mapping):
            return (
                "{ " + ", ".join(f"{spell_key(name)} = {spell(item)}" for name, item in value.items()) + " }"
            )
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(spell, value))}]"
        return str(value) if isinstance(value, datetime.date) else json.dumps(value, ensure_ascii=False)

    return "".join(f"{spell_key(name)} = {spell(item)}\n" for name, item in table.items())


def read_toml(file: Path, largest: int = LARGEST_TOML) -> dict[str, Any]:
    if file.stat().st_size > largest:
        raise UsageError(f"{file} is larger than {largest >> 20} MiB.", "Check that it is the right file.")
    try:
        text = decode(file.read_bytes(), "strict")
        if _DEEP_KEY.search(text):
            raise RecursionError
        table = parse_toml(text)
        _check_limits(table)
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8, as TOML must be.", "Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{file} nests deeper than {DEEPEST_TOML} levels.", "Flatten it.") from None
    except ValueError as error:
        reason = TOO_LONG if "integer string conversion" in str(error) else error
        raise UsageError(f"{file} is not valid TOML: {reason}.", "Correct that line.") from None
    return table


def _check_limits(value: object, depth: int = 0) -> None:
    if depth > DEEPEST_TOML:
        raise RecursionError
    if isinstance(value, int) and value.bit_length() > 64:
        raise ValueError(TOO_LONG)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_limits(item, depth + 1)


def path_of(url: str) -> Path | None:
    """Return the path that a file URL names, or None for another URL."""
    return Path(host.path_in_url(url)) if url.startswith("file://") else None


def sha256_of(path: Path) -> str:
    return hash_of(path, "sha256")


def hash_of(path: Path, algorithm: str) -> str:
    digest = hashlib.new(algorithm)
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def signature(path: str | Path) -> list[int] | None:
    """Return a file's size, time and mode, which tell that it changed without reading it."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_mode]


def has_content(path: Path) -> bool:
    """Say whether a file is there and not empty. A power cut may leave one empty."""
    found = signature(path)
    return found is not None and found[0] > 0


def check_space(needed: int, folder: Path, title: str) -> None:
    free = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
    if needed > free:
        raise CitasksError(
            f"{title} needs {needed >> 20:,} MiB in {folder}, where {free >> 20:,} MiB are free.",
            "Free some space; `python3 -m citasks prune-cache` may help.",
        )


def digest(*values: object) -> str:
    """Make a short, stable name for JSON-like values."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True, waiting_for: str = "") -> Iterator[None]:
    """Hold the lock file `path`. The kernel releases it however the process ends.

    A sole holder may delete the file. Without `wait`, a lock that is taken raises BlockingIOError.
    """
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+") as file:
            if not host.try_lock(file.fileno(), shared):
                if not wait:
                    raise BlockingIOError(f"{path} is locked")
                if waiting_for:
                    console.warn(f"waiting for another citasks run that is {waiting_for}")
                host.lock(file.fileno(), shared)
            if _is_still_at(path, file):
                yield
                return


def _is_still_at(path: Path, file: IO[str]) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    return False


def is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open() as file:
        return not host.try_lock(file.fileno(), shared=True)
    return False


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write `path` so that a reader sees the old file or the whole new one, never half of it."""
    if path.exists() and not path.is_file():  # renaming would replace a device such as /dev/null
        raise UsageError(f"{path} is not a plain file.", "Name a file to write to.")
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        host.move_over(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def remove_tree(folder: Path | str, *, ignore_errors: bool = False) -> None:
    """Remove a folder of ours, also what is read-only in it: an archive's folders, or on Windows any file."""
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.lexists(folder) or Path(folder).is_symlink():
        return
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in (".", *folders, *names)):
            with suppress(OSError):
                if not path.is_symlink():
                    host.allow_removal(path)
    shutil.rmtree(folder, ignore_errors=ignore_errors)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, version: int, content: Mapping[str, object]) -> None:
    write_text(path, json.dumps({"format": version, **content}, indent=1) + "\n")


def read_json(path: Path, version: int) -> dict[str, Any]:
    """Read what `write_json` stored, in format `version` or an older one."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise CitasksError(f"Cannot read {path}: {error}.", "Restore it, or delete it.") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise CitasksError(f'{path} has no "format", so citasks did not write it.', "Move it away.")
    if content["format"] > version:
        raise CitasksError(
            f"{path} has format {content['format']}, and this citasks reads up to {version}.", UPGRADE
        )
    return content


def one_match(folder: Path, pattern: str, key: str) -> Path:
    """Find the one file that the glob in the configuration's `key` matches."""
    found = matching(folder, pattern)
    variable = re.search(r"\$\{?([A-Za-z_]\w*)\}?", pattern)
    if variable and not found:
        raise UsageError(
            f"{key}: nothing matches {pattern!r}, as {variable[0]} is not expanded.",
            f"Write ${{{variable[1].upper()}}}: a variable needs braces, and a name in capitals.",
        )
    if not found:
        raise CitasksError(
            f"{key}: nothing matches {pattern!r} in {folder}.", "Correct the glob, or supply the file."
        )
    if len(found) > 1:
        raise CitasksError(
            f"{key}: {len(found)} files match {pattern!r}: {', '.join(path.name for path in found)}.",
            "Narrow the glob, or remove the stale ones.",
        )
    return found[0]


def matching(folder: Path, pattern: str) -> list[Path]:
    pattern = os.path.expanduser(pattern)  # noqa: PTH111
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]  # noqa: PTH207


def path_in(root: Path, written: str) -> Path:
    """Resolve a configured path against `root`.

    As in a shell, a `~name` that is nobody's home is a plain name.
    """
    return root / os.path.expanduser(written)  # noqa: PTH111
