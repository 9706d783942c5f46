"""Unpacks an archive into a folder that may hold other files, after checking that all of it is safe."""

import dataclasses
import filecmp
import functools
import os
import re
import stat
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from citasks.core.archives import formats, substitutes
from citasks.core.archives.cancellation import Cancellation
from citasks.core.archives.formats import Member
from citasks.core.archives.records import Record, open_records, stamp_of, stamps_of, unchanged
from citasks.core.base import console, files, host, ownership
from citasks.core.base.errors import CitasksError

DRAFT = ".citasks-draft-"

MOST_MEMBERS = 2_000_000
MOST_BYTES = 1 << 40
MOST_LEVELS = 100
MOST_LINK_HOPS = 40  # as in Linux
LONGEST_NAME = 255
LONGEST_POINTER = 1024


def unpack(
    archive: Path,
    into: Path,
    *,
    origin: str = "",
    project: Path | None = None,
    table: str = "",
    sha256: str | None = None,
    plain_name: str = "",
    allows_pointers: bool = False,
    cancellation: Cancellation | None = None,
) -> None:
    """Make `into` hold what `archive` holds, writing only what is missing or changed.

    What citasks wrote for the same `origin`, or the same `table` of `project`, and this archive lacks, goes.
    With `plain_name`, the file is no archive and is copied under that name.
    """
    archive, into = archive.resolve(), into.resolve()
    origin, cancellation = origin or str(archive), cancellation or Cancellation()
    try:
        with open_records(into, project) as records:
            key, owner = files.digest(origin), [str(project), table] if table else []
            others = records.read()
            last = others.pop(key, Record())
            replaced = [name for name, other in others.items() if owner and other.table == owner]
            earlier = [last, *(others.pop(name) for name in replaced)]
            identity: list[object] = [str(archive), files.signature(archive), sha256, plain_name]
            known = last if last.archive == identity else Record()
            settled = unchanged(into, [known.files, known.found])
            if known.archive and not replaced and len(settled) == len(known.files) + len(known.found):
                if last.table != owner:
                    records.write(key, dataclasses.replace(last, table=owner))
                return
            if sha256:
                check_sha256(files.sha256_of(archive), sha256, origin)
            reader = (
                formats.of_plain_file(archive, plain_name)
                if plain_name
                else formats.of_archive(archive, origin)
            )
            with reader as listing:
                wanted = _index_by_path(listing, origin, cancellation)
                written_earlier = unchanged(into, (record.files for record in earlier))
                shared = unchanged(into, (record.files for record in others.values()))
                needed = shared | unchanged(into, (record.found for record in others.values()))
                paths = {*wanted, *_all_folders(wanted)}
                # An edit to a file of this very archive is undone. Any other file needs its stamp as proof.
                ours = written_earlier | (shared & paths) | known.files.keys()
                records.write(key, Record(None, owner, stamps_of(into, ours)))
                for name in replaced:
                    records.forget(name)
                announce = functools.partial(records.add_file, key)
                _update(
                    into,
                    wanted,
                    settled,
                    written_earlier - needed,
                    ours,
                    announce,
                    origin,
                    cancellation,
                    allows_pointers,
                )
            written, found = stamps_of(into, paths & ours), stamps_of(into, paths - ours)
            records.write(key, Record(identity, owner, written, found))
    except OSError as error:
        raise CitasksError(
            f"Cannot unpack {origin} into {into}: {error}.",
            "Check those paths, their permissions and the disk.",
        ) from None


