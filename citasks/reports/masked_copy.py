"""Finds the secrets in a file, however it is packed, and writes a copy without them."""

import bz2
import gzip
import io
import json
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from pathlib import Path
from typing import IO, Any, cast
from xml.dom import minidom
from xml.parsers import expat

from citasks import files, masking

Mask = Callable[[str], str]

BLOCK = 4 << 20
OVERLAP = 4 << 10  # each block is searched with the end of the one before it
DEEPEST = 8  # archives within archives
SHORTEST_IN_BINARY = 6  # any large file has a shorter secret by chance

ZIP, TAR, PLAIN = "zip", "tar", "plain"
COMPRESSIONS: dict[str, Any] = {"gzip": gzip, "bzip2": bz2, "xz": lzma}
STARTS = {
    b"\x1f\x8b\x08": "gzip",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
    b"\xfd7zXZ\0": "xz",
    b"\x5d\0\0\x80\0": "xz",  # its forerunner, .lzma
    b"PK\3\4": ZIP,
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "rar",
}
# zipfile raises RuntimeError for a member that is encrypted, or packed by a method that it lacks.
DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    UnicodeDecodeError,
    EOFError,
    RuntimeError,
)
CONTROLS = bytes([*range(0x07), *range(0x10, 0x1B)])  # no text has these, not even a terminal's


class Unmaskable(Exception):
    """The file must be left out. The message says why."""


def has_secret(path: Path, mask: Mask) -> bool:
    """Say whether `mask` finds something in a file. Raises Unmaskable if that cannot be known."""
    with path.open("rb") as file, _unpacking():
        return _has_secret(file, mask, 0)


def write_masked(path: Path, target: IO[bytes], mask: Mask) -> None:
    """Write a file with its secrets masked, packed as it was. Raises Unmaskable if that would damage it."""
    with path.open("rb") as file, _unpacking():
        _write_masked(file, target, mask)


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, OSError) as error:
        if getattr(error, "errno", None):  # gzip and bz2 raise an OSError without one for damage
            raise
        raise Unmaskable(f"it cannot be unpacked to look for secrets ({error})") from None


def _kind(head: bytes) -> str:
    if head[257:263] in (b"ustar\0", b"ustar "):
        return TAR
    return next((kind for start, kind in STARTS.items() if head.startswith(start)), PLAIN)


def _has_secret(stream: IO[bytes], mask: Mask, depth: int) -> bool:
    if depth > DEEPEST:
        raise Unmaskable("its archives nest too deeply to look for secrets")
    with ExitStack() as held:
        # Seeking back in a packed stream would unpack it again from its start.
        file = io.BufferedReader(cast(io.RawIOBase, stream))
        held.callback(file.detach)
        head = file.peek(512)[:512]
        kind = _kind(head)
        if kind == PLAIN:
            return _has_secret_in_blocks(file, mask)
        if kind in COMPRESSIONS:
            unpacked = held.enter_context(COMPRESSIONS[kind].open(file))
            return _has_secret(unpacked, mask, depth + 1) or _is_in(head, mask)  # gzip keeps a name there
        if kind == TAR:
            tar = held.enter_context(tarfile.open(fileobj=file, mode="r|", bufsize=64 << 10))
            members = ((_label(entry), tar.extractfile(entry) if entry.isfile() else None) for entry in tar)
        elif kind == ZIP:
            archive = held.enter_context(
                zipfile.ZipFile(held.enter_context(_spooled(file)) if depth else file)
            )
            members = ((_label(entry), archive.open(entry)) for entry in archive.infolist())
            if _is_in(archive.comment, mask):
                return True
        else:
            raise Unmaskable(f"citasks cannot look for secrets in {kind}, as it can in gzip, xz, zip and tar")
        return any(
            mask(label) != label or (member and _has_secret(member, mask, depth + 1))
            for label, member in members
        )


def _label(entry: tarfile.TarInfo | zipfile.ZipInfo) -> str:
    """Return the texts that an archive holds of a member, besides its content."""
    if isinstance(entry, tarfile.TarInfo):
        return "\n".join([entry.name, entry.linkname, *entry.pax_headers.values()])
    return f"{entry.filename}\n{_decoded(entry.comment)}"


def _has_secret_in_blocks(file: IO[bytes], mask: Mask) -> bool:
    before = b""
    while block := file.read(BLOCK):
        if _is_in(before + block, mask):
            return True
        before = block[-OVERLAP:]
    return False


def _is_in(block: bytes, mask: Mask) -> bool:
    text = _decoded(_texts_in(block) if b"\0" in block else block)
    return mask(text) != text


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


