"""Reads a build context as the engine sees it: the files that `.dockerignore` lets through."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from citasks.core.base.errors import UsageError
from citasks.core.base.files import sha256_of

_TOKEN = re.compile(r"\*\*/?|\\.|\[(?:\\.|[^\]\\])+\]|.", re.DOTALL)


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[str]  # matches a path, and all below it
    includes: bool
    stem: str  # what stands before the first wildcard


def ignore_file(dockerfile: Path, context: Path) -> Path | None:
    candidates = (dockerfile.with_name(f"{dockerfile.name}.dockerignore"), context / ".dockerignore")
    return next(filter(Path.is_file, candidates), None)


def read_rules(file: Path) -> list[Rule]:
    text = file.read_bytes().decode("utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise UsageError(f"{file} is not UTF-8, so an engine would misread it.", "Save it as UTF-8.")
    rules = []
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip() and not line.startswith("#"):
            try:
                rules.append(_parse_rule(line.strip()))
            except re.error as error:
                raise UsageError(
                    f"{file}:{number}: {line.strip()!r} is not a pattern: {error.msg}.", "Correct that line."
                ) from None
    return rules


def fingerprints(context: Path, rules: Sequence[Rule]) -> dict[str, str]:
    """Fingerprint each entry. Of its metadata only the owner's x bit counts, which is all that git keeps."""
    return {name: _fingerprint(path) for name, path in _walk_entries(context, rules)}


def _walk_entries(context: Path, rules: Sequence[Rule]) -> Iterator[tuple[str, Path]]:
    folders = [("", context)]
    while folders:
        prefix, folder = folders.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                name = prefix + _as_utf8(entry.name)
                included = next((rule.includes for rule in reversed(rules) if rule.pattern.match(name)), True)
                if included:
                    yield name, Path(entry)
                if entry.is_dir(follow_symlinks=False) and (included or _may_hold_exceptions(name, rules)):
                    folders.append((f"{name}/", Path(entry)))


def _as_utf8(name: str | Path) -> str:
    """Read a file's name as UTF-8 whatever the locale, which must not change an image's tag."""
    return os.fsencode(name).decode(errors="surrogateescape")


def _may_hold_exceptions(folder: str, rules: Sequence[Rule]) -> bool:
    stems = [rule.stem for rule in rules if rule.includes]
    return any(stem.startswith(f"{folder}/") or f"{folder}/".startswith(stem) for stem in stems)


def _fingerprint(path: Path) -> str:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return f"link {_as_utf8(path.readlink())}"
    if stat.S_ISREG(mode):
        return f"{'program' if mode & stat.S_IXUSR else 'file'} {sha256_of(path)}"
    return "folder" if stat.S_ISDIR(mode) else "special"


def _parse_rule(line: str) -> Rule:
    glob = line.removeprefix("!").strip()
    if not glob:
        raise re.error("nothing follows the !")
    glob = posixpath.normpath(glob).lstrip("/")
    tokens = _TOKEN.findall(glob)
    body = "".join(
        _translate_token(token, last=index == len(tokens)) for index, token in enumerate(tokens, 1)
    )
    return Rule(re.compile(rf"{body}(/|\Z)", re.DOTALL), line.startswith("!"), re.split(r"[*?[\\]", glob)[0])


def _translate_token(token: str, *, last: bool) -> str:
    if token.startswith("**"):
        return ".*" if last else "(.*/)?"
    if token in ("[", "\\"):
        raise re.error(f"{token} is left open")
    if token.startswith("["):
        return "[" + re.sub(r"\\?([^^-])", lambda match: re.escape(match[1]), token[1:-1]) + "]"
    return {"*": "[^/]*", "?": "[^/]"}.get(token, re.escape(token[-1]))
