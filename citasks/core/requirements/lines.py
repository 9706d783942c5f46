"""Parses one logical line of a requirement file."""

import re
import shlex
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from citasks.core.base import files
from citasks.core.base.errors import UsageError
from citasks.core.base.masking import without_credentials
from citasks.core.config import variables

SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
}
OPTIONS_WITH_VALUE = {
    *SHORT_OPTIONS.values(),
    *("--extra-index-url", "--trusted-host", "--no-binary", "--only-binary", "--use-feature"),
    *("--hash", "--global-option", "--install-option", "--all-releases", "--only-final"),
}
SWITCHES = {"--no-index", "--pre", "--prefer-binary", "--require-hashes"}
INDEX, FLAT_INDEX = "--index", "--flat-index"  # our own options, which tie a line to an index
ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
LONGEST_LINE = 200_000  # with its continuations, which may list a thousand hashes

_PASTED = str.maketrans("\u00a0\u2018\u2019\u201c\u201d", " ''\"\"", "\u200b")  # from a web page or a chat
_FIXED_REFERENCE = r"[0-9a-f]{7,40}|v?\d+(\.\d+)+\w*"  # a commit, or a tag such as v1.2
_NAME = r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"


class Source(Enum):
    """Where a line was written, as far as that changes how it is treated."""

    FILE = auto()  # a requirement file, or another package's metadata
    PROJECT = auto()  # the project's own dependencies and groups, which its lock must have
    INSTALL = auto()  # the key `install`
    PIN = auto()  # the key `pin`
    AXIS = auto()  # the matrix's `packages`
    SDK = auto()  # the key `sdk.wheels`


class Role(Enum):
    """How a line limits a package that it does not ask for. The values are uv's options."""

    CONSTRAINT = "constraints"
    OVERRIDE = "overrides"
    BUILD_CONSTRAINT = "build-constraints"


@dataclass(frozen=True)
class RequirementLine:
    """A requirement, some options, or only a comment. The parsed fields have `${VAR}` expanded."""

    text: str  # as written, without the comment
    origin: str = ""  # file:line
    comment: str = ""  # with the space before it
    name: str = ""  # normalised; empty also where a URL or path does not tell it
    extras: tuple[str, ...] = ()
    specifier: str = ""
    url: str = ""  # or a path
    marker: str = ""
    editable: bool = False
    options: tuple[tuple[str, str], ...] = ()  # by their long names
    constraint: bool = False  # limits a package without asking for it
    role: Role = Role.CONSTRAINT  # of a constraint
    compiled: bool = False  # a resolver wrote it, so its version is a lock's and no demand
    indirect: bool = False  # it is compiled, and no comment says that the user asked for it
    virtual: bool = False  # its folder only lists dependencies
    strict: bool = False  # `oldest` leaves it alone
    source: Source = Source.FILE

    def __str__(self) -> str:
        return self.text + self.comment

    @property
    def is_requirement(self) -> bool:
        return bool(self.name or self.url)

    @property
    def is_path(self) -> bool:
        return bool(self.url) and not re.match(r"[\w+]+://|git\+", self.url)

    @property
    def local_path(self) -> Path | None:
        """The file or folder that its absolute URL names."""
        path = files.path_of(self.url)
        return path and path / self.url.partition("#subdirectory=")[2]

    @property
    def folder(self) -> Path | None:
        """The local folder that it names, whether or not that exists."""
        path = self.local_path
        return path.resolve() if path and not path.name.endswith(ARCHIVES) and not path.is_file() else None

    @property
    def pinned_version(self) -> str:
        exact = re.fullmatch(r"===?([^,*]+)", self.specifier)
        return exact[1] if exact else ""

    @property
    def is_explicit_url(self) -> bool:
        """Whether the cell itself names this file or URL, which no pin of torch then replaces."""
        return bool(self.url) and self.source in (Source.SDK, Source.INSTALL)

    @property
    def beats_lock(self) -> bool:
        return self.source in (Source.PIN, Source.AXIS) or self.is_explicit_url

    @property
    def is_latest(self) -> bool:
        """Whether it is an axis that stands for the newest release."""
        return self.source is Source.AXIS and not (self.specifier or self.url)

    @property
    def is_moving(self) -> bool:
        """Whether it names a branch, in a git URL or as in `.../archive/master.zip`."""
        if self.url.startswith("git+"):
            return not re.search(rf"@({_FIXED_REFERENCE})(#|$)", self.url)
        archive = re.match(r"https?://.+?/(archive|zipball|tarball)/([^?#]+)", self.url)
        fixed = rf"(^|[/-])({_FIXED_REFERENCE})([./-]|$)|^refs/tags/"
        return archive is not None and not re.search(fixed, archive[2])

    def applies(self, python: str, extra: str = "") -> bool:
        """Evaluate the marker for this version of Python on this machine."""
        minor = ".".join(python.split(".")[:2])
        values = {"python_version": minor, "python_full_version": python, "implementation_version": python}
        return not self.marker or Marker(self.marker).evaluate({**values, "extra": extra})

    def values(self, option: str) -> list[str]:
        return [value for name, value in self.options if name == option]

    def with_specifier(self, specifier: str) -> "RequirementLine":
        """Ask an index for this package instead.

        Name, extras, marker and comment stay; hashes no longer fit.
        """
        written = re.match(_NAME, self.text)
        name = written[0] if written and canonicalize_name(written[0]) == self.name else self.name
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        text = name + extras + specifier + (f"; {self.marker}" if self.marker else "")
        return replace(self, text=text, specifier=specifier, url="", editable=False, options=())


