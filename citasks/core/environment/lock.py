"""A lock: the exact packages that an environment holds, besides the wheels under test."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from citasks.core.base import files, masking
from citasks.core.requirements.lines import RequirementLine
from citasks.core.requirements.torch_family import FAMILY


class File(NamedTuple):
    url: str  # without secrets; empty where a lock gives only the hash
    hash: str  # such as sha256:0123; may be empty

    @property
    def name(self) -> str:
        return unquote(self.url.rpartition("/")[2])

    @property
    def link(self) -> str:
        """Its line on a page for --find-links. Without the hash, uv would download it to resolve."""
        address = f"{self.url}#{self.hash.replace(':', '=')}"
        return f'<a href="{html.escape(address)}">{html.escape(self.name)}</a>\n'


class LockedPackage(NamedTuple):
    name: str
    version: str  # empty for a local folder
    url: str = ""  # empty for a package from an index
    editable: bool = False
    files: tuple[File, ...] = ()

    @classmethod
    def from_json(cls, row: Sequence[Any]) -> "LockedPackage":
        name, version, url, editable, found = row
        return cls(name, version, url, editable, tuple(File(*file) for file in found))

    @property
    def line(self) -> RequirementLine:
        text = f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"
        specifier = "" if self.url else f"=={self.version}"
        return RequirementLine(text, "the lock", name=self.name, specifier=specifier, url=self.url)

    @property
    def wheel(self) -> File | None:
        file = self.best_file
        return file if file and file.url.endswith(".whl") else None

    @property
    def best_file(self) -> File | None:
        """Choose among files that all fit the interpreter: a compiled wheel, any wheel, then the sources."""
        located = [file for file in self.files if file.url]
        return min(
            located,
            key=lambda file: (not file.url.endswith(".whl"), file.url.endswith("-any.whl")),
            default=None,
        )


@dataclass(frozen=True)
class Lock:
    packages: tuple[LockedPackage, ...]
    notes: tuple[str, ...] = ()  # where it departs from the project's own lock

    @classmethod
    def from_pylock(cls, packages: Iterable[Mapping[str, Any]], folder: Path) -> "Lock":
        """Read the `packages` of a pylock.toml that lies in `folder`."""
        return cls(tuple(_read_package(table, folder) for table in packages))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Lock":
        return cls(tuple(map(LockedPackage.from_json, stored["packages"])), tuple(stored["notes"]))

    @classmethod
    def from_versions(cls, versions: Mapping[str, str]) -> "Lock":
        return cls(tuple(LockedPackage(*pair) for pair in versions.items()))

    @property
    def digest(self) -> str:
        """The hashes tell apart two builds of one version. Where the files lie does not count."""
        return files.digest(
            [(*package[:4], sorted(file.hash for file in package.files)) for package in self.packages]
        )

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages if package.version}

    @property
    def torch(self) -> str:
        return self.versions.get("torch", "")

    @property
    def torch_family(self) -> dict[str, str]:
        return {name: version for name, version in self.versions.items() if name in FAMILY}

    def wheels_only(self) -> "Lock":
        return Lock(tuple(package for package in self.packages if package.wheel))

    def as_pylock(self, tool: Mapping[str, object], bundle: Path | None = None) -> str:
        """Write a standard pylock.toml. Files in `bundle` get paths relative to its locks/CELL/."""
        tables = [files.toml_pairs({"lock-version": "1.0", "created-by": "citasks"})]
        tables += [
            f"[[packages]]\n{files.toml_pairs(_write_package(package, bundle))}" for package in self.packages
        ]
        if not self.packages:
            tables.append("packages = []\n")
        return "\n".join([*tables, f"[tool.citasks]\n{files.toml_pairs(tool)}"])


class GitUrl(NamedTuple):
    repository: str  # without `git+`
    revision: str
    subdirectory: str

    @classmethod
    def parse(cls, url: str) -> "GitUrl":
        address, _, fragment = url.removeprefix("git+").partition("#")
        with_revision = re.fullmatch(r"(\w+://[^/]*/[^@]*)@(.+)", address)
        subdirectory = re.search(r"subdirectory=([^&]*)", fragment)
        repository, revision = with_revision.groups() if with_revision else (address, "")
        return cls(repository, revision, subdirectory[1] if subdirectory else "")

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        subdirectory = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"git+{self.repository}{revision}{subdirectory}"


def public_url(url: str) -> str:
    """Take the login and the query out of a URL. A variable stands for any other secret in it."""
    bare = re.split(r"[?#]", masking.without_credentials(url))[0]
    return bare if bare.startswith("file:") else masking.as_variables(bare)


def is_same_url(one: str, other: str) -> bool:
    return comparable(public_url(one)) == comparable(public_url(other))


def comparable(text: str) -> str:
    """Make alike what stands for a secret: any variable, and the mask that citasks 0.3 saved in its place."""
    return re.sub(r"\$\{\w+\}", masking.MASK, text)


def _read_package(table: Mapping[str, Any], folder: Path) -> LockedPackage:
    def locate(entry: Mapping[str, Any]) -> str:
        return str(entry.get("url") or (folder / entry["path"]).resolve().as_uri())

    def read_file(entry: Mapping[str, Any]) -> File:
        hashes = entry.get("hashes", {})
        kind = "sha256" if "sha256" in hashes else next(iter(hashes), "")
        return File(public_url(locate(entry)), kind and f"{kind}:{hashes[kind]}")

    direct = table.get("vcs") or table.get("archive") or table.get("directory") or {}
    url = locate(direct) if direct else ""
    if "vcs" in table:
        url = f"{direct['type']}+{url}@{direct['commit-id']}"
    if "subdirectory" in direct:
        url += f"#subdirectory={direct['subdirectory']}"
    found = filter(None, (table.get("archive"), *table.get("wheels", ()), table.get("sdist")))
    editable = direct.get("editable", False)
    return LockedPackage(table["name"], table.get("version", ""), url, editable, tuple(map(read_file, found)))


def _write_package(package: LockedPackage, bundle: Path | None) -> dict[str, object]:
    def locate(url: str) -> dict[str, str]:
        path = files.path_of(url)
        if not path:
            return {"url": url}
        if bundle and path.is_relative_to(bundle):
            return {"path": f"../../{path.relative_to(bundle).as_posix()}"}
        return {"path": str(path)}

    def describe(file: File) -> dict[str, object]:
        return {**locate(file.url), "hashes": dict([file.hash.split(":", 1)] if file.hash else [])}

    table: dict[str, object] = {"name": package.name}
    if package.version:
        table["version"] = package.version
    git = GitUrl.parse(package.url)
    within = {"subdirectory": git.subdirectory} if git.subdirectory else {}
    if package.url.startswith("git+"):
        source = {"type": "git", "url": public_url(git.repository), "commit-id": git.revision}
        return table | {"vcs": source | within}
    if package.url and not package.files:
        return {"name": package.name, "directory": {**locate(package.url), "editable": package.editable}}
    if package.url:
        return table | {"archive": describe(package.files[0]) | within}
    for file in package.files:
        if not file.url.endswith(".whl"):
            table["sdist"] = describe(file)
    wheels = [describe(file) for file in package.files if file.url.endswith(".whl")]
    return table | ({"wheels": wheels} if wheels else {})
