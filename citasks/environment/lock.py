"""A lock: the exact packages that an environment holds, besides the project's own wheel."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from citasks import files
from citasks.errors import CitasksError
from citasks.requirements.torch_family import FAMILY


class LockedPackage(NamedTuple):
    name: str
    version: str  # empty for a local folder
    url: str = ""  # empty for a package from an index
    editable: bool = False
    hashes: str = ""  # a digest of its files' hashes, which tells apart two builds of one version


@dataclass(frozen=True)
class Lock:
    packages: tuple[LockedPackage, ...]

    @classmethod
    def from_pylock(cls, text: str) -> "Lock":
        """Read a pylock.toml that was resolved for one Python on one platform."""
        return cls(tuple(map(_locked_package, files.parse_toml(text)["packages"])))

    @classmethod
    def from_versions(cls, versions: Mapping[str, str]) -> "Lock":
        return cls(tuple(LockedPackage(*pair) for pair in versions.items()))

    @property
    def digest(self) -> str:
        return files.digest(self.packages)

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages if package.version}

    @property
    def torch(self) -> str:
        return self.versions.get("torch", "")

    @property
    def torch_family(self) -> dict[str, str]:
        return {name: version for name, version in self.versions.items() if name in FAMILY}


def _locked_package(table: Mapping[str, Any]) -> LockedPackage:
    direct = table.get("vcs") or table.get("archive") or table.get("directory") or {}
    if "path" in direct and not Path(direct["path"]).is_absolute():
        raise CitasksError(
            f"A requirement asks for {table['name']} by the relative path {direct['path']}.",
            "Name that folder in `install` too.",
        )
    url = direct.get("url") or (Path(direct["path"]).as_uri() if direct else "")
    if "vcs" in table:
        url = f"{direct['type']}+{url}@{direct['commit-id']}"
    if "subdirectory" in direct:
        url += f"#subdirectory={direct['subdirectory']}"
    hashes = [file.get("hashes") for file in (direct, table.get("sdist", {}), *table.get("wheels", ()))]
    editable = direct.get("editable", False)
    return LockedPackage(table["name"], table.get("version", ""), url, editable, files.digest(hashes))