def parse(
    written: str, origin: str, *, constraint: bool = False, source: Source = Source.FILE
) -> RequirementLine:
    if len(written) > LONGEST_LINE:
        raise UsageError(
            f"{origin}: the line has over {LONGEST_LINE} characters.", "Check that it is the right file."
        )
    comment = re.search(r"(^\s*|(?<!\s)\s+)#.*", written)
    text = (written[: comment.start()] if comment else written).translate(_PASTED).strip()
    remark = comment[0].rstrip() if comment else ""
    strict = re.search(r"\bstrict\b", remark, re.IGNORECASE) is not None
    line = RequirementLine(text, origin, remark, constraint=constraint, strict=strict, source=source)
    expanded = variables.expand(text)
    try:
        return _parse_expanded(line, expanded)
    except (ValueError, KeyError, RecursionError) as error:
        variables.require(expanded, origin)
        reason = str(error).splitlines()[0].rstrip(".")
        raise UsageError(
            f"{origin}: cannot read {without_credentials(text)[:200]!r}: {reason}.",
            "Write one requirement a line, as in numpy>=1.17.",
        ) from None


def _parse_expanded(line: RequirementLine, text: str) -> RequirementLine:
    text = text.replace("\\", "/")  # paths as Windows writes them
    if editable := re.match(r"(-e\s*|--editable[=\s]\s*)(?=\S)", text):
        text = text[editable.end() :]
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", lambda match: "_" * len(match[0]), text)
    start = re.search(r"(^|\s)--?[A-Za-z]", unquoted)
    wanted, options = (text[: start.start()], text[start.start() :]) if start else (text, "")
    line = replace(line, editable=bool(editable), options=_parse_options(options))
    if not wanted:
        return line
    if located := re.match(rf"({_NAME})\s*(?:\[([^\]]*)\])?\s*@\s*(\S.*)", wanted):
        line = _parse_located(line, located[3])
        return replace(
            line, name=canonicalize_name(located[1]), extras=_parse_extras(located[2]) or line.extras
        )
    first = re.split(r"[;\[]", wanted)[0].strip()
    if editable or "/" in first or first.startswith(".") or first.endswith(ARCHIVES):
        return _parse_located(line, wanted)
    return _parse_named(line, wanted)


