"""Refuses a project's lock that no longer says what the project asks for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from citasks.core.base import files
from citasks.core.base.errors import CitasksError
from citasks.core.config.model import Cell
from citasks.core.environment import cutoffs
from citasks.core.environment.lock import GitUrl, public_url
from citasks.core.environment.project_lock import ProjectLock
from citasks.core.requirements import pyproject, uv_settings
from citasks.core.requirements.lines import RequirementLine, Role, Source
from citasks.core.requirements.torch_family import FAMILY
from citasks.core.requirements.uv_config import UvConfig
from citasks.core.requirements.uv_settings import UvSettings

LOCATED_BY = {"git", "url", "path", "directory", "editable", "virtual"}


def error(lock: ProjectLock, reason: str) -> CitasksError:
    return CitasksError(f"{lock.title} is stale: {reason}.", f"{lock.renewal}, and commit it.")


def check_versions(
    lock: ProjectLock, lines: Sequence[RequirementLine], cell: Cell, excluded: Iterable[str]
) -> None:
    """Raise unless the lock has a version that fits each of the project's own requirements."""
    exempt = {*excluded, *(line.name for line in lines if line.role is Role.OVERRIDE)}
    exempt.update(map(canonicalize_name, cell.settings.drop), FAMILY if cell.torch else ())
    for line in lines:
        if line.source is not Source.PROJECT or not line.name or line.name in exempt:
            continue
        locked = lock.packages.get(line.name)
        if locked is None:
            raise error(lock, f"it lacks {line.name}, which {line.origin} asks for")
        if line.url and not locked.url:
            raise error(lock, f"it has {line.name} from an index, and {line.origin} names another source")
        if locked.version and not SpecifierSet(line.specifier).contains(locked.version, prereleases=True):
            raise error(lock, f"it has {line.name} {locked.version}, and {line.origin} asks for {line.text}")


def check_location(lock: ProjectLock, line: RequirementLine) -> None:
    """Raise unless a line fits the folder, archive or commit that the lock has for it."""
    locked = lock.packages[line.name]
    if line.url.startswith("git+") and locked.url.startswith("git+"):
        asked, commit = GitUrl.parse(line.url).revision, GitUrl.parse(locked.url).revision
        was_asked = lock.revisions.get(line.name, asked)
        # Old releases of Poetry write the default branch's name where none was asked for.
        if was_asked != asked and (asked or lock.declared) and not (asked and commit.startswith(asked)):
            raise error(lock, f"it has {line.name} at {was_asked or 'HEAD'}, not at {asked or 'HEAD'}")
    elif line.url and _place(line.url) != _place(locked.url):
        raise error(lock, f"it has {line.name} from another source than {line.origin} names")
    elif locked.version and not SpecifierSet(line.specifier).contains(locked.version, prereleases=True):
        raise error(lock, f"it has {line.name} {locked.version}, and {line.origin} asks for {line.text}")


def _place(url: str) -> str:
    """Reduce a URL to what every tool spells alike."""
    if url.startswith("git+"):
        return "a repository"
    path = files.path_of(url)
    return path.resolve().name if path else unquote(public_url(url)).rpartition("/")[2]


def check_dates(lock: ProjectLock, config: UvConfig) -> None:
    """Raise if `exclude-newer` now rules out a locked release."""
    for name, (index_url, time) in lock.uploads.items():
        cutoff = cutoffs.for_package(config.table, name, index_url)
        uploaded = cutoff and cutoffs.instant(time)
        if cutoff and uploaded and uploaded > cutoff:
            version = lock.packages[name].version
            raise error(lock, f"it has {name} {version} of {uploaded:%F}, which exclude-newer rules out")


def check_declarations(lock: ProjectLock, config: UvConfig) -> None:
    """Raise if a pyproject.toml now lists other requirements than uv saw there."""
    for folder, recorded in lock.declared.items():
        file = Path(folder, "pyproject.toml")
        if not file.is_file():
            continue
        project = pyproject.read_table(file, "project")
        now = {
            str(canonicalize_name(group)): pyproject.groups(file, [group])
            for group in pyproject.read_table(file, "dependency-groups")
            if canonicalize_name(group) in recorded  # uv locks the groups only of a workspace's members
        }
        is_poetrys = "dependencies" not in project and pyproject.read_table(file, "tool", "poetry")
        is_dynamic = {"dependencies", "optional-dependencies"} & {*project.get("dynamic", ())}
        if project and not is_poetrys and not is_dynamic:
            optional = pyproject.read_table(file, "project", "optional-dependencies")
            lists = (project.get("dependencies", []), *optional.values())
            now[""] = [line for entries in lists for line in pyproject.read_lines(entries, str(file))]
        uv = replace(uv_settings.read(Path(folder)), config=config)
        for group, lines in now.items():
            changed = _name_changed(lines, recorded[group]) | _name_sourceless(lines, recorded[group], uv)
            changed.discard(pyproject.name_of(Path(folder)))
            if changed:
                raise error(lock, f"{file} now asks for something else of {', '.join(sorted(changed))}")


def _name_sourceless(
    lines: list[RequirementLine], recorded: Sequence[Mapping[str, Any]], uv: UvSettings
) -> set[str]:
    """Name the packages that uv took from a source which they no longer have."""
    with_source = {*uv.members}
    with_source.update(
        name for name, sources in uv.sources.items() if any("index" not in source for source in sources)
    )
    located = {*filter(uv.config.uses_sources_of, with_source), *(line.name for line in lines if line.url)}
    return {entry["name"] for entry in recorded if LOCATED_BY & entry.keys()} - located


def _name_changed(lines: list[RequirementLine], recorded: Sequence[Mapping[str, Any]]) -> set[str]:
    """Compare names, extras and bounds. uv respells markers, and drops the bounds of what has a source."""
    located = {entry["name"] for entry in recorded if LOCATED_BY & entry.keys()}

    def compared(name: str, extras: Iterable[str], specifier: str) -> tuple[str, object, object]:
        bounds = None if name in located else SpecifierSet(specifier)
        return name, frozenset(map(canonicalize_name, extras)), bounds

    now = {compared(line.name, line.extras, line.specifier) for line in lines}
    then = {
        compared(entry["name"], entry.get("extras", ()), entry.get("specifier", "")) for entry in recorded
    }
    return {name for name, _, _ in now ^ then}