def _update(
    into: Path,
    wanted: Mapping[str, Member],
    settled: set[str],
    removable: set[str],
    ours: set[str],
    announce: Callable[[str, Path], None],
    title: str,
    cancellation: Cancellation,
    allows_pointers: bool,
) -> None:
    """Write what is not `settled`, and remove what has gone. `ours` follows what citasks has written."""
    contents = {path: member for path, member in wanted.items() if member.kind != "folder"}
    due = {path: member for path, member in contents.items() if path not in settled}
    outgoing = removable - contents.keys()
    outgoing -= _tracked(into, [path for path in outgoing if stamp_of(into, path)])
    _check_layout(wanted, into, outgoing, title)
    files.check_space(_estimate_growth(into, due), into, title)

    cancellation.check()
    _remove(into, outgoing)
    into.mkdir(parents=True, exist_ok=True)
    for folder in ("", *_all_folders(wanted)):
        if not (into / folder).is_dir():
            (into / folder).mkdir(exist_ok=True)
            ours.add(folder)
        for draft in (into / folder).glob(f"{DRAFT}*"):  # of a run that was killed
            draft.unlink()
    tracked = functools.cache(lambda: _tracked(into, due))  # git is asked once a file differs
    kept = []
    for path, member in sorted(due.items(), key=lambda item: item[1].kind != "file"):
        place = into / path
        with _write_draft(member, place, into, cancellation) as draft:
            if member.kind == "file" and member.size < LONGEST_POINTER and not allows_pointers:
                substitutes.refuse_pointer(draft, f"{path} in {title}")
            if os.path.lexists(place):
                if _is_same(draft, place):
                    continue
                if path in tracked():
                    ours.discard(path)
                    kept.append(path)
                    continue
                if path not in ours:
                    ownership.set_aside(place)
            announce(path, draft)
            host.move_over(draft, place)
            ours.add(path)
    if kept:
        names = textwrap.shorten(", ".join(sorted(kept)), 500)
        console.warn(f"these files in {into} are tracked by git, and stay although {title} has them: {names}")


def _tracked(into: Path, paths: Collection[str]) -> set[str]:
    """Pick those of `paths` that exist and belong to a git checkout."""
    present = {into / path: path for path in paths if os.path.lexists(f"{into}/{path}")}
    return {present[place] for place in ownership.held_by_git(present) if place in present}


def _estimate_growth(into: Path, due: Mapping[str, Member]) -> int:
    """Estimate the most that the disk must take. A file that is replaced is there twice for a moment."""
    old = [(files.signature(f"{into}/{path}") or [0])[0] for path in due]
    growth = sum(max(0, member.size - size) for member, size in zip(due.values(), old, strict=True))
    return growth + max(old, default=0)


def _remove(into: Path, paths: Collection[str]) -> None:
    for place in (into / path for path in sorted(paths, reverse=True)):
        if place.parent.resolve() != place.parent:  # someone has put a link on the way
            continue
        if place.is_symlink() or place.is_file():
            place.unlink()
        else:
            with suppress(OSError):  # a folder that is not empty stays
                place.rmdir()


@contextmanager
def _write_draft(member: Member, place: Path, into: Path, cancellation: Cancellation) -> Iterator[Path]:
    """Write a member under another name, so that a test never reads half of the file."""
    draft = place.with_name(DRAFT + os.urandom(4).hex())
    try:
        if member.kind == "symlink":
            with cancellation.creating(draft):
                draft.symlink_to(member.link)
        else:
            mode = 0o777 if member.executable else 0o666
            with cancellation.creating(draft):
                descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            with os.fdopen(descriptor, "wb") as file, _open_member(member, into) as source:
                while chunk := source.read(formats.CHUNK):
                    cancellation.check()
                    file.write(chunk)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    is_mode_same = not (one.stat().st_mode ^ other.stat().st_mode) & stat.S_IXUSR
    return is_mode_same and filecmp.cmp(one, other, shallow=False)


def _open_member(member: Member, into: Path) -> IO[bytes]:
    # Going back to a hard link's original would decompress the archive again from its start.
    if member.kind == "hardlink" and not (into / member.link).is_symlink():
        return (into / member.link).open("rb")
    source = member.open()
    assert source
    return source


class Refused(CitasksError):
    def __init__(self, title: str, reason: str, next_step: str = "Correct the archive.") -> None:
        super().__init__(f"{title} was not unpacked: {reason}.", next_step)


def _index_by_path(members: Iterable[Member], title: str, cancellation: Cancellation) -> dict[str, Member]:
    """Check the members, and key them by their tidied paths. Of two with one path, the last counts."""
    found: dict[str, Member] = {}
    total = 0
    for count, member in enumerate(members, 1):
        cancellation.check()
        path = _tidy_name(member.name, title)
        if member.kind == "special":
            raise Refused(title, f"{member.name!r} is a device or a pipe")
        if member.kind == "hardlink":
            member = _with_original(member, found, title)
        total += member.size
        if count > MOST_MEMBERS or total > MOST_BYTES:
            limits = f"{MOST_MEMBERS:,} members or {MOST_BYTES >> 40} TiB"
            raise Refused(title, f"it holds more than {limits}", "Split it, or mount the data.")
        if path:
            found[path] = member
    if not found:
        raise Refused(title, "it is empty")
    return found