def _parse_named(line: RequirementLine, text: str) -> RequirementLine:
    # A build that is left open, as in torch==2.7.1+${CUDA_TAG}, is no fault until the line is used as it is.
    wanted, _, marker = re.sub(r"\+\$\{\w+\}", "+unset", text).partition(";")
    modern = _modernise_specifiers(wanted)
    requirement = Requirement(modern)
    return replace(
        line,
        text=line.text if modern == wanted else _modernise_specifiers(line.text),
        name=canonicalize_name(requirement.name),
        extras=tuple(sorted(requirement.extras)),
        specifier=str(requirement.specifier),
        marker=_check_marker(marker),
    )


def _modernise_specifiers(text: str) -> str:
    """Rewrite specifiers that pip took until 24.1 as their authors meant them: `<=2.1.*` admits 2.1.5."""

    def wildcard(match: re.Match[str]) -> str:
        operator, space, head, last = match.groups()
        if operator in ("<=", ">"):
            return f"{'<' if operator == '<=' else '>='}{space}{head}{int(last) + 1}"
        return f"=={space}{head}{last}.*" if operator == "~=" else f"{operator}{space}{head}{last}"

    text = re.sub(r"(<=|>=|~=|<|>)(\s*v?)((?:\d+\.)*)(\d+)\.\*", wildcard, text)
    return re.sub(r"((?:<=|>=|~=|<|>)\s*v?\d[\w.]*)\+[\w.]+", r"\1", text)


def _parse_located(line: RequirementLine, text: str) -> RequirementLine:
    """Parse a URL or a path. A URL may hold a semicolon, so there a marker needs a space beside it."""
    url, *rest = re.split(r"\s+;|;\s+" if "://" in text else ";", text, maxsplit=1)
    url, marker = url.strip().strip("\"'"), _check_marker("".join(rest))
    egg = re.search(rf"[#&]egg=({_NAME})(?:\[([^\]]*)\])?[^&]*", url)
    suffix = re.search(r"\[([^\]]*)\]$", url)
    if egg:
        url = url[: egg.start()] + url[egg.end() :].replace("&", egg[0][0], 1)
    elif suffix:
        url = url[: suffix.start()]
    name = re.sub(r"-\d+\.\d.*", "", egg[1]) if egg else _name_in_file(url)
    in_brackets = suffix[1] if suffix else None
    extras = _parse_extras(egg[2] if egg else in_brackets)
    return replace(line, name=canonicalize_name(name), extras=extras, url=url, marker=marker)


def _check_marker(marker: str) -> str:
    if marker.strip():
        Marker(marker).evaluate({"extra": ""})  # some faults show only then
    return marker.strip()


def _name_in_file(url: str) -> str:
    """Read the package's name from a wheel's or source archive's.

    A forge's /archive/ files are named by tag.
    """
    file = unquote(re.split(r"[#?]", url)[0].rpartition("/")[2])
    named = re.match(r"([\w.-]+?)-\d", file)
    return named[1] if named and file.endswith(ARCHIVES) and "/archive/" not in url else ""


def _parse_extras(text: str | None) -> tuple[str, ...]:
    return tuple(sorted(re.findall(r"[\w.-]+", text or "")))


def _parse_options(text: str) -> tuple[tuple[str, str], ...]:
    found = []
    words = iter(shlex.split(text))
    for word in words:
        name, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        begun = [known for known in OPTIONS_WITH_VALUE | SWITCHES if known.startswith(name)]
        name = begun[0] if len(begun) == 1 else SHORT_OPTIONS.get(name, name)  # pip takes any clear beginning
        if name in OPTIONS_WITH_VALUE:
            value = value or next(words, "")
            if not value:
                raise ValueError(f"{word} needs a value")
        elif name not in SWITCHES:
            raise ValueError(f"{word.partition('=')[0]} is no option of a requirement file")
        found.append((name, value))
    return tuple(found)
