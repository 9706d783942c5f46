"""Undoes the Content-Encoding of a download. Object stores send one even to a client that asks for none."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from citasks import files
from citasks.data.cancellation import Cancellation
from citasks.errors import CitasksError

HEADER = "Content-Encoding"
CHUNK = 1 << 20
GZIP_START = b"\x1f\x8b"
ENCODED_STARTS = (GZIP_START, b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda", b"\x28\xb5\x2f\xfd")
# Each compression, with the endings of files that are meant to stay in it.
# Stores also send words that name none, such as "aws-chunked" or "utf-8".
ENDINGS = {
    "gzip": (".gz", ".tgz", ".bgz", ".svgz"),
    "deflate": (".zz",),
    "br": (".br",),
    "zstd": (".zst", ".tzst"),
    "compress": (".z",),
}


def undo(file: Path, header: str, names: Sequence[str], title: str, cancellation: Cancellation) -> None:
    """Decode `file` in place. `names` are those that it has on the server and in the project.

    Servers also give the header for a file such as data.tar.gz, whose compression is then its own.
    """
    words = [word.strip().lower().removeprefix("x-") for word in header.split(",")]
    for encoding in reversed([word for word in words if word in ENDINGS]):
        is_own = _ends_with(names, ENDINGS[encoding])
        if encoding == "gzip" and not _start(file).startswith(GZIP_START):
            continue
        try:
            if is_own and not (encoding == "gzip" and _is_gzipped_twice(file)):
                continue
            if encoding not in ("gzip", "deflate"):
                raise CitasksError(
                    f"{title} was sent with {HEADER}: {encoding}, which citasks cannot decode.",
                    f"Store it plain or with gzip. To keep it so, end `filename` in {ENDINGS[encoding][0]}.",
                )
            with file.open("rb") as encoded, files.replacing(file) as decoded:
                for chunk in _gunzipped(encoded) if encoding == "gzip" else _inflated(encoded):
                    decoded.write(chunk)
                    cancellation.check()
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise CitasksError(
                f"{title} was sent with {HEADER}: {encoding}, and is damaged: {error}.",
                "Check the file at its source.",
            ) from None


def may_be_encoded(file: Path, names: Sequence[str]) -> bool:
    """Say whether a file is compressed although none of its names says so."""
    says_so = any(_ends_with(names, endings) for endings in ENDINGS.values())
    return _start(file).startswith(ENCODED_STARTS) and not says_so


def _ends_with(names: Sequence[str], endings: tuple[str, ...]) -> bool:
    return any(name.lower().endswith(endings) for name in names)


def _start(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(4)


def _is_gzipped_twice(file: Path) -> bool:
    with gzip.open(file) as stream:
        return stream.read(2) == GZIP_START


def _gunzipped(encoded: IO[bytes]) -> Iterator[bytes]:
    with gzip.open(encoded) as stream:
        yield from iter(lambda: stream.read(CHUNK), b"")


def _inflated(encoded: IO[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    while not inflater.eof:
        waiting = inflater.unconsumed_tail or encoded.read(CHUNK)
        chunk = inflater.decompress(waiting, CHUNK)
        if not (waiting or chunk or inflater.eof):
            raise EOFError("its end is missing")
        yield chunk
