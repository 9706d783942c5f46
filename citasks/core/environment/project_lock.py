"""Reads the project's own lock, a uv.lock, pylock.toml or poetry.lock, as it holds for one cell."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from citasks.core.base import cache, files
from citasks.core.base.errors import UPGRADE, UsageError
from citasks.core.base.version import VERSION
from citasks.core.config.model import Cell
from citasks.core.environment.interpreters import machine
from citasks.core.environment.lock import File, GitUrl, Lock, LockedPackage, public_url
from citasks.core.requirements.lines import RequirementLine

LARGEST_LOCK = 64 << 20
NO_LOCK = "or set lock = false in this cell's matrix block"

Table = Mapping[str, Any]


@dataclass(frozen=True)
class ProjectLock:
    title: str = ""  # the file, as the configuration names it
    packages: Mapping[str, LockedPackage] = field(default_factory=dict)
    revisions: Mapping[str, str] = field(default_factory=dict)  # the branch or tag behind a git commit
    indexes: Mapping[str, str] = field(default_factory=dict)  # of the packages whose files have no URL
    # What each local project asked for when it was locked: by its folder, then by group. Only uv keeps this.
    declared: Mapping[str, Mapping[str, list[Table]]] = field(default_factory=dict)
    # Each package's index, and when its first file was put there. Only uv keeps this.
    uploads: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def renewal(self) -> str:
        """Word the step that brings the lock up to date."""
        commands = {"uv.lock": "Run `uv lock`", "poetry.lock": "Run `poetry lock`"}
        return commands.get(Path(self.title).name, f"Write {self.title} anew")


def read(cell: Cell, title: str, python: str, extras: Sequence[str]) -> ProjectLock:
    """Read the lock for this version of Python. The result is cached, as megabytes of TOML parse slowly."""
    file = (cell.root / title).resolve()
    if not file.is_file():
        raise UsageError(f"There is no lock {file}.", "Correct `lock`, or write that file.")
    chosen = _Choice(
        python, tuple(map(canonicalize_name, extras)), tuple(map(canonicalize_name, cell.settings.groups))
    )
    key = files.digest(VERSION, file, files.sha256_of(file), cell.root, vars(chosen), title, machine())
    with cache.open_entry("resolutions", f"project-{key}") as entry:
        with suppress(KeyError, TypeError, ValueError):
            stored = entry.read()
            packages = {row[0]: LockedPackage.from_json(row) for row in stored.pop("packages")}
            return ProjectLock(packages=packages, **stored)
        lock = _parse(file, title, cell.root, chosen)
        entry.write({**vars(lock), "packages": list(lock.packages.values())})
    return lock


@dataclass(frozen=True)
class _Choice:
    """What decides among the alternatives that a lock holds."""

    python: str
    extras: tuple[str, ...]
    groups: tuple[str, ...]

    def applies(self, marker: str, active: Collection[str] = ()) -> bool:
        """Evaluate a marker. `active` has the names that it may test for as extras or groups."""

        def settled(clause: re.Match[str]) -> str:
            holds = (canonicalize_name(clause["name"]) in active) != (clause["test"] in ("!=", "not in"))
            return "os_name != ''" if holds else "os_name == ''"

        name = r"""['"](?P<name>[^'"]+)['"]"""
        marker = re.sub(rf"\bextra *(?P<test>[=!]=) *{name}", settled, marker)
        marker = re.sub(rf"{name} +(?P<test>(not )?in) +(extras|dependency_groups)", settled, marker)
        return RequirementLine("", marker=marker).applies(self.python)


def _parse(file: Path, title: str, root: Path, chosen: _Choice) -> ProjectLock:
    table = files.read_toml(file, LARGEST_LOCK)
    reader: Callable[[Table, Path, Path, _Choice], dict[str, Any]]
    try:
        if "lock-version" in table:
            reader, version, newest, python = (
                _read_pylock,
                table["lock-version"],
                1,
                table.get("requires-python"),
            )
        elif "metadata" in table:
            facts = table["metadata"]
            reader, version, newest, python = _read_poetry_lock, facts.get("lock-version", 1), 2, None
        else:
            reader, version, newest, python = _read_uv_lock, table["version"], 1, table.get("requires-python")
        if int(str(version).partition(".")[0]) > newest:
            raise UsageError(f"{title} has format {version}, and this citasks reads up to {newest}.", UPGRADE)
        # `uv pip compile` writes the patch release that it ran on, which is no limit of the packages.
        python = re.sub(r">= *(\d+\.\d+)\.\d+", r">=\1", python or "")
        if not SpecifierSet(python).contains(chosen.python, prereleases=True):
            raise UsageError(
                f"{title} is for Python {python}, and this cell has {chosen.python}.",
                f"Lock for that Python too, {NO_LOCK}.",
            )
        return ProjectLock(title, **reader(table, file.parent, root, chosen))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(
            f"{title} is no uv.lock, pylock.toml or poetry.lock, or it is damaged ({error!r}).",
            "Write it anew. A compiled requirement file belongs in `requirements`.",
        ) from None


def _by_name(packages: Collection[LockedPackage]) -> dict[str, LockedPackage]:
    renamed = (package._replace(name=canonicalize_name(package.name)) for package in packages)
    return {package.name: package for package in renamed}


def _check_platform(markers: Sequence[str], chosen: _Choice) -> None:
    if markers and not any(map(chosen.applies, markers)):
        raise UsageError(
            f"The lock is for other Pythons or platforms: {' or '.join(markers)}.",
            f"Lock for this one too, {NO_LOCK}.",
        )


def _read_pylock(table: Table, folder: Path, root: Path, chosen: _Choice) -> dict[str, Any]:
    _check_platform(table.get("environments", ()), chosen)
    # The default groups stand for the project's own dependencies.
    active = (*chosen.extras, *chosen.groups, *map(canonicalize_name, table.get("default-groups", ())))
    entries = [entry for entry in table["packages"] if chosen.applies(entry.get("marker", ""), active)]
    asked = ((entry["name"], entry.get("vcs", {}).get("requested-revision")) for entry in entries)
    revisions = {name: revision for name, revision in asked if revision}
    return {"packages": _by_name(Lock.from_pylock(entries, folder).packages), "revisions": revisions}


def _read_poetry_lock(table: Table, folder: Path, root: Path, chosen: _Choice) -> dict[str, Any]:
    def applies(entry: Table, active: Collection[str]) -> bool:
        markers = entry.get("markers", "")
        if isinstance(markers, dict):  # one for each group that limits it
            return any(chosen.applies(markers.get(group, ""), active) for group in entry["groups"])
        return chosen.applies(markers, active)

    def fitness(entry: Table) -> tuple[bool, bool, bool]:
        """Rank the entries of one package. Before format 2.1 only their Pythons tell them apart."""
        python = entry.get("python-versions", "*")
        with suppress(ValueError):
            if not SpecifierSet(python.strip("*")).contains(chosen.python):
                return False, False, False
        return applies(entry, chosen.extras), applies(entry, table.get("extras", ())), True

    packages, revisions, indexes = [], {}, {}
    for entry in sorted(table.get("package", ()), key=fitness):  # the last of a name wins
        name, source = canonicalize_name(entry["name"]), entry.get("source", {})
        kind, url = source.get("type"), ""
        listed = entry.get("files") or table["metadata"].get("files", {}).get(name, ())
        if kind == "git":
            url = str(GitUrl(source["url"], source["resolved_reference"], source.get("subdirectory", "")))
            revisions[name] = source.get("reference", "").removeprefix("HEAD")
        elif kind in ("directory", "file", "url"):
            url = source["url"] if kind == "url" else (folder / source["url"]).resolve().as_uri()
        elif kind == "legacy":
            indexes[name] = source["url"]
        found = tuple(File("", file["hash"]) for file in listed)
        packages.append(LockedPackage(name, entry["version"], url, files=found))
    return {"packages": _by_name(packages), "revisions": revisions, "indexes": indexes}


def _read_uv_lock(table: Table, folder: Path, root: Path, chosen: _Choice) -> dict[str, Any]:
    _check_platform(table.get("supported-markers", ()), chosen)
    entries = table.get("package", [])
    local = {place: entry for entry in entries if (place := _folder_of(entry["source"], folder))}
    fitting = [entry for entry in entries if any(map(chosen.applies, entry.get("resolution-markers", [""])))]
    project = local.get(root) or table.get("manifest", {})
    packages, revisions, uploads = [], {}, {}
    for entry in (*fitting, *_needed_by(project, entries, chosen)):  # the last of a name wins
        name, source = entry["name"], entry["source"]
        url = source.get("url", "")
        if "git" in source:
            address, _, commit = source["git"].partition("#")
            repository, _, query = address.partition("?")
            asked = dict(parse_qsl(query))
            url = str(GitUrl(repository, commit, asked.pop("subdirectory", "")))
            revisions[name] = next((asked[key] for key in ("rev", "tag", "branch") if key in asked), "")
        elif place := _folder_of(source, folder):
            url = place.as_uri()
        elif "path" in source:
            url = (folder / source["path"]).resolve().as_uri()
        if "subdirectory" in source:
            url += f"#subdirectory={source['subdirectory']}"
        found, listed = [], [*filter(None, (*entry.get("wheels", ()), entry.get("sdist")))]
        uploads[name] = [
            source.get("registry", ""),
            min((file.get("upload-time", "") for file in listed), default=""),
        ]
        for file in listed:
            file_url = file.get("url", "")
            if not file_url and "path" in file:
                file_url = (folder / source.get("registry", "") / file["path"]).resolve().as_uri()
            found.append(File(public_url(file_url), file.get("hash", "")))
        packages.append(LockedPackage(name, entry.get("version", ""), url, files=tuple(found)))
    declared = {
        str(place): {
            "": entry["metadata"].get("requires-dist", []),
            **entry["metadata"].get("requires-dev", {}),
        }
        for place, entry in local.items()
        if "metadata" in entry
    }
    return {"packages": _by_name(packages), "revisions": revisions, "declared": declared, "uploads": uploads}


def _folder_of(source: Table, folder: Path) -> Path | None:
    paths = (source[kind] for kind in ("editable", "directory", "virtual") if kind in source)
    return next(((folder / path).resolve() for path in paths), None)


def _needed_by(start: Table, entries: Sequence[Table], chosen: _Choice) -> Iterator[Table]:
    """Walk uv's graph from the project. Only this tells apart the versions of extras that conflict."""
    by_name: dict[str, list[Table]] = {}
    for entry in entries:
        by_name.setdefault(entry["name"], []).append(entry)

    def encoded(kind: str, project: str, name: str) -> str:
        return f"{kind}-{len(project)}-{project}-{name}"

    name = start.get("name", "")
    active = {encoded("group", name, group) for group in chosen.groups}
    edges = [{"name": name, "extra": chosen.extras}] if name else []
    edges += [edge for group in chosen.groups for edge in start.get("dev-dependencies", {}).get(group, ())]
    seen = set()
    for edge in edges:  # it grows meanwhile
        active.update(encoded("extra", edge["name"], extra) for extra in edge.get("extra", ()))
        if not chosen.applies(edge.get("marker", ""), active):
            continue
        for entry in by_name[edge["name"]]:
            if any(edge[key] != entry.get(key) for key in ("version", "source") if key in edge):
                continue
            yield entry
            by_extra = {"": entry.get("dependencies", ()), **entry.get("optional-dependencies", {})}
            for extra in ("", *edge.get("extra", ())):
                if (id(entry), extra) not in seen:
                    seen.add((id(entry), extra))
                    edges += by_extra.get(extra, ())
