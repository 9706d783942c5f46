"""Notices files of an environment's packages that were edited, or lost as in a power cut."""

import base64
import csv
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from citasks import cache

INSTALLED, OUTSIDE = "citasks-files.json", "citasks-files-outside.json"

Rows = dict[str, list[str]]  # of a RECORD: the hash and the size of each path


def remember(entry: cache.Entry, under_test: Collection[str] = ()) -> None:
    """Note the size and time of each installed file, except those of the wheels under test."""
    packages = _site_packages(entry)
    paths = {path for _, rows in records(packages) for path in rows}
    paths -= {path for _, rows in records(packages, under_test) for path in rows}
    entry.write({path: _state(f"{packages}/{path}") for path in paths}, INSTALLED)


def remember_outside(entry: cache.Entry, paths: Iterable[Path]) -> None:
    """Note files elsewhere that the environment needs: the extensions that an editable build has left."""
    entry.write({os.path.relpath(path, _site_packages(entry)): _state(str(path)) for path in paths}, OUTSIDE)


def changed(entry: cache.Entry) -> list[str]:
    """List the files that are not as they were remembered."""
    packages, states = _site_packages(entry), entry.read(INSTALLED) | entry.read(OUTSIDE)
    return [path for path, state in states.items() if _state(f"{packages}/{path}") != state]


def broken(entry: cache.Entry, suspects: Collection[str]) -> list[str]:
    """Name the packages that a new installation has brought damaged, as uv links them from its own cache.

    A RECORD may be wrong, so it counts only for `suspects`, and for files that are gone or empty. Packages
    may also write over each other, so the row of any of them is right for a file.
    """
    packages = _site_packages(entry)
    claims: dict[str, Rows] = {}
    for name, rows in records(packages):
        for path, row in rows.items():
            claims.setdefault(path, {})[name] = row
    found: set[str] = set()
    for path, by_package in claims.items():
        file = f"{packages}/{path}"
        if path in suspects or _state(file).partition(" ")[0] in ("", "0"):
            actual = record_row(Path(file).read_bytes() if _state(file) else b"")
            if not any(_fits(row, actual) for row in by_package.values()):
                found.update(by_package)
    return sorted(found)


def records(packages: str, only: Collection[str] | None = None) -> Iterator[tuple[str, Rows]]:
    """Yield each package in a folder with the rows of its RECORD, without those of cached bytecode."""
    for folder in Path(packages).glob("*.dist-info"):
        name = canonicalize_name(folder.name.partition("-")[0])
        if (only is None or name in only) and (folder / "RECORD").is_file():
            rows = csv.reader((folder / "RECORD").read_text("utf-8", "replace").splitlines())
            yield name, {row[0]: row[1:3] for row in rows if row and "__pycache__/" not in row[0]}


def record_row(content: bytes) -> list[str]:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return [f"sha256={digest}", str(len(content))]


def _fits(row: list[str], actual: list[str]) -> bool:
    """Compare a file with its row, which need not state a hash or a size."""
    return all(stated in ("", found) for stated, found in zip(row, actual, strict=False))


def _site_packages(entry: cache.Entry) -> str:
    return str(next(entry.path.glob("lib/python*/site-packages"), entry.path))


def _state(path: str) -> str:
    """Give the size and the time, in whole seconds since an image's layers keep no more."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib would double the time)
    except OSError:
        return ""
    return f"{status.st_size} {int(status.st_mtime)}"
