"""Finds the files that a wheel is built from, and fingerprints them."""

import glob
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from citasks.core.base import cache, files, host
from citasks.core.base.git import git
from citasks.core.config.model import REPORTS, Cell
from citasks.core.environment import build_files
from citasks.core.environment.untracked import TEST_FOLDERS, beyond_the_limit

LARGEST_HASHED = 4 << 20  # a larger file is known by its size and times
OUTPUTS = ("build", "dist", "htmlcov", "coverage.xml")
NO_SOURCES_BESIDE = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")

_LITTER = re.compile(
    r"(^|/)(__pycache__|\.git|\.hg|\.nox|\.tox|\.eggs|\.hypothesis|\.\w+_cache|node_modules|[^/]*\.egg-info"
    r"|\.coverage(\.[^/]*)?|[^/]*\.py[co])(/|$)"
)


@dataclass(frozen=True)
class Sources:
    """The files of a build. A name may start with `../`.

    One may vanish at any time, as another cell's tests may be writing in the checkout.
    """

    root: Path
    names: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of every name, mode and content."""
        return files.digest(self.names, list(map(self.state, self.names)))

    @cached_property
    def build_script(self) -> str:
        return build_files.script(self.root, self.names)

    def state(self, name: str) -> str:
        """Describe a file: `x` or `-` for its mode, then its content."""
        return _describe_file(f"{self.root}/{name}")

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for parent in set(map(os.path.dirname, self.names)):
            (folder / parent).mkdir(parents=True, exist_ok=True)
        for name in self.names:
            with suppress(FileNotFoundError):
                shutil.copy(f"{self.root}/{name}", f"{folder}/{name}")


def _describe_file(path: str) -> str:
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:  # noqa: PTH123 (twice as fast)
        status = os.fstat(file.fileno())
        times = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
        digest = hashlib.sha256(times if status.st_size > LARGEST_HASHED else file.read())
        return ("x" if status.st_mode & 0o100 else "-") + digest.hexdigest()[:24]
    return ""


def of_project(cell: Cell) -> Sources:
    """Find the project's sources: all but citasks itself, and what citasks and the suites write."""
    return of_folder(cell.root, (cell.settings.package or "").partition(".")[0], written_by(cell))


def of_local(folder: Path, cell: Cell) -> Sources:
    return of_project(cell) if folder == cell.root else of_folder(folder)


def ignored_fingerprint(cell: Cell, since: float) -> str:
    """Fingerprint the project's files that are no sources.

    A data set may be among them, so only those that were written `since` are read.
    """
    written = path_matcher([*written_by(cell), "citasks"])
    states: dict[str, object] = {}
    for name in set(_walk(cell.root, "", written.match)).difference(of_project(cell).names):
        with suppress(FileNotFoundError):
            status = os.stat(f"{cell.root}/{name}")  # noqa: PTH116 (there may be very many)
            states[name] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if status.st_ctime >= since and stat.S_ISREG(status.st_mode):
                states[name] = _describe_file(f"{cell.root}/{name}")
    return files.digest(states)


def written_by(cell: Cell) -> list[str]:
    """List the paths and globs, relative to the project, that citasks and the cell's suites write."""
    written: list[str | Path] = [REPORTS, cache.root(), *cell.footprint.writes]
    for suite in cell.suites:
        written += [
            Path(start, path) for path in (*suite.clean, *suite.artifacts) for start in (".", suite.cwd)
        ]
    return [host.relative_path(cell.root / path, cell.root) for path in written]


def of_folder(root: Path, package: str = "", written: Iterable[str] = ()) -> Sources:
    """Find what git tracks or would track, and in the package's own folder also what it ignores.

    Without `package`, that holds for each package in the folder.
    """
    homes = {package, f"src/{package}"} if package else set()
    patterns = [pattern for pattern in written if pattern not in ("src", *homes)]
    tracked, untracked = not_ignored(root, package, patterns)
    names = tracked | untracked
    if package:
        homes.update(name.rpartition("/")[0] for name in names if name.endswith(f"/{package}/__init__.py"))
    else:
        homes = _find_packages(root, names)
    inside = tuple(f"{home}/" for home in homes)
    names -= beyond_the_limit(root, (name for name in untracked if not name.startswith(inside)))
    # A glob such as **/*.json is not meant to take files out of the package.
    literal = path_matcher(pattern for pattern in patterns if "*" not in pattern)
    for home in homes:
        found = _walk(root, f"{home}/", literal.match, all_links=True)
        names.update(name for name in found if not name.endswith((".so", ".pyd")))
    names.update(build_files.named_above(root, names))
    return Sources(root, tuple(sorted(names)))


