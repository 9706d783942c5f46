"""Finds uv's settings where uv finds them, in variables, `uv.toml` and `[tool.uv]`, and merges them."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name

from citasks.core.base import files, host, masking
from citasks.core.base.errors import UsageError

Table = Mapping[str, Any]

LIMITS = (
    *("constraint-dependencies", "override-dependencies"),
    *("build-constraint-dependencies", "exclude-dependencies"),
)
# Keys that describe a project, and so hold even beside a uv.toml.
OF_THE_PROJECT = {
    *("sources", "workspace", "package", "build-backend", "dev-dependencies", "dependency-groups"),
    *("conflicts", "environments", "required-environments", *LIMITS),
}
# Keys that the cell's configuration overrules. citasks also brings its own uv.
OVERRULED = {
    *("torch-backend", "resolution", "no-build-isolation", "no-build-isolation-package"),
    *("upgrade", "upgrade-package", "reinstall", "reinstall-package", "required-version"),
}
# Keys that are joined with what requirement files and pip's configuration say. uv reads any other itself.
JOINED = {
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
    *("no-binary", "no-binary-package", "no-build", "no-build-package", *LIMITS),
}
# Most other keys of [pip] would aim uv at another environment, or change the form of its answer.
OF_PIP = {
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
    *("keyring-provider", "exclude-newer", "exclude-newer-package", "prerelease", "dependency-metadata"),
    *("config-settings", "config-settings-package", "extra-build-dependencies", "extra-build-variables"),
    *("no-build", "link-mode", "compile-bytecode"),
}
RENAMED_IN_PIP = {"no-binary": "no-binary-package", "only-binary": "no-build-package"}
LISTS_OF_TEXTS = ("extra-index-url", "find-links", *RENAMED_IN_PIP.values(), "no-sources-package")
YES = ("1", "true", "yes", "on", "y", "t")


@dataclass(frozen=True)
class UvConfig:
    table: Table = field(default_factory=dict)  # its paths are absolute
    origins: Mapping[str, str] = field(default_factory=dict)  # the first file that sets each key
    passed_over: tuple[tuple[str, str], ...] = ()  # a file, and a key in it

    @property
    def for_uv(self) -> dict[str, Any]:
        return {key: value for key, value in self.table.items() if key not in JOINED}

    @property
    def identity(self) -> str:
        """What decides a resolution or a build. A token that changes with each CI job does not."""
        return files.digest(masking.without_credentials(files.toml_pairs(self.table)))

    @property
    def indexes(self) -> list[Table]:
        """List the indexes in uv's order. Of two with one name, the first counts."""
        by_name: dict[str, Table] = {}
        for index in self.table.get("index", ()):
            by_name.setdefault(index.get("name", index["url"]), index)
        found = [*by_name.values(), *({"url": url} for url in self.table.get("extra-index-url", ()))]
        if "index-url" in self.table:
            found.append({"url": self.table["index-url"], "default": True})
        return found

    def uses_sources_of(self, name: str) -> bool:
        without_sources = {*map(canonicalize_name, self.table.get("no-sources-package", ()))}
        return not self.table.get("no-sources") and name not in without_sources

    def without(self, keys: Collection[str]) -> "UvConfig":
        """Leave out these keys, and count them as passed over."""
        named = [(self.origins[key], key) for key in self.table if key in keys]
        table = {key: value for key, value in self.table.items() if key not in keys}
        return replace(self, table=table, passed_over=(*self.passed_over, *named))

    def without_host(self, host: str) -> "UvConfig":
        """Leave out the indexes and links on this host."""
        table = dict(self.table)
        if host in table.get("index-url", ""):
            del table["index-url"]
        for key in table.keys() & {"index", "extra-index-url", "find-links"}:
            table[key] = [place for place in table[key] if host not in str(place)]
        return replace(self, table=table)


def read(top: Path, variables: Mapping[str, str]) -> UvConfig:
    """Read the settings for the project or workspace in the folder `top`."""
    layers = [("uv's variables", _read_variables(variables))]
    for_pip, passed_over = [], []
    for file in _find_files(top, variables):
        table = settings_in(file)
        pip = table.pop("pip", {})
        followed = {
            RENAMED_IN_PIP.get(key, key): pip[key] for key in pip if key in {*OF_PIP, *RENAMED_IN_PIP}
        }
        passed_over += [(str(file), f"pip.{key}") for key in pip if key not in {*OF_PIP, *RENAMED_IN_PIP}]
        for_pip.append((str(file), _anchor_paths(followed, file, top)))
        layers.append((str(file), _anchor_paths(table, file, top)))
    layers[1:1] = for_pip
    merged: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for origin, table in layers:
        merged = combined(merged, table)
        origins = dict.fromkeys(table, origin) | origins
    project = top / "pyproject.toml"
    if str(project) not in dict(layers):
        passed_over += [(str(project), key) for key in settings_in(project)]
    return UvConfig(merged, origins, tuple(passed_over)).without(OVERRULED)