def _write_masked(file: IO[bytes], target: IO[bytes], mask: Mask) -> None:
    """`file` is a real one, in which seeking is cheap."""
    kind = _kind(file.read(512))
    file.seek(0)
    if kind in COMPRESSIONS:
        module = COMPRESSIONS[kind]
        packer = gzip.GzipFile("", "wb", 6, target) if module is gzip else module.open(target, "wb")
        with packer, module.open(file) as unpacked, _masked_member(unpacked, "", mask) as content:
            shutil.copyfileobj(content, packer)
    elif kind == ZIP:
        _write_zip(file, target, mask)
    elif kind == TAR:
        _write_tar(file, target, mask)
    else:
        _write_text(file, target, mask)


def _write_zip(file: IO[bytes], target: IO[bytes], mask: Mask) -> None:
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(target, "w") as new:
        new.comment = _encoded(mask(_decoded(old.comment)))
        for entry in old.infolist():
            with (
                _masked_member(old.open(entry), _label(entry), mask) as content,
                new.open(copy(entry), "w") as member,
            ):
                shutil.copyfileobj(content, member)


def _write_tar(file: IO[bytes], target: IO[bytes], mask: Mask) -> None:
    with tarfile.open(fileobj=file, mode="r:") as old, tarfile.open(fileobj=target, mode="w") as new:
        for entry in old:
            member = old.extractfile(entry) if entry.isfile() else None
            with _masked_member(member or io.BytesIO(), _label(entry), mask) as content:
                header = copy(entry)
                header.size = content.seek(0, io.SEEK_END)
                header.pax_headers = {key: text for key, text in entry.pax_headers.items() if key != "size"}
                header.type = tarfile.REGTYPE if member else entry.type  # a sparse file is now written out
                content.seek(0)
                new.addfile(header, content)


@contextmanager
def _masked_member(stream: IO[bytes], label: str, mask: Mask) -> Iterator[IO[bytes]]:
    if mask(label) != label:
        raise Unmaskable("a name in the archive has a secret")
    with _spooled(stream) as original, tempfile.TemporaryFile() as masked:
        is_changed = _has_secret(original, mask, 0)
        original.seek(0)
        if is_changed:
            _write_masked(original, masked, mask)
            masked.seek(0)
        yield masked if is_changed else original


@contextmanager
def _spooled(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        shutil.copyfileobj(stream, file)
        file.seek(0)
        yield file


def _write_text(file: IO[bytes], target: IO[bytes], mask: Mask) -> None:
    with tempfile.TemporaryFile() as masked:
        # Each block goes on to its line's end, so that no secret is split.
        while block := file.read(BLOCK) + file.readline():
            if len(block.translate(None, CONTROLS)) != len(block):  # its lengths and checksums would be wrong
                raise Unmaskable("it has a secret, and a mask would damage its binary data")
            masked.write(_encoded(mask(_decoded(block))))
        if _is_json(file) and not _is_json(masked):
            raise Unmaskable("it has a secret, and a mask would damage its JSON")
        if _is_xml(file) and not _is_xml(masked):  # the merge must not lose a report's failures
            file.seek(0)
            document = minidom.parse(file)
            _mask_node(document, mask)
            content = document.toxml("utf-8")
            if _is_in(content, masking.mask_sparing_words):
                raise Unmaskable("it has a secret, and a mask would damage its XML")
            target.write(content)
        else:
            masked.seek(0)
            shutil.copyfileobj(masked, target)


def _mask_node(node: Any, mask: Mask) -> None:
    if node.nodeValue:
        node.nodeValue = mask(node.nodeValue)
    for attribute in (getattr(node, "attributes", None) or {}).values():
        attribute.value = mask(attribute.value)
    for child in node.childNodes:
        _mask_node(child, mask)


def _is_json(file: IO[bytes]) -> bool:
    """Say whether a file is JSON, or JSON Lines."""
    file.seek(0)
    if not file.read(512).lstrip().startswith((b"{", b"[")):
        return False
    file.seek(0)
    if all(_parses(line) for line in file if line.strip()):
        return True
    file.seek(0)
    return _parses(file.read())


def _parses(content: bytes) -> bool:
    try:
        json.loads(files.decode(content), object_hook=len)  # no need to keep the objects of a large trace
    except (ValueError, RecursionError):
        return False
    return True


def _is_xml(file: IO[bytes]) -> bool:
    file.seek(0)
    try:
        expat.ParserCreate().ParseFile(file)
    except (expat.ExpatError, ValueError, LookupError):  # the last two are for its encoding
        return False
    return True


def _decoded(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
