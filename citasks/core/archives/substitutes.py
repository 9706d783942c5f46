"""Recognises what servers and checkouts give in place of a file: pointers, login pages and error bodies."""

import re
from pathlib import Path
from typing import NamedTuple

from citasks.core.base import files
from citasks.core.base.errors import CitasksError

DIRECT = "Give the file's direct URL, and a token if it is private."
_XML = r"(<\?xml[^>]*>\s*)?"


class Substitute(NamedTuple):
    description: str
    start: str  # a pattern
    own_endings: tuple[str, ...]  # of files that rightly start so
    next_step: str


POINTERS = (
    Substitute(
        "a Git LFS pointer",
        r"version https://(git-lfs|hawser)\.github\.com/spec/v1\s.*oid sha256:",
        (),
        "Run `git lfs pull`, or give the URL that serves the content: on Hugging Face it has /resolve/.",
    ),
    Substitute(
        "a git-annex pointer",
        r"(/|(\.\./)*\.git/)annex/objects/\S+--\S+\s*$",
        (),
        "Run `git annex get`, or give the URL that serves the content.",
    ),
)
SUBSTITUTES = (
    *POINTERS,
    Substitute(
        "a DVC pointer",
        r"((md5|frozen|deps|wdir):.*\n)?outs:\s*\n\s*- (md5|hash|etag|checksum|path): ",
        (".dvc", ".yaml", ".yml"),
        "Run `dvc pull`, and name the file that it brings.",
    ),
    Substitute(
        "an HTML page, such as a login form,",
        r"(<[?!].*?>\s*)?<(!doctype\s+html|html|head|body|meta|script)[\s>]",
        (".html", ".htm", ".xhtml", ".j2", ".jinja", ".jinja2", ".vue"),
        DIRECT,
    ),
    Substitute("a storage service's XML error", _XML + r"<Error>\s*<Code>.*RequestId", (), DIRECT),
    Substitute("a storage service's XML error", _XML + r"<Error\b[^>]*>\s*<Code>", (".xml",), DIRECT),
    Substitute("a bucket's listing", _XML + r"<(ListBucketResult|EnumerationResults)\b", (".xml",), DIRECT),
)


def find(file: Path, filename: str, sha256: str | None = None) -> Substitute | None:
    """Say what `file` is, if it only stands for `filename`. A file with the expected `sha256` is real."""
    with file.open("rb") as stream:
        start = files.decode(stream.read(1024)).lstrip()
    for substitute in SUBSTITUTES:
        may_start_so = filename.lower().endswith(substitute.own_endings)
        if not may_start_so and re.match(substitute.start, start, re.DOTALL | re.IGNORECASE):
            return None if sha256 and files.sha256_of(file) == sha256.lower() else substitute
    return None


def refuse(file: Path, filename: str, title: str, sha256: str | None = None) -> None:
    if found := find(file, filename, sha256):
        raise CitasksError(
            f"{title} gave {found.description} in place of the file.",
            f"{found.next_step} If that is the file, set `sha256`.",
        )


def refuse_pointer(member: Path, title: str) -> None:
    """Judge a file from an archive, in which a page or a DVC file may well be meant."""
    if find(member, "") in POINTERS:
        refuse(member, "", title)
