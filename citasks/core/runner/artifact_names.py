"""Names the copies of artifacts so that each can be uploaded, and no two fall together."""

import re
from collections.abc import Mapping
from pathlib import Path

from citasks.core.base import masking

# GitHub refuses a whole upload over one of these in a path. A zip takes a backslash for a slash, and cannot
# spell a name that is not UTF-8.
_REFUSED = re.compile(r'[":<>|*?\\\x00-\x1f\ud800-\udfff]')
LONGEST_STEM = 200  # bytes of a changed name. With its number and ending, that fits in a file system's 255


def place_copies(tops: Mapping[Path, Path]) -> dict[Path, str]:
    """Give each file its path among the copies.

    `tops` has, for each file, the folder from which its path is kept. A name that needs no change keeps it.
    """
    chains = {file: _list_steps(top, file) for file, top in tops.items()}
    # A secret with a slash spreads over several names, and a piece of it may look like a word.
    secret_paths: set[Path] = set()
    for file, chain in chains.items():
        unmasked = masking.mask(file.relative_to(tops[file]).as_posix()).split("/")
        secret_paths.update(path for path in chain if path.name not in unmasked)
    placed: dict[tuple[str, Path], str] = {}
    taken: set[str] = set()
    reached = dict.fromkeys(tops, "")
    for depth in range(max(map(len, chains.values()), default=0)):
        level = {file: chain[depth] for file, chain in chains.items() if depth < len(chain)}
        names = {path: _make_uploadable(path.name, is_secret=path in secret_paths) for path in level.values()}
        is_renamed = {file: names[path] != path.name for file, path in level.items()}
        for file in sorted(level, key=is_renamed.__getitem__):
            folder, path = reached[file], level[file]
            if (folder, path) not in placed:
                placed[folder, path] = _take_free_path(taken, folder, names[path])
            reached[file] = placed[folder, path]
    return {file: path.lstrip("/") for file, path in reached.items()}


def _list_steps(top: Path, file: Path) -> list[Path]:
    """List the folders between `top` and a file, outermost first, and then the file."""
    return [path for path in (*reversed(file.parents), file) if top in path.parents]


def _make_uploadable(name: str, *, is_secret: bool) -> str:
    if is_secret:
        masked = masking.mask(name) if masking.MASK in masking.mask(name) else masking.MASK
        name = _shorten_name(_REFUSED.sub("_", masked.replace(masking.MASK, "masked")), "")
    return _REFUSED.sub("_", name)


def _take_free_path(taken: set[str], folder: str, name: str) -> str:
    path, number = f"{folder}/{name}", 1
    while path in taken:
        number += 1
        path = f"{folder}/{_shorten_name(name, f'-{number}')}"
    taken.add(path)
    return path


def _shorten_name(name: str, number: str) -> str:
    """Cut a name's stem to the limit, and put `number` between it and the ending."""
    match = re.search(r"(?a)(?<=.)(\.\w{1,8}){1,2}$", name)
    ending = match[0] if match else ""
    stem = name.removesuffix(ending).encode()[:LONGEST_STEM].decode(errors="ignore")
    return stem + number + ending
