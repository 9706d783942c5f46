"""Reads `[tool.uv]`: where a project's dependencies come from, its workspace, and its limits on versions."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from citasks.core.base import host
from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.requirements import pyproject, uv_config
from citasks.core.requirements.lines import FLAT_INDEX, INDEX, RequirementLine, Role, parse
from citasks.core.requirements.uv_config import Table, UvConfig

LIMITS = {
    "constraint-dependencies": Role.CONSTRAINT,
    "override-dependencies": Role.OVERRIDE,
    "build-constraint-dependencies": Role.BUILD_CONSTRAINT,
}
# Each option of a requirement file, with uv's keys that say it for all packages and for some.
FORMATS = {
    "--no-binary": ("no-binary", "no-binary-package"),
    "--only-binary": ("no-build", "no-build-package"),
}
TEXT_KEYS = {
    *("git", "rev", "tag", "branch", "subdirectory", "path", "url"),
    *("index", "name", "marker", "extra", "group"),
}
SOURCE_KEYS = {*TEXT_KEYS, "workspace", "package", "editable"}


@dataclass(frozen=True)
class UvSettings:
    """The settings that hold for one folder. A workspace's root gives its members theirs."""

    top: Path  # the workspace's root, or the folder itself
    members: Mapping[str, Path] = field(default_factory=dict)
    sources: Mapping[str, list[Table]] = field(default_factory=dict)  # their paths are absolute
    indexes: tuple[Table, ...] = ()  # that a source may name. uv takes these from no uv.toml
    table: Table = field(default_factory=dict)  # the root's whole [tool.uv]
    config: UvConfig = field(default_factory=UvConfig)

    @property
    def passed_over(self) -> list[tuple[str, str]]:
        """List what is set and not followed, as a file and a key."""
        found = list(self.config.passed_over)
        for key in uv_config.LIMITS:
            for file, entries in self._limits(key):
                if any(isinstance(entry, dict) for entry in entries):
                    found.append((file, f"the tables in {key}"))
        for name, sources in self.sources.items():
            keys = [key for source in sources for key in source if key not in SOURCE_KEYS]
            found += [(str(self.top / "pyproject.toml"), f"sources.{name}.{key}") for key in keys]
        return found

    @property
    def excluded(self) -> list[str]:
        names = [name for _, entries in self._limits("exclude-dependencies") for name in entries]
        return [canonicalize_name(name) for name in names if isinstance(name, str)]

    def limits(self) -> list[RequirementLine]:
        """List the constraints and overrides, and which packages must come as wheels or as source."""
        found = []
        for key, role in LIMITS.items():
            for file, entries in self._limits(key):
                for_all_packages = [entry for entry in entries if not isinstance(entry, dict)]
                lines = pyproject.read_lines(for_all_packages, f"{file}: {key}")
                found += [replace(line, constraint=True, role=role) for line in lines]
        for option, (for_all, for_some) in FORMATS.items():
            names = [":all:"] if self.config.table.get(for_all) else self.config.table.get(for_some, ())
            found += [RequirementLine(option, "uv's settings", options=((option, name),)) for name in names]
        return found

    def without_limits(self) -> "UvSettings":
        """Leave out the limits on versions, which are those of the project's own environment."""
        config = replace(self.config.without(uv_config.LIMITS), passed_over=self.config.passed_over)
        return replace(self, table={}, config=config)

    def without(self, names: Collection[str], host: str) -> "UvSettings":
        """Leave out the sources of these packages, and the indexes on this host."""
        unwanted = [index.get("name") for index in self.indexes if host in index["url"]]
        sources = {
            name: [source for source in listed if source.get("index", "") not in unwanted]
            for name, listed in self.sources.items()
            if name not in names
        }
        indexes = tuple(index for index in self.indexes if host not in index["url"])
        return replace(self, sources=sources, indexes=indexes, config=self.config.without_host(host))

    def follow(
        self, lines: Iterable[RequirementLine], python: str, extras: Iterable[str], groups: Iterable[str] = ()
    ) -> Iterator[RequirementLine]:
        """Send each line to its source. A member of the workspace needs no entry for that."""
        chosen = {"extra": {*map(canonicalize_name, extras)}, "group": {*map(canonicalize_name, groups)}}

        def applies(source: Table) -> bool:
            is_chosen = all(canonicalize_name(source[key]) in chosen[key] for key in chosen if key in source)
            marker = parse(f"a ; {source['marker']}" if source.get("marker") else "a", self._where)
            return is_chosen and marker.applies(python)

        for line in lines:
            source = next(filter(applies, self.sources.get(line.name, ())), None)
            source = source or ({"workspace": True} if line.name in self.members else None)
            is_plain_limit = line.constraint and line.role is not Role.OVERRIDE
            if source and self.config.uses_sources_of(line.name) and not line.url and not is_plain_limit:
                yield self._send_to_source(line, source)
            else:
                yield line

    def _limits(self, key: str) -> list[tuple[str, list[object]]]:
        """Return the entries under this key, by their file."""
        return [
            (str(self.top / "pyproject.toml"), self.table.get(key, [])),
            (self.config.origins.get(key, ""), self.config.table.get(key, [])),
        ]

    @property
    def _where(self) -> str:
        return f"{self.top / 'pyproject.toml'}: tool.uv.sources"

    def _send_to_source(self, line: RequirementLine, source: Table) -> RequirementLine:
        if "index" in source:
            by_name = {index.get("name", ""): index for index in reversed(self.indexes)}
            index = self._look_up(line, "index", source["index"], by_name)
            option = FLAT_INDEX if index.get("format") == "flat" else INDEX
            return replace(line, options=(*line.options, (option, uv_config.address(index))))
        if source.get("workspace"):
            url = self._look_up(line, "member of the workspace", line.name, self.members).as_uri()
        elif "git" in source:
            revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
            url = f"git+{source['git'].removeprefix('git+')}{revision}"
        elif "path" in source or "url" in source:
            url = source.get("url") or Path(source["path"]).as_uri()
        else:
            raise UsageError(
                f"{self._where}.{line.name} names no source.", "Give a path, git, url, index or workspace."
            )
        if "subdirectory" in source:
            url += f"#subdirectory={source['subdirectory']}"
        return replace(line, url=url, specifier="", options=(), virtual=source.get("package") is False)

    def _look_up(self, line: RequirementLine, kind: str, name: str, known: Mapping[str, Any]) -> Any:
        if name not in known:
            raise UsageError(
                f"{self._where}.{line.name}: there is no {kind} {name!r}.", did_you_mean(name, known)
            )
        return known[name]


