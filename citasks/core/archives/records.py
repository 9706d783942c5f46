"""Remembers which files of a folder came from which archive."""

import json
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from citasks.core.base import cache, files, ownership
from citasks.core.base.errors import CitasksError

Stamps = dict[str, list[int] | None]
IN_PROJECT = Path(".nox", "citasks-data")


@dataclass
class Record:
    """What one origin gave to the folder."""

    archive: list[object] | None = None  # None until all of it is unpacked
    table: list[str] = field(default_factory=list)  # the project and name that asked for it last
    files: Stamps = field(default_factory=dict)  # those that citasks wrote
    found: Stamps = field(default_factory=dict)  # files of the archive that were there already


class Records:
    """The records of one folder, by the digest of their origin.

    They are kept in the cache, for projects that share the folder, and in the project, which may outlast it.
    """

    def __init__(self, entry: cache.Entry, into: Path, project: Path | None) -> None:
        self._entry = entry
        self._into = into
        self._copies = project / IN_PROJECT / entry.path.name if project else None

    def read(self) -> dict[str, Record]:
        records = {}
        stored = [file for folder in self._folders() for file in folder.glob("*.json")]
        for file in sorted(stored, key=lambda file: file.stat().st_mtime_ns):  # the newer copy counts
            with suppress(CitasksError, TypeError):  # a damaged record proves nothing
                content = files.read_json(file, cache.FORMAT)
                del content["format"]
                records[file.stem] = Record(**content)
        for key, record in records.items():
            with suppress(FileNotFoundError, ValueError):  # a kill may have cut the last line
                for line in self._journal(key).read_text().splitlines():
                    stamps = json.loads(line)
                    if unchanged(self._into, [stamps]):  # or the kill came before the file got its name
                        record.files.update(stamps)
        return records

    def add_file(self, key: str, path: str, draft: Path) -> None:
        """Add a file to a record before it gets its name, so that a kill leaves none that is unknown."""
        with self._journal(key).open("a") as journal:
            journal.write(json.dumps({path: files.signature(draft)}) + "\n")

    def write(self, key: str, record: Record) -> None:
        if self._copies:
            with suppress(OSError):  # the project may be read-only
                ownership.hide_from_git(self._copies.parent)
                files.write_json(self._copies / f"{key}.json", cache.FORMAT, asdict(record))
        self._entry.write(asdict(record), f"{key}.json")
        self._journal(key).unlink(missing_ok=True)

    def forget(self, key: str) -> None:
        self._journal(key).unlink(missing_ok=True)
        for folder in self._folders():
            with suppress(OSError):
                (folder / f"{key}.json").unlink()

    def _journal(self, key: str) -> Path:
        return self._entry.path / f"{key}.jsonl"

    def _folders(self) -> list[Path]:
        return [self._copies, self._entry.path] if self._copies else [self._entry.path]


@contextmanager
def open_records(into: Path, project: Path | None) -> Iterator[Records]:
    """Open the records of what was unpacked into a folder. No other run unpacks there meanwhile."""
    name = f"unpacked-{files.digest(into)}"
    with cache.open_entry("downloads", name, doing=f"unpacking into {into}") as entry:
        yield Records(entry, into, project)


def stamp_of(into: Path, path: str) -> list[int] | None:
    """Return what tells that a path has changed. A folder need only exist, as tests may write into it."""
    stamp = files.signature(f"{into}/{path}")
    return [] if stamp and stat.S_ISDIR(stamp[-1]) else stamp


def stamps_of(into: Path, paths: Iterable[str]) -> Stamps:
    return {path: stamp_of(into, path) for path in paths}


def unchanged(into: Path, stamped: Iterable[Stamps]) -> set[str]:
    return {path for stamps in stamped for path, stamp in stamps.items() if stamp_of(into, path) == stamp}
