"""What a cell's `torch` can name, and the table of torch's releases with their Pythons and companions."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cache

from citasks.core.base.version import HOME, release_numbers

COMPANIONS = ("torchvision", "torchaudio", "torchtext", "torchdata")


class TorchKind(Enum):
    """What a cell's `torch` asks for. Each value but that of a release is spelled as in the matrix."""

    NONE = ""
    RELEASE = "a version"
    NIGHTLY = "nightly"
    LATEST = "latest"
    INSTALLED = "installed"

    @classmethod
    @cache
    def of(cls, torch: str) -> "TorchKind":
        return cls.RELEASE if release_numbers(torch) else cls(torch)


@dataclass(frozen=True)
class Release:
    version: str
    date: str
    pythons: tuple[str, ...]
    free_threaded: tuple[str, ...]  # Pythons such as 3.14t
    untagged_build: str  # the CUDA build, such as cu102, that is published without a local tag
    companions: Mapping[str, str]  # only those whose version is known


@cache
def releases() -> tuple[Release, ...]:
    """Return the known releases, oldest first."""
    text = (HOME / "resources/torch-releases.txt").read_text(encoding="utf-8")
    header, *rows = (line.split() for line in text.splitlines() if not line.startswith("#"))
    return tuple(_parse_release(dict(zip(header, row, strict=True))) for row in rows)


def matching(version: str) -> tuple[Release, ...]:
    """Return the known releases that "1.11" or "1.11.0" stands for, oldest first."""
    return tuple(release for release in releases() if f"{release.version}.".startswith(f"{version}."))


def _parse_release(row: Mapping[str, str]) -> Release:
    first, last = (release_numbers(python)[1] for python in row["pythons"].split("-"))
    return Release(
        version=row["torch"],
        date=row["date"],
        pythons=tuple(f"3.{minor}" for minor in range(first, last + 1)),
        free_threaded=tuple(python for python in row["free-threaded"].split(",") if python != "-"),
        untagged_build=row["untagged"].strip("-"),
        companions={name: row[name] for name in COMPANIONS if row[name] != "-"},
    )