def read(folder: Path) -> UvSettings:
    """Read what a folder and its workspace say of the project. The caller adds `config`."""
    of_folder = _read_table(folder)
    top, table, members = folder, of_folder, {}
    for parent in (folder, *folder.parents):
        candidate = of_folder if parent == folder else _read_table(parent)
        if "workspace" in candidate:
            found = _find_members(parent, candidate["workspace"])
            if folder == parent or folder in found.values():
                top, table, members = parent, candidate, found
            break
    places = {top: table, folder: of_folder}
    sources = {
        str(canonicalize_name(name)): [_anchor_path(source, place) for source in _as_list(value)]
        for place, settings in places.items()
        for name, value in settings.get("sources", {}).items()
    }
    indexes = [
        {**index, "url": uv_config.as_url(index["url"], place)}
        for place in reversed(places)
        for index in places[place].get("index", ())
    ]
    return UvSettings(top, members, sources, tuple(indexes), table)


def is_virtual(folder: Path) -> bool:
    """Say whether a folder only lists dependencies, and is no package."""
    return _read_table(folder).get("package") is False


def _read_table(folder: Path) -> Table:
    """Read a folder's [tool.uv], and check the shape of what citasks follows."""
    file = folder / "pyproject.toml"
    table = uv_config.tool_table(file)
    with suppress(AttributeError, TypeError, KeyError):
        workspace, indexes = table.get("workspace", {}), table.get("index", [])
        sources = [source for value in table.get("sources", {}).values() for source in _as_list(value)]
        texts = [
            *workspace.get("members", ()),
            *workspace.get("exclude", ()),
            *(index["url"] for index in indexes),
        ]
        texts += [entry[key] for entry in (*sources, *indexes) for key in entry.keys() & TEXT_KEYS]
        has_lists = all(isinstance(table.get(key, []), list) for key in uv_config.LIMITS)
        if has_lists and all(isinstance(text, str) for text in texts):
            return table
    raise UsageError(
        f"{file}: tool.uv has a source, index, limit or workspace of the wrong form.",
        "`uv lock` names the key.",
    )


def _find_members(top: Path, workspace: Table) -> dict[str, Path]:
    def matching(key: str) -> set[Path]:
        patterns = (pattern for pattern in workspace.get(key, ()) if pattern.strip("./"))
        return {
            path.resolve()
            for pattern in patterns
            for path in top.glob(host.relative_path(top / pattern, top))
        }

    folders = sorted({top} | (matching("members") - matching("exclude")))
    return {name: folder for folder in folders if (name := pyproject.name_of(folder))}


def _as_list(value: Any) -> list[Table]:
    return value if isinstance(value, list) else [value]


def _anchor_path(source: Table, folder: Path) -> Table:
    if "path" not in source or "://" in source["path"]:
        return source
    return {**source, "path": str((folder / source["path"]).resolve())}
