"""Reads a zip, a tar or a plain file as one thing: a series of members."""

import functools
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from citasks.core.archives import substitutes
from citasks.core.base.errors import CitasksError

MemberKind = Literal["file", "folder", "symlink", "hardlink", "special"]

CHUNK = 1 << 20
LONGEST_LINK = 4096
ZIP_STARTS = (b"PK\3\4", b"PK\5\6", b"PK\7\10")
ZIP_ENCRYPTED, ZIP_UTF8 = 0x1, 0x800
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeDecodeError)


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    kind: MemberKind
    size: int
    executable: bool
    link: str
    open: Callable[[], IO[bytes] | None]


class Damaged(CitasksError):
    """The file is cut short, corrupt, or no archive."""


def is_archive(path: Path) -> bool:
    if _is_zip(path):
        return True
    with suppress(*DAMAGE, OSError), tarfile.open(path) as tar:
        return tar.next() is not None  # any file that starts with zeros passes for an empty tar
    return False


@contextmanager
def of_plain_file(path: Path, name: str) -> Iterator[Iterator[Member]]:
    status = path.stat()
    executable = bool(status.st_mode & stat.S_IXUSR)
    yield iter([Member(name, "file", status.st_size, executable, "", lambda: path.open("rb"))])


@contextmanager
def of_archive(path: Path, title: str) -> Iterator[Iterator[Member]]:
    """Yield an archive's members, which can be opened meanwhile.

    Its content decides the format, not its name.
    """
    try:
        if _is_zip(path):
            with zipfile.ZipFile(path) as zipped:
                # Where the end is cut off, zipfile finds that of a checkpoint inside, and lists its members.
                if min((entry.header_offset for entry in zipped.infolist()), default=0) > len(ZIP_STARTS[0]):
                    raise zipfile.BadZipFile("its end is missing")
                yield (_zip_member(zipped, entry, title) for entry in zipped.infolist())
        else:
            with tarfile.open(path, tarinfo=_StrictHeader) as tar:
                yield _tar_members(tar)
    except (*DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # gzip and bz2 report damage without one
            raise
        if found := substitutes.find(path, ""):
            raise Damaged(f"{title} is {found.description} and no archive.", found.next_step) from None
        reason = str(error).partition("\n")[0].rstrip(":")
        raise Damaged(
            f"{title} is damaged, or is no zip or tar archive: {reason}.",
            "Check the file at its source. Archives can be zip, tar, tar.gz, tar.bz2 or tar.xz. "
            "To keep data as it is, set unpack = false.",
        ) from None


def _is_zip(path: Path) -> bool:
    """Recognise a zip by its start.

    `zipfile.is_zipfile` also accepts a tar whose last member is a checkpoint.
    """
    with path.open("rb") as file:
        return file.read(4) in ZIP_STARTS


def _zip_member(zipped: zipfile.ZipFile, entry: zipfile.ZipInfo, title: str) -> Member:
    if entry.flag_bits & ZIP_ENCRYPTED or entry.compress_type not in ZIP_METHODS:
        raise CitasksError(
            f"{title} holds {entry.filename!r}, which is encrypted or compressed by an unusual method.",
            "Pack it again with `zip -r` or `tar -czf`.",
        )
    name = entry.filename.replace("\\", "/")  # as PowerShell writes them
    if not entry.flag_bits & ZIP_UTF8:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
            name = name.encode("cp437").decode()
    mode = entry.external_attr >> 16
    kind: MemberKind = "folder" if name.endswith("/") or stat.S_ISDIR(mode) else "file"
    link = ""
    if stat.S_ISLNK(mode):
        with zipped.open(entry) as file:
            kind, link = "symlink", file.read(LONGEST_LINK).decode(errors="surrogateescape")
    executable = bool(mode & stat.S_IXUSR)
    return Member(name, kind, entry.file_size, executable, link, functools.partial(zipped.open, entry))


def _tar_members(tar: tarfile.TarFile) -> Iterator[Member]:
    for entry in tar:
        kinds: dict[MemberKind, bool] = {
            "file": entry.isfile(),
            "folder": entry.isdir(),
            "symlink": entry.issym(),
            "hardlink": entry.islnk(),
        }
        kind: MemberKind = next((kind for kind in kinds if kinds[kind]), "special")
        executable = bool(entry.mode & stat.S_IXUSR)
        opener = functools.partial(tar.extractfile, entry)
        yield Member(entry.name, kind, entry.size, executable, entry.linkname, opener)
    while tar.fileobj and tar.fileobj.read(CHUNK):  # the compression's checksum is at the very end
        pass


class _StrictHeader(tarfile.TarInfo):
    """Raises on a missing or corrupt header, which tarfile would take for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None
