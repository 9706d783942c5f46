"""Keeps the installed wheels under test as a fresh installation leaves them.

A file that still is so, byte for byte, is not written again.
Paths are mostly strings here, as pathlib would double the time that each run spends on them.
"""

import base64
import csv
import glob
import hashlib
import io
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from citasks.core.base import cache, files, host, ownership, process
from citasks.core.environment.wheel_metadata import INTERPRETED, Wheel, installed_name, list_outermost_modules

RECORD, BYTECODE = "citasks-wheels.json", "citasks-bytecode.json"
CHECKED_BY_HASH = b"\x03\0\0\0"  # the flags in the header of such bytecode, by PEP 552


def remember(entry: cache.Entry, sites: Sequence[str], packages: Mapping[str, Collection[Path]]) -> None:
    """Note the content of each file of these packages, and the names of all else in their folders.

    A package comes with its files elsewhere: the extensions that an editable build has left in the checkout.
    """
    found = {}
    for site in reversed(sites):  # the first that has a package counts
        for name, paths in _read_records(site, packages):
            paths += [host.relative_path(path, os.path.realpath(site)) for path in packages[name]]
            found[name] = {"site": site, "files": paths, "states": _describe_files(site, paths)}
    entry.write(found, RECORD)


def touched(entry: cache.Entry, name: str) -> bool:
    """Say whether a file of the package was edited, added or deleted."""
    noted = entry.read(RECORD).get(name)
    return not noted or _describe_files(noted["site"], noted["files"]) != noted["states"]


def update(entry: cache.Entry, wheel: Wheel) -> None:
    """Write the files in which `wheel` differs from the untouched installation of one with its outline."""
    site, rows = entry.read(RECORD)[wheel.name]["site"], {}
    with zipfile.ZipFile(wheel.path) as archive:
        for member in archive.namelist():
            name = installed_name(member)
            if name.endswith("/") or INTERPRETED.match(name):
                continue
            path, content = f"{site}/{name}", archive.read(member)
            if content != _read(path):
                mode = os.lstat(path).st_mode
                with files.replacing(Path(path)) as file:
                    file.write(content)
                Path(path).chmod(mode)
                rows[name] = record_row(name, content)
    record = Path(site, wheel.record)
    earlier, text = csv.reader(record.read_text("utf-8").splitlines()), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows.get(row[0], row) for row in earlier)
    files.write_text(record, text.getvalue())


def record_row(name: str, content: bytes) -> list[str]:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return [name, f"sha256={digest}", str(len(content))]


def remove_additions(entry: cache.Entry, *, is_ours: bool) -> None:
    """Remove what has appeared in the packages' folders, as uninstalling would leave it."""
    for noted in entry.read(RECORD).values():
        site = noted["site"]
        added = set(_walk(site, noted["files"])).difference(noted["states"])
        if added:  # a namespace's folder may have been given another package
            owned = [Path(path) for _, paths in _read_records(site) for path in paths]
            added -= {place.as_posix() for path in owned for place in (path, *path.parents)}
        for path in (Path(site, name) for name in sorted(added)):
            if not os.path.lexists(path):
                continue  # it went with its folder
            if not is_ours:
                ownership.set_aside(path)
            elif path.is_dir() and not path.is_symlink():
                files.remove_tree(path)
            else:
                path.unlink()


@contextmanager
def own_bytecode(entry: cache.Entry, python: Path) -> Iterator[None]:
    """Leave the packages only bytecode that was compiled here. The block may install them anew.

    What a test left may be that of an edit that was undone. It does tell which modules are worth compiling.
    Ours holds the hash of its source, which Python checks at each import.
    """
    digests, kept, wanted = entry.read(BYTECODE), {}, {}
    for file, module in _list_bytecode(entry):
        with suppress(OSError):  # nobody may be able to write there
            if hashlib.sha256(_read(file)).hexdigest() == digests.get(file):
                kept[file] = digests[file]
            else:
                Path(file).unlink()
                wanted[file] = module
    before = {module: files.signature(module) for module in wanted.values()}
    yield
    # A module that was just edited will likely be edited again.
    wanted = {file: module for file, module in wanted.items() if files.signature(module) == before[module]}
    if wanted:
        options = ["-I", "-S", "-Xutf8", "-m", "compileall", "-qq", "--invalidation-mode=checked-hash", "-i-"]
        listed = "".join(f"{module}\n" for module in wanted.values())
        process.run([python, *options], stdin=listed, timeout=None, check=False)  # it fails on Python 3.6
        for file in filter(os.path.exists, wanted):
            content = _read(file)
            if content[4:8] == CHECKED_BY_HASH:  # another run's tests may have written it meanwhile
                kept[file] = hashlib.sha256(content).hexdigest()
        entry.write(kept, BYTECODE)


def _list_bytecode(entry: cache.Entry) -> Iterator[tuple[str, str]]:
    """Yield each file of bytecode that the packages have, with its module."""
    for noted in entry.read(RECORD).values():
        modules = {f"{noted['site']}/{path}" for path in noted["files"] if path.endswith(".py")}
        for folder in set(map(os.path.dirname, modules)):
            for name in glob.glob("*.pyc", root_dir=f"{folder}/__pycache__"):  # noqa: PTH207
                module = f"{folder}/{name.partition('.')[0]}.py"
                if module in modules:
                    yield f"{folder}/__pycache__/{name}", module


def list_modules(sites: Sequence[str], packages: Collection[str]) -> list[str]:
    """List the outermost import names of these installed packages."""
    records = (paths for site in sites for _, paths in _read_records(site, packages))
    return [name for paths in records for name in list_outermost_modules(paths)]


def _read_records(site: str, only: Collection[str] | None = None) -> Iterator[tuple[str, list[str]]]:
    """Yield each package in a folder with the paths in its RECORD, except those of cached bytecode."""
    for folder in Path(site).glob("*.dist-info"):
        name = canonicalize_name(folder.name.partition("-")[0])
        if (only is None or name in only) and (folder / "RECORD").is_file():
            rows = csv.reader((folder / "RECORD").read_text("utf-8", "replace").splitlines())
            yield name, [row[0] for row in rows if row and "__pycache__/" not in row[0]]


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read()


def _describe_files(site: str, recorded: Collection[str]) -> dict[str, str]:
    states = dict.fromkeys(_walk(site, recorded), "")
    for name in recorded:
        with suppress(OSError):
            path = f"{site}/{name}"
            states[name] = f"{os.lstat(path).st_mode:o} {hashlib.sha256(_read(path)).hexdigest()}"
    return states


def _walk(site: str, recorded: Collection[str]) -> Iterator[str]:
    """Name the files and folders, except bytecode, in the top folders that hold the recorded files."""
    for top in {name.partition("/")[0] for name in recorded} - {".."}:
        for parent, folders, names in os.walk(f"{site}/{top}"):
            for name in (*folders, *names):
                is_bytecode = name == "__pycache__" or (parent.endswith("__pycache__") and ".pyc" in name)
                if not is_bytecode:
                    yield f"{parent}/{name}".removeprefix(f"{site}/").replace(os.sep, "/")
