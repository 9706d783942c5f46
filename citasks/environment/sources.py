"""Finds the files that a wheel is built from, and fingerprints them."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from citasks import cache, files
from citasks.config.model import REPORTS, Cell, Project
from citasks.git import git

LARGEST_HASHED = 4 << 20  # a larger file is known by its size and times
TEST_FOLDERS = ("tests/", "test/")
BUILD_FILES = ("setup.py", "setup.cfg", "pyproject.toml")
BUILD_HOOKS = ("hatch_build.py", "pdm_build.py", "build.py", "CMakeLists.txt", "meson.build")
OUTPUTS = ("build", "dist", "htmlcov", "coverage.xml")
NO_SOURCES_BESIDE = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")

_CODE = re.compile(r"\.(pyi?|pyx|c|cc|cpp|cuh?|h|hpp|rs|sh|toml|cfg|ini)$|(^|/)requirements.*\.(txt|in)$")
_LITTER = re.compile(
    r"(^|/)(__pycache__|\.git|\.hg|\.nox|\.tox|\.eggs|\.hypothesis|\.\w+_cache|node_modules|[^/]*\.egg-info"
    r"|\.coverage(\.[^/]*)?|[^/]*\.py[co])(/|$)"
)


@dataclass(frozen=True)
class Sources:
    """The files of a build.

    One may vanish at any time, as another cell's tests may be writing in the checkout.
    """

    root: Path
    names: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of every name and content, except the content of tests, which few wheels hold."""
        return files.digest(self.names, self._hash(name for name in self.names if not _is_test(name)))

    @property
    def tests(self) -> list[str]:
        return list(filter(_is_test, self.names))

    @cached_property
    def tests_fingerprint(self) -> str:
        return self._hash(self.tests)

    @cached_property
    def build_script(self) -> str:
        found = (self.root / name for name in (*BUILD_FILES, *BUILD_HOOKS) if name in self.names)
        return "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in found)

    def were_edited(self) -> bool:
        """Say whether a file has changed since the fingerprint was taken."""
        return Sources(self.root, self.names).fingerprint != self.fingerprint

    def copy_to(self, folder: Path) -> None:
        for name in self.names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy(self.root / name, folder / name)

    def _hash(self, names: Iterable[str]) -> str:
        digest = hashlib.sha256()
        for name in names:
            with suppress(FileNotFoundError), (self.root / name).open("rb") as file:
                status = os.fstat(file.fileno())
                times = f"{status.st_mtime_ns} {status.st_ctime_ns}".encode()
                digest.update(f"{status.st_size} {status.st_mode & 0o100} ".encode())
                digest.update(times if status.st_size > LARGEST_HASHED else file.read())
        return digest.hexdigest()


def of_project(cell: Cell) -> Sources:
    """Find the project's sources: all but citasks itself, and what citasks and the suites write."""
    return of_folder(cell.root, (cell.settings.package or "").partition(".")[0], _written_by(cell))


def checkout_fingerprint(project: Project) -> str:
    """Fingerprint what a run tests, so that results of different sources are not taken for one whole.

    It covers the files that git tracks. Of the others it covers only code, since tests leave files behind.
    The same content gives the same fingerprint on every machine, whether or not it is committed.
    """
    root = project.root
    staged = (line.split("\t", 1) for line in git(root, "ls-files", "-z", "--stage").split("\0") if line)
    blobs = {name: facts.split()[1] for facts, name in staged}
    modified = filter(None, git(root, "ls-files", "-z", "--modified").split("\0"))
    written = [pattern for cell in project.cells for pattern in _written_by(cell)]
    code = _code_at_start(root, (REPORTS, *written))
    kind = "git" if blobs else "files"
    blobs |= {
        name: _blob_id(root / name) for name in (*modified, *(name for name in code if name not in blobs))
    }
    return f"{kind}:{files.digest({name: blob for name, blob in blobs.items() if blob})}"


@lru_cache
def _code_at_start(root: Path, written: tuple[str, ...]) -> list[str]:
    """List the code that is there at a command's first cell. What its tests write later is not a source."""
    return [name for name in of_folder(root, "", written).names if _CODE.search(name)]


