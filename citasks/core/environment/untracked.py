"""Keeps a data set out of the sources, by one limit on all the files that git does not track."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from citasks.core.base import console

LIMIT_MB, LIMIT_FILES = 100, 10_000
TEST_FOLDERS = ("tests/", "test/")  # the limit holds in these even if they are packages


def beyond_the_limit(root: Path, untracked: Iterable[str]) -> set[str]:
    """Choose the files to leave out: by their top folders, the largest first, until the rest fits."""
    groups: dict[str, list[str]] = {}
    for name in sorted(untracked):
        groups.setdefault(name.partition("/")[0], []).append(name)
    shares = {top: _share_of_the_limit(root, names) for top, names in groups.items()}
    left_out: list[str] = []
    size = count = 0.0
    for top in sorted(groups, key=lambda top: max(shares[top])):
        size, count = size + shares[top][0], count + shares[top][1]
        if size > 1 or count > 1:
            left_out.insert(0, top)
    if left_out:
        shown = left_out if len(left_out) <= 10 else [*left_out[:10], "..."]
        _warn_of_left_out(root, ", ".join(shown))
    return {name for top in left_out for name in groups[top]}


def _share_of_the_limit(root: Path, names: list[str]) -> tuple[float, float]:
    size = 0
    for name in names[:LIMIT_FILES]:
        with suppress(FileNotFoundError):
            size += (root / name).stat().st_size
    return size / (LIMIT_MB * 1e6), len(names) / LIMIT_FILES


@lru_cache
def _warn_of_left_out(root: Path, tops: str) -> None:
    console.warn(
        f"{root} has over {LIMIT_MB} MB or {LIMIT_FILES} files that git does not track, so those in "
        f"{tops} are left out of its sources. Commit what a build reads, and have git ignore the rest."
    )