def _find_packages(root: Path, names: set[str]) -> set[str]:
    """Find the outermost packages. One may be generated as a whole."""
    marked = [*names, *(f"{path.parent.name}/__init__.py" for path in root.glob("*/__init__.py"))]
    found = {"src", *(name.rpartition("/")[0] for name in marked if name.endswith("/__init__.py"))}
    found = {home for home in found if not f"{home}/".startswith((*TEST_FOLDERS, "citasks/"))}
    return {home for home in found if found.isdisjoint(parent.as_posix() for parent in Path(home).parents)}


def not_ignored(root: Path, package: str, written: Iterable[str]) -> tuple[set[str], set[str]]:
    """List the files that git tracks, and those that it would track, except outputs and environments."""
    vendored = () if package == "citasks" else ("citasks",)
    paths = [*written, *OUTPUTS, *vendored]
    outputs, ours = path_matcher(paths), path_matcher(vendored)
    unread = [f"--exclude=/{glob.escape(path)}" for path in paths]  # fetched data may be a million files
    entries = git(root, "ls-files", "-z", "-t", "-co", "--exclude-standard", *unread).split("\0")[:-1]
    known = [entry[2:] for entry in entries if entry[0] != "?"]
    others = [entry[2:] for entry in entries if entry[0] == "?"]
    if {*known, *others}.isdisjoint(build_files.CONFIGURATION):
        return set(), set(_walk(root, "", outputs.match))
    tracked: set[str] = set()
    for name in known:
        if not (_LITTER.search(name) or ours.match(name)):
            tracked.update([name] if _is_file(root, name) else _walk(root, f"{name}/", outputs.match))
    marks = (name.partition(f"/{mark}") for name in others for mark in NO_SOURCES_BESIDE)
    foreign = tuple({f"{folder}/" for folder, mark, _ in marks if mark})
    untracked: set[str] = set()
    for name in others:
        if name.startswith(foreign) or outputs.match(name) or _LITTER.search(name):
            continue
        if name.endswith("/"):  # a nested repository
            untracked.update(_walk(root, name, outputs.match))
        elif _is_file(root, name):  # a link to a folder is left out, as `data/` in .gitignore misses it
            untracked.add(name)
    return tracked, untracked


def _list_folder(root: Path, prefix: str) -> list[str]:
    """Name what is in a folder, with a slash after each subfolder. An environment or a cache has nothing."""
    try:
        names = [f"{entry.name}/" if entry.is_dir() else entry.name for entry in os.scandir(root / prefix)]
    except OSError:
        return []
    is_foreign = prefix and any(name.rstrip("/") in NO_SOURCES_BESIDE for name in names)
    return [] if is_foreign else [prefix + name for name in names]


def _walk(
    root: Path, prefix: str, is_skipped: Callable[[str], object], *, all_links: bool = False
) -> Iterator[str]:
    """Yield the files below a folder.

    An absolute link to a folder is followed only with `all_links`, as most lead to a data set.
    """
    folder = root / prefix
    if prefix and folder.is_symlink() and folder.is_dir():
        leads_back = any(parent.resolve().is_relative_to(folder.resolve()) for parent in folder.parents)
        if leads_back or (folder.readlink().is_absolute() and not all_links):
            return
    for name in _list_folder(root, prefix):
        if is_skipped(name) or _LITTER.search(name):
            continue
        if name.endswith("/"):
            yield from _walk(root, name, is_skipped, all_links=all_links)
        elif _is_file(root, name):
            yield name


def _is_file(root: Path, name: str) -> bool:
    return os.path.isfile(f"{root}/{name}")  # noqa: PTH113 (pathlib takes three times as long)


def path_matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Make a pattern that matches these paths or globs, and all below them."""
    forms = (
        re.escape(pattern).replace(r"\*\*/", "(.*/)?").replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
        for pattern in patterns
    )
    return re.compile(f"({'|'.join(forms) or '(?!)'})(/|$)")


def fingerprint(path: Path, cell: Cell) -> str:
    """Fingerprint a local file or folder that the cell installs from."""
    if path.is_dir():
        return of_local(path, cell).fingerprint
    return Sources(path.parent, (path.name,)).fingerprint if path.exists() else ""