def _blob_id(path: Path) -> str:
    """Name a file's content as git does. A file that is gone has no name."""
    with suppress(OSError):
        size = path.stat().st_size
        content = path.read_bytes() if size <= LARGEST_HASHED else files.sha256_of(path).encode()
        return hashlib.sha1(b"blob %d\0%s" % (size, content), usedforsecurity=False).hexdigest()
    return ""


def _written_by(cell: Cell) -> list[str]:
    """List the paths and globs, relative to the project, that citasks and the cell's suites write."""
    written: list[str | Path] = [REPORTS, cache.folder()]
    written += [data.into for data in cell.data.values()] + [mount.target for mount in cell.mounts.values()]
    for suite in cell.suites:
        written += [
            Path(start, path) for path in (*suite.clean, *suite.artifacts) for start in (".", suite.cwd)
        ]
    return [os.path.relpath(cell.root / path, cell.root) for path in written]


def of_folder(root: Path, package: str = "", written: Iterable[str] = ()) -> Sources:
    """Find what git tracks or would track, and in the package's own folder also what it ignores."""
    homes = {package, f"src/{package}"} if package else set()
    vendored = () if package == "citasks" else ("citasks",)
    patterns = [each for each in written if each not in (".", "src", *homes)]
    outputs = _matcher([*patterns, *OUTPUTS, *vendored])
    names = set(_known_to_git(root, outputs, _matcher(vendored)) or _walk(root, "", outputs))
    if package:
        homes.update(name.rpartition("/")[0] for name in names if name.endswith(f"/{package}/__init__.py"))
    # A glob such as **/*.json is not meant to take files out of the package.
    literal = _matcher(each for each in patterns if "*" not in each)
    for home in homes:
        found = _walk(root, f"{home}/", literal, all_links=True)
        names.update(name for name in found if not name.endswith(".so"))
    return Sources(root, tuple(sorted(names)))


def _known_to_git(root: Path, outputs: re.Pattern[str], vendored: re.Pattern[str]) -> list[str]:
    """List the sources that git knows, or none outside git. A tracked file is never taken for an output."""
    listing = git(root, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    is_tracked = {entry[2:].rstrip("/"): entry[0] != "?" for entry in listing.split("\0") if entry}
    if not any(name in is_tracked for name in BUILD_FILES):
        return []
    names = []
    for name, tracked in is_tracked.items():
        if _LITTER.search(name) or (vendored if tracked else outputs).match(name):
            continue
        if (root / name).is_file():
            names.append(name)
        elif tracked or not (root / name).is_symlink():  # `data/` in .gitignore does not match a link
            names += _walk(root, f"{name}/", outputs)
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in names if name.endswith("/pyvenv.cfg"))
    return [name for name in names if is_tracked.get(name) or not name.startswith(environments)]


def _walk(root: Path, prefix: str, skipped: re.Pattern[str], *, all_links: bool = False) -> Iterator[str]:
    """Yield the files below a folder.

    An absolute link to a folder is followed only with `all_links`, as most lead to a data set.
    """
    folder = root / prefix
    try:
        found = list(os.scandir(folder))
    except OSError:
        return
    if prefix and folder.is_symlink():
        leads_back = any(each.resolve().is_relative_to(folder.resolve()) for each in folder.parents)
        if leads_back or (folder.readlink().is_absolute() and not all_links):
            return
    if prefix and any(entry.name in NO_SOURCES_BESIDE for entry in found):
        return
    for entry in found:
        name = prefix + entry.name
        if _LITTER.search(name) or skipped.match(name):
            continue
        if entry.is_dir():
            yield from _walk(root, f"{name}/", skipped, all_links=all_links)
        elif entry.is_file():
            yield name


def _matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Make a pattern that matches these paths or globs, and all below them."""
    forms = (
        re.escape(each).replace(r"\*\*/", "(.*/)?").replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
        for each in patterns
    )
    return re.compile(f"({'|'.join(forms) or '(?!)'})(/|$)")


def _is_test(name: str) -> bool:
    return name.startswith(TEST_FOLDERS) and name.endswith(".py")


def fingerprint(path: Path, cell: Cell) -> str:
    """Fingerprint a local file or folder that the cell installs from."""
    if path.is_dir():
        return (of_project(cell) if path == cell.root else of_folder(path)).fingerprint
    return Sources(path.parent, (path.name,)).fingerprint if path.exists() else ""
