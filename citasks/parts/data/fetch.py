"""Puts one `[tool.citasks.data.NAME]` in its folder."""

import os
from collections.abc import Collection, Iterable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from citasks.core.archives import formats, substitutes
from citasks.core.archives.cancellation import Cancellation
from citasks.core.archives.records import Record, open_records
from citasks.core.archives.unpack import unpack
from citasks.core.base import cache, console, files
from citasks.core.base.errors import CitasksError
from citasks.core.base.files import path_in, path_of
from citasks.parts.data import download, tokens
from citasks.parts.data.keys import Data

ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz")


def fetch(
    data: Data,
    root: Path,
    *,
    dry_run: bool = False,
    quiet: bool = False,
    cancellation: Cancellation | None = None,
) -> Path:
    """Bring the folder `into` up to date, and return it.

    Any number of threads and processes may ask at once.
    """
    data = data.required(f"data.{data.name}")
    into = path_in(root, data.into)
    local = None if data.is_remote else _find_local_file(data, root)
    origin = _name_origin(data, local)
    filename = data.filename or (local.name if local else _name_in(data.url)) or data.name
    if dry_run:
        console.say(f"Would fetch {data.name} from {origin} into {into}.")
        return into
    cancellation = cancellation or Cancellation()
    try:
        if local:
            substitutes.refuse(local, filename, origin, data.sha256)
        copy = (
            nullcontext(local) if local else download.current_copy(data, filename, cancellation, quiet=quiet)
        )
        with copy as file:
            plain_name = "" if _should_unpack(data, filename, file) else filename
            unchecked_sha256 = data.sha256 if local else None
            unpack(
                file,
                into,
                origin=origin,
                project=root,
                table=data.name,
                sha256=unchecked_sha256,
                plain_name=plain_name,
                allows_pointers=bool(data.sha256),
                cancellation=cancellation,
            )
    except OSError as error:
        raise CitasksError(
            f"Cannot fetch {origin}: {error}.", "Check that path, and the free space in the cache folder."
        ) from None
    return into


def content_digest(data: Data, root: Path) -> str:
    """Return the SHA-256 of the file that `fetch` has last put into the folder."""
    data = data.required(f"data.{data.name}")
    if data.sha256:
        return data.sha256.lower()
    if data.is_remote:
        with open_records(path_in(root, data.into).resolve(), root) as records:
            record = records.read().get(files.digest(_name_origin(data, None)), Record())
        if not record.archive:
            raise CitasksError(
                f"The data {data.name} was replaced since its fetch.", "Give it its own `into`."
            )
        return Path(str(record.archive[0])).name  # the cache names a download by its digest
    local = _find_local_file(data, root).resolve()
    # As long as its signature stays, the file is not unpacked again either.
    with cache.open_entry("downloads", f"digest-{files.digest(local, files.signature(local))}") as entry:
        if not entry.read():
            entry.write({"sha256": files.sha256_of(local)})
        return str(entry.read()["sha256"])


def fetched_paths(
    all_data: Iterable[Data], root: Path, near: Collection[Path], locks: ExitStack
) -> set[Path]:
    """List the local files that data comes from, and what was fetched into folders that overlap `near`.

    The links that lead to either are listed too.
    Nothing more is unpacked into those folders until `locks` is closed.
    """
    paths = set()
    origins: dict[Path, list[str]] = {}
    for configured in all_data:
        with suppress(CitasksError):  # it lacks a variable or its file, so this run has not fetched it
            data = configured.required(f"data.{configured.name}", "url", "into")
            local = None if data.is_remote else _find_local_file(data, root)
            if local:
                paths |= {local.resolve(), *_find_links_to(local)}
            paths |= _find_links_to(path_in(root, data.into))
            origins.setdefault(path_in(root, data.into).resolve(), []).append(_name_origin(data, local))
    for into in sorted(origins):  # all runs lock them in one order
        if any(path.is_relative_to(into) or into.is_relative_to(path) for path in near):
            records = locks.enter_context(open_records(into, root)).read()
            for origin in origins[into]:
                record = records.get(files.digest(origin), Record())
                paths.update(into / name for name in (*record.files, *record.found))
    return paths


def _find_links_to(path: Path) -> set[Path]:
    """Find every link that is followed on the way to `path`, each by where it really lies."""
    links = set()
    ahead = [path]
    while ahead:
        target = ahead.pop()
        for step in filter(Path.is_symlink, (target, *target.parents)):
            link = step.parent.resolve() / step.name
            if link not in links:
                links.add(link)
                ahead.append(link.parent / link.readlink())
    return links


def _name_origin(data: Data, local: Path | None) -> str:
    return str(local) if local else tokens.bare_url(data.url)


def _find_local_file(data: Data, root: Path) -> Path:
    path = path_of(data.url) or path_in(root, data.url)
    if path.is_dir():
        raise CitasksError(f"The data {data.name} is the folder {path}.", "Link it, under `mounts`.")
    if not path.exists() and "/annex/objects/" in os.path.realpath(path):
        raise CitasksError(f"{path} is a git-annex link whose content is not here.", "Run `git annex get`.")
    if not path.is_file():
        raise CitasksError(f"The data {data.name} is missing: there is no {path}.", "Correct `url`.")
    return path


def _name_in(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def _should_unpack(data: Data, filename: str, file: Path) -> bool:
    """Decide by the name if it has an ending, since checkpoints, wheels and .npz files are zips too."""
    if data.unpack is not None:
        return data.unpack
    if PurePosixPath(filename).suffix[1:2].isalpha():
        return filename.lower().endswith(ARCHIVE_ENDINGS)
    return formats.is_archive(file)