def _check_layout(members: Mapping[str, Member], into: Path, outgoing: Collection[str], title: str) -> None:
    """Raise if anything would be written through a link, or a link would lead out.

    The `outgoing` paths are about to be deleted, and so are in nobody's way.
    """
    move_it = "Move that away, or choose another folder."
    for folder in _all_folders(members):
        if folder in members and members[folder].kind != "folder":
            raise Refused(title, f"it has members inside {folder!r}, which is a {members[folder].kind}")
        place = into / folder
        if folder not in outgoing and (place.is_symlink() or place.is_file()):
            raise Refused(title, f"it has a folder where {place} is a file or a link", move_it)
    for path, member in members.items():
        place = into / path
        if member.kind != "folder" and place.is_dir() and not place.is_symlink():
            raise Refused(title, f"it has a {member.kind} where {place} is a folder", move_it)
        if member.kind == "symlink" and not _stays_inside(path, members, into):
            raise Refused(title, f"the link {path!r} to {member.link!r} does not stay in the folder")


def _all_folders(members: Mapping[str, Member]) -> list[str]:
    """List every folder, named or implied, each after its parent."""
    named = (path for path, member in members.items() if member.kind == "folder")
    return sorted({*named, *(parent for path in members for parent in _parents(path))})


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _tidy_name(name: str, title: str) -> str:
    steps = [step for step in name.split("/") if step not in ("", ".")]
    if ".." in steps or (steps and re.match(r"/|[A-Za-z]:/", name)):
        raise Refused(title, f"{name!r} would leave the folder")
    if steps and steps[0].lower() == ".git":
        raise Refused(title, f"{name!r} would change a git repository")
    if any(map(host.is_forbidden, steps)):
        raise Refused(title, f"this system allows no file named {name!r}")
    longest = max((len(step.encode(errors="replace")) for step in steps), default=0)
    if len(steps) > MOST_LEVELS or longest > LONGEST_NAME or "\0" in name:
        raise Refused(title, f"the name {name[:80]!r} is too long or too deep")
    return "/".join(steps)


def _with_original(link: Member, earlier: Mapping[str, Member], title: str) -> Member:
    path = _tidy_name(link.link, title)
    original = earlier.get(path)
    if original is None or original.kind in ("folder", "special"):
        raise Refused(title, f"the hard link {link.name!r} names no earlier file")
    if original.kind != "file" or path == _tidy_name(link.name, title):
        return original
    return dataclasses.replace(original, kind="hardlink", link=path)


def _stays_inside(path: str, members: Mapping[str, Member], into: Path) -> bool:
    """Say whether a link stays in the folder, following the archive's links and those already there."""
    reached: list[str] = []
    ahead = path.split("/")
    hops = 0
    while ahead:
        step = ahead.pop(0)
        if step == "..":
            if not reached:
                return False
            reached.pop()
        elif step != "." and host.is_forbidden(step):  # a drive, or a path with backslashes
            return False
        elif step not in ("", "."):
            target = _link_target("/".join([*reached, step]), members, into)
            if target is None:
                reached.append(step)
            elif not target or target.startswith("/") or hops >= MOST_LINK_HOPS:
                return False
            else:
                hops += 1
                ahead[:0] = target.split("/")
    return True


def _link_target(path: str, members: Mapping[str, Member], into: Path) -> str | None:
    if member := members.get(path):
        return member.link if member.kind == "symlink" else None
    return str((into / path).readlink()) if (into / path).is_symlink() else None


def check_sha256(actual: str, expected: str | None, title: str) -> None:
    if expected and actual != expected.lower():
        raise CitasksError(
            f"{title} has the SHA-256 {actual}, and {expected.lower()} was expected.",
            "If the file was meant to change, update `sha256`.",
        )
