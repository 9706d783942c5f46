"""Finds the secrets in a file, however it is packed, and writes a copy without them."""

import bz2
import errno
import gzip
import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from citasks.core.base import masking

Mask = Callable[[str], str]

BLOCK = 4 << 20
OVERLAP = 4 << 10  # each block is searched with the end of the one before it
DEEPEST = 8  # archives within archives
SHORTEST_IN_BINARY = 6  # any large file has a shorter secret by chance

COMPRESSIONS: dict[bytes, Any] = {
    b"\x1f\x8b\x08": gzip,
    **{b"BZh%d1AY&SY" % level: bz2 for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma,
    b"\x5d\0\0\x80\0": lzma,
}
# The standard library cannot unpack these, so nothing can show that they are free of secrets.
SEALED = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a": "rar",
}
# zipfile raises RuntimeError for a member that is encrypted, or packed by a method that it lacks.
DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    ValueError,
    EOFError,
    RuntimeError,
)
CONTROLS = bytes([*range(0x07), *range(0x10, 0x1B)])  # no text has these, not even a terminal's


class Unmaskable(Exception):
    """The file must be left out. The message says why."""


class _Damaged(Unmaskable):
    """The rest of a stream cannot be unpacked."""


def has_secret(path: Path, mask: Mask) -> bool:
    """Say whether `mask` finds something in what can be unpacked of a file, or in its own bytes.

    Raises Unmaskable for a format that cannot be unpacked at all.
    """
    with path.open("rb") as file:
        return _has_secret(file, mask, 0)


def write_masked(path: Path, target: IO[bytes], mask: Mask) -> None:
    """Write a text file, plain or compressed, with its secrets masked. Raises Unmaskable for any other."""
    with path.open("rb") as file, _unpacking():
        module = _compression(_head(file))
        if module is None:
            _write_text(file, target, mask)
        else:
            packer: Any = gzip.GzipFile("", "wb", 6, target) if module is gzip else module.open(target, "wb")
            with packer, module.open(file) as unpacked:
                _write_text(unpacked, packer, mask)


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, OSError) as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the disk's fault, not the file's
            raise
        raise _Damaged(f"it has a secret, and cannot be unpacked to its end ({error})") from None


def _head(file: IO[bytes]) -> bytes:
    head = file.read(512)
    file.seek(0)
    return head


def _compression(head: bytes) -> Any:
    return next((module for start, module in COMPRESSIONS.items() if head.startswith(start)), None)


def _has_secret(file: IO[bytes], mask: Mask, depth: int) -> bool:
    with suppress(_Damaged), _unpacking():
        for open_member in _members(file) if depth < DEEPEST else ():
            with tempfile.TemporaryFile() as unpacked:
                # Unlike read, read1 does not lose what came before the damage.
                with suppress(_Damaged), _unpacking(), open_member() as member:
                    unpacked.writelines(iter(partial(member.read1, 64 << 10), b""))
                unpacked.seek(0)
                if _has_secret(unpacked, mask, depth + 1):
                    return True
    file.seek(0)
    return _has_secret_in_blocks(file, mask)


def _members(file: IO[bytes]) -> Iterator[Callable[[], Any]]:
    """Yield a function to open each stream that is packed in a file."""
    head = _head(file)
    for start, name in SEALED.items():
        if head.startswith(start):
            raise Unmaskable(f"{name} cannot be searched for secrets, as gzip, xz and zip can")
    module = _compression(head)
    if module:
        yield partial(module.open, file)
    elif head.startswith(b"PK\3\4"):
        with zipfile.ZipFile(file) as archive:
            yield from (partial(archive.open, entry) for entry in archive.infolist())
    elif head[257:262] == b"ustar":
        with tarfile.open(fileobj=file, mode="r:") as tar:
            yield from (partial(tar.extractfile, entry) for entry in tar if entry.isfile())


def _has_secret_in_blocks(file: IO[bytes], mask: Mask) -> bool:
    before = b""
    while block := file.read(BLOCK):
        text = _decoded(_texts_in(before + block) if b"\0" in block else before + block)
        if mask(text) != text:
            return True
        before = block[-OVERLAP:]
    return False


def _texts_in(block: bytes) -> bytes:
    """Pick the stretches of text out of binary data, which is far quicker than to search it all."""
    values = [secret.value for secret in masking.known()]
    printable = {*b"\t\n\r", *range(0x20, 0x7F), *"".join(values).encode(errors="replace")}
    shortest = max(SHORTEST_IN_BINARY, min(8, *map(len, values)))
    block = block.translate(None, b"\0")  # so that UTF-16, and numpy's UTF-32, read as ASCII
    flags = block.translate(bytes(byte in printable for byte in range(256))) + b"\0"
    found, end = [], 0
    while (start := flags.find(b"\1" * shortest, end)) >= 0:
        end = flags.find(b"\0", start)
        found.append(block[start:end])
    return b"|".join(found)


def _write_text(file: IO[bytes], target: IO[bytes], mask: Mask) -> None:
    # Each block goes on to its line's end, so that no secret is split.
    while block := file.read(BLOCK) + file.readline():
        if len(block.translate(None, CONTROLS)) != len(block):  # its lengths and checksums would be wrong
            raise Unmaskable("it has a secret, and a mask would damage its binary data")
        target.write(mask(_decoded(block)).encode(errors="surrogateescape"))


def _decoded(content: bytes) -> str:
    return content.decode(errors="surrogateescape")
