"""Undoes the Content-Encoding of a download. Object stores send one even to a client that asks for none."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from citasks.core.archives.cancellation import Cancellation
from citasks.core.base import files
from citasks.core.base.errors import CitasksError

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
        if encoding == "gzip" and not _read_first_bytes(file).startswith(GZIP_START):
            continue
        try:
            chunks = _gunzip_chunks(file) if encoding == "gzip" else _inflate_chunks(file)
            is_twice = encoding == "gzip" and next(_gunzip_chunks(file), b"").startswith(GZIP_START)
            if _ends_with(names, ENDINGS[encoding]) and not is_twice:
                continue
            if encoding not in ("gzip", "deflate"):
                raise CitasksError(
                    f"{title} was sent with {HEADER}: {encoding}, which citasks cannot decode.",
                    f"Store it plain or with gzip. To keep it so, end `filename` in {ENDINGS[encoding][0]}.",
                )
            with files.replacing(file) as decoded:
                for chunk in chunks:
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
    return _read_first_bytes(file).startswith(ENCODED_STARTS) and not says_so


def _ends_with(names: Sequence[str], endings: tuple[str, ...]) -> bool:
    return any(name.lower().endswith(endings) for name in names)


def _read_first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(4)


def _gunzip_chunks(file: Path) -> Iterator[bytes]:
    with gzip.open(file) as stream:
        yield from iter(lambda: stream.read(CHUNK), b"")


def _inflate_chunks(file: Path) -> Iterator[bytes]:
    """Servers send deflate with zlib's header or without. urllib3's decoder would accept a truncated one."""
    has_header = int.from_bytes(_read_first_bytes(file)[:1], "big") & 0x0F == zlib.DEFLATED
    inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    with file.open("rb") as stream:
        for chunk in iter(lambda: stream.read(1 << 14), b""):  # small, as it may grow a thousandfold
            yield inflater.decompress(chunk)
    if not inflater.eof:
        raise EOFError("its end is missing")