def nearest_file(start: Path) -> Path | None:
    """Find the file with a project's settings, from the folder `start` upwards."""
    for folder in (start, *start.parents):
        if os.access(folder / "uv.toml", os.R_OK):
            return folder / "uv.toml"
        if _tool_table(folder / "pyproject.toml") is not None:
            return folder / "pyproject.toml"
    return None


def settings_in(file: Path) -> dict[str, Any]:
    """Read a uv.toml, or the keys of a [tool.uv] that could stand in one."""
    if file.name == "pyproject.toml":
        table = {key: value for key, value in tool_table(file).items() if key not in OF_THE_PROJECT}
    else:
        table = files.read_toml(file)
    masking.add_credentials(files.toml_pairs(table))
    if not isinstance(table.get("pip", {}), dict):
        raise _wrong_form(file, "pip")
    return table


def tool_table(file: Path) -> Table:
    """Read the [tool.uv] of a pyproject.toml that may be missing, or another project's."""
    return _tool_table(file) or {}


def combined(first: Table, second: Table) -> dict[str, Any]:
    """Merge as uv does: lists are joined, and of two single values the first counts."""
    merged = {**second, **first}
    for key in first.keys() & second.keys():
        if isinstance(first[key], list) and isinstance(second[key], list):
            merged[key] = first[key] + second[key]
        elif isinstance(first[key], dict) and isinstance(second[key], dict):
            merged[key] = combined(first[key], second[key])
    return merged


def as_url(place: str, folder: Path) -> str:
    return place if "://" in place else (folder / place).resolve().as_uri()


def address(index: Table) -> str:
    """Return an index's URL with the login that uv's variables hold for its name."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name", "")).upper()
    user, password = (quote(os.environ.get(f"{prefix}_{kind}", ""), "") for kind in ("USERNAME", "PASSWORD"))
    url: str = index["url"]
    if user or password:
        url = masking.without_credentials(url).replace("://", f"://{user}:{password}@", 1)
    masking.add_credentials(url)
    return url


def _read_variables(variables: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if cutoff := variables.get("UV_EXCLUDE_NEWER"):
        found["exclude-newer"] = False if cutoff == "false" else cutoff
    if no_sources := variables.get("UV_NO_SOURCES"):
        found["no-sources"] = no_sources.lower() in YES
    if names := variables.get("UV_NO_SOURCES_PACKAGE"):
        found["no-sources-package"] = names.split()
    return found


def _find_files(top: Path, variables: Mapping[str, str]) -> Iterator[Path]:
    """Yield the files that uv would read, the one that wins first."""
    if chosen := variables.get("UV_CONFIG_FILE"):
        if not os.access(chosen, os.R_OK) or Path(chosen).is_dir():
            raise UsageError(
                f"UV_CONFIG_FILE names {chosen}, which is no readable file.", "Correct the path."
            )
        yield Path(chosen).absolute()
        return
    if variables.get("UV_NO_CONFIG", "").lower() in YES:
        return
    yield from filter(None, [nearest_file(top)])
    of_user, of_system = host.list_config_folders(variables)
    if variables.get("UV_NO_SYSTEM_CONFIG", "").lower() in YES:
        of_system = []
    for folders in (of_user, of_system):
        candidates = [Path(folder, "uv/uv.toml") for folder in folders]
        yield from [file for file in candidates if os.access(file, os.R_OK)][:1]


def _tool_table(file: Path) -> Table | None:
    if not os.access(file, os.R_OK) or "uv" not in files.decode(file.read_bytes()):
        return None
    tools = files.read_toml(file).get("tool")
    table = tools.get("uv") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise _wrong_form(file, "tool.uv")
    return table


def _anchor_paths(table: Table, file: Path, top: Path) -> dict[str, Any]:
    """Make the paths absolute, as uv is run in another folder, and check the keys that citasks reads."""
    anchored = dict(table)
    for key, value in table.items():
        if not _has_its_form(key, value):
            raise _wrong_form(file, key)
        if key == "index":
            anchored[key] = [{**index, "url": as_url(index["url"], file.parent)} for index in value]
        elif key in ("extra-index-url", "find-links"):
            anchored[key] = [as_url(place, file.parent) for place in value]
        elif key == "index-url":
            anchored[key] = as_url(value, file.parent)
        elif key == "cache-dir":
            anchored[key] = str(top / value)
    return anchored


def _has_its_form(key: str, value: Any) -> bool:
    if key == "index":
        return isinstance(value, list) and all(
            isinstance(index, dict) and _are_texts([index.get("url"), index.get("name", "")])
            for index in value
        )
    if key in LISTS_OF_TEXTS:
        return _are_texts(value)
    if key in ("index-url", "index-strategy", "cache-dir"):
        return isinstance(value, str)
    if key in ("no-index", "no-binary", "no-build"):
        return isinstance(value, bool)
    return key not in LIMITS or isinstance(value, list)


def _are_texts(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _wrong_form(file: Path, key: str) -> UsageError:
    return UsageError(f"{file}: {key} is of the wrong form.", "`uv lock` says what it expects.")
