"""Reads a requirement file and all that it includes into one list of lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from citasks import files, http_client
from citasks.errors import CitasksError, UsageError
from citasks.masking import without_credentials
from citasks.requirements import pyproject
from citasks.requirements.lines import RequirementLine, parse

LARGEST_FILE = 16 << 20
DEEPEST_INCLUDE = 50
MOST_LINES = 200_000
MOST_INCLUDES = 2_000


@dataclass
class _Reading:
    """One walk through the includes. It counts a file each time, as repeated includes multiply."""

    offline: bool
    includes: int = 0
    size: int = 0


def read_file(path: Path, *, offline: bool = False) -> list[RequirementLine]:
    """Read a file.

    A `-r` line is replaced by what it names, and a `-c` line is followed by its constraints.
    """
    if path.suffix.lower() == ".toml":
        return pyproject.dependencies(path)
    return follow([RequirementLine("", options=(("--requirement", str(path)),))], Path(), offline=offline)


def follow(lines: list[RequirementLine], folder: Path, *, offline: bool = False) -> list[RequirementLine]:
    """Follow the includes of lines that stand in no file. They are relative to `folder`."""
    found, reading = [], _Reading(offline)
    for line in lines:
        for each in _expanded(line, str(folder / "-"), (), reading):
            found.append(each)
            if len(found) > MOST_LINES:
                raise UsageError(f"{each.origin}: more than {MOST_LINES} lines.", "Include each file once.")
    return found


def _expanded(
    line: RequirementLine, file: str, chain: tuple[str, ...], reading: _Reading
) -> Iterator[RequirementLine]:
    includes = [option for option in line.options if option[0] in ("--requirement", "--constraint")]
    if not includes:
        yield _with_links_beside(line, file)
    for option, value in includes:
        target = _beside(file, value)
        if reading.offline and _is_remote(target):
            yield line
            continue
        if option == "--constraint":
            yield replace(line, text=f"-c {_quoted(_identity(target))}") if not _is_remote(value) else line
        elif line.comment:
            yield RequirementLine("", line.origin, line.comment.strip(), constraint=line.constraint)
        yield from _included(line, target, line.constraint or option == "--constraint", chain, reading)


def _included(
    by: RequirementLine, file: str, constraint: bool, chain: tuple[str, ...], reading: _Reading
) -> Iterator[RequirementLine]:
    where = f"{by.origin}: " if by.origin else ""
    chain = (*chain, _identity(file))
    if chain[-1] in chain[:-1]:
        circle = " -> ".join(Path(each).name for each in chain[chain.index(chain[-1]) :])
        raise UsageError(f"{where}the includes go in a circle: {circle}.", "Remove one of them.")
    if len(chain) > DEEPEST_INCLUDE:
        raise UsageError(f"{where}includes nest deeper than {DEEPEST_INCLUDE}.", "Flatten them.")
    shown = without_credentials(file).partition("?")[0]
    content = _content(file, f"{where}cannot read {shown}")
    reading.includes, reading.size = reading.includes + 1, reading.size + len(content)
    if reading.includes > MOST_INCLUDES or reading.size > LARGEST_FILE:
        limits = f"{MOST_INCLUDES:,} files or {LARGEST_FILE >> 20} MiB"
        raise UsageError(f"{where}the includes come to more than {limits}.", "Include each file once.")
    for number, text in _logical_lines(files.decode(content)):
        yield from _expanded(parse(text, f"{shown}:{number}", constraint=constraint), file, chain, reading)


def _content(file: str, failure: str) -> bytes:
    if _is_remote(file):
        return _download(file, failure)
    try:
        with Path(file).open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{failure}: {getattr(error, 'strerror', error)}.",
            "Correct the path. An include is relative to the file that names it.",
        ) from None
    if len(content) > LARGEST_FILE:
        raise UsageError(
            f"{failure}: it is over {LARGEST_FILE >> 20} MiB.", "Check that it is the right file."
        )
    return content


def _download(url: str, failure: str) -> bytes:
    try:
        with http_client.Session() as session:
            response = session.request("GET", url, timeout=60)
    except http_client.RequestFailed as error:
        raise CitasksError(f"{failure}: {error.cause}.", "Check the URL and the network.") from None
    if not response.ok:
        raise CitasksError(f"{failure}: HTTP {response.status_code}.", "Check the URL.")
    return response.content


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines with their continuations joined, each with the number of its first line."""
    parts: list[str] = []
    physical = re.split(r"\r\n|\r|\n", text.replace("\ufeff", "").rstrip("\r\n\x1a")) if text else []
    for number, line in enumerate(physical, start=1):
        is_comment = line.lstrip().startswith("#")
        continued = line.rstrip().endswith("\\") and not is_comment
        parts.append(line.rstrip()[:-1] if continued else f" {line}" if is_comment and parts else line)
        if not continued or number == len(physical):
            yield number - len(parts) + 1, "".join(parts)
            parts = []


def _with_links_beside(line: RequirementLine, file: str) -> RequirementLine:
    """Make a relative `--find-links` folder absolute if it is beside the file, where pip looks first."""
    if [name for name, _ in line.options] != ["--find-links"] or "://" in line.options[0][1]:
        return line
    folder = (Path(file).parent / line.options[0][1]).absolute()
    if not folder.exists():
        return line
    return replace(
        line, text=f"--find-links {_quoted(str(folder))}", options=(("--find-links", str(folder)),)
    )


def _beside(file: str, name: str) -> str:
    if name.startswith("file:"):
        return unquote(urlsplit(name).path)
    return urljoin(file, name) if _is_remote(file) or _is_remote(name) else str(Path(file).parent / name)


def _identity(file: str) -> str:
    return file if _is_remote(file) or "\0" in file else str(Path(file).resolve())


def _is_remote(file: str) -> bool:
    return file.startswith(("http://", "https://"))


def _quoted(path: str) -> str:
    return f'"{path}"' if " " in path else path
