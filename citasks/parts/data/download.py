"""Downloads a URL into the cache, and keeps that copy current.

A file is stored under its hash, and counts only once the entry's record names it.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from citasks.core.archives import substitutes
from citasks.core.archives.cancellation import Cancellation
from citasks.core.archives.formats import Damaged
from citasks.core.archives.unpack import check_sha256
from citasks.core.base import cache, console, files, host, network
from citasks.core.base.errors import CitasksError
from citasks.parts.data import encodings, tokens
from citasks.parts.data.keys import Data
from citasks.parts.data.transfer import ServerDown, Transfer, Validators

RECORD = "record.json"


@contextmanager
def current_copy(data: Data, filename: str, cancellation: Cancellation, *, quiet: bool) -> Iterator[Path]:
    """Yield the cached file, which stays as it is meanwhile. It is dropped if it turns out `Damaged`."""
    title = tokens.bare_url(data.url)
    asked = time.time()
    with cache.open_entry("downloads", _entry_name(data), doing=f"fetching {title}") as entry:
        entry.claim()
        if bundle := network.bundle():
            _take_from_bundle(bundle / "downloads" / entry.path.name, entry, title)
        record = _read_verified_record(entry)
        if record and substitutes.find(entry.path / record["sha256"], filename, data.sha256):
            record = {}  # a cache may hold an error page or a pointer in place of the file
        if network.is_off() and not record:
            raise CitasksError(
                f"There is no intact copy of {title}, and the network is off.", network.advice()
            )
        # A run that we waited for has just asked the server, so we need not.
        was_just_checked = bool(record) and asked <= record["checked"] <= time.time()
        if not record or not (data.sha256 or network.is_off() or was_just_checked):
            record = _refresh_copy(Transfer(data, entry, cancellation, quiet), filename, record)
        try:
            yield entry.path / record["sha256"]
        except Damaged:
            _keep_only(entry)
            raise


def add_to_bundle(data: Data, bundle: Path) -> None:
    """Copy what was fetched last."""
    with cache.open_entry("downloads", _entry_name(data)) as entry:
        _copy_with_record(entry.path, bundle / "downloads" / entry.path.name, entry.read(RECORD)["sha256"])


def _entry_name(data: Data) -> str:
    if data.sha256:
        return f"sha256-{data.sha256.lower()}"
    return f"url-{files.digest(tokens.bare_url(data.url))}"


def _take_from_bundle(bundled: Path, entry: cache.Entry, title: str) -> None:
    record = cache.Entry(bundled, ExitStack()).read(RECORD)
    sha256 = Path(record.get("sha256", "")).name
    if not (bundled / sha256).is_file():
        raise CitasksError(f"The bundle lacks {title}.", network.advice())
    if _read_verified_record(entry).get("sha256") != sha256:
        _copy_with_record(bundled, entry.path, sha256)
        _keep_only(entry, RECORD, sha256)


def _copy_with_record(source: Path, target: Path, sha256: str) -> None:
    """Copy a file with its record. The file gets a new time, and so is hashed before it is used."""
    for name in (sha256, RECORD):
        with (source / name).open("rb") as old, files.replacing(target / name) as new:
            shutil.copyfileobj(old, new)


def _read_verified_record(entry: cache.Entry) -> dict[str, Any]:
    record = entry.read(RECORD)
    if not {"sha256", "stamp", "validators", "checked"} <= record.keys():
        return {}
    file = entry.path / record["sha256"]
    if files.signature(file) == record["stamp"]:
        return record
    if file.is_file() and files.sha256_of(file) == record["sha256"]:  # restored from a CI cache, say
        return _write_record(entry, record["sha256"], record["validators"], record["checked"])
    return {}


def _refresh_copy(transfer: Transfer, filename: str, record: dict[str, Any]) -> dict[str, Any]:
    entry = transfer.entry
    cached = record.get("validators")
    names = (filename, urlsplit(transfer.data.url).path)
    if (
        cached
        and encodings.HEADER not in cached
        and encodings.may_be_encoded(entry.path / record["sha256"], names)
    ):
        cached = {}  # a record that names no encoding may be that of a file that was never decoded
    try:
        validators = transfer.receive(cached)
    except ServerDown as error:
        if not record:
            raise
        day = time.strftime("%F", time.gmtime(record["checked"]))
        console.warn(f"{error.cause} Using the cached copy, which was current on {day}.")
        return record
    if validators is None:
        return _write_record(entry, record["sha256"], record["validators"], time.time())
    try:
        transfer.decode(validators[encodings.HEADER], names)
        sha256 = _check_and_hash(transfer.draft, transfer.data, filename)
        if sha256 != record.get("sha256"):  # else keep the file, so that it is not unpacked again
            host.move_over(transfer.draft, entry.path / sha256)
    finally:
        transfer.discard()
    record = _write_record(entry, sha256, validators, time.time())
    _keep_only(entry, RECORD, sha256)
    return record


def _check_and_hash(draft: Path, data: Data, filename: str) -> str:
    """Return the download's SHA-256, or raise if it is evidently not the file that was asked for."""
    title = tokens.bare_url(data.url)
    sha256 = files.sha256_of(draft)
    if sha256 == (data.sha256 or "").lower():
        return sha256
    if not draft.stat().st_size:
        raise CitasksError(
            f"{title} gave nothing in place of the file.",
            f"{substitutes.DIRECT} If that is the file, set `sha256`.",
        )
    substitutes.refuse(draft, filename, title)
    check_sha256(sha256, data.sha256, title)
    return sha256


def _write_record(entry: cache.Entry, sha256: str, validators: Validators, checked: float) -> dict[str, Any]:
    stamp = files.signature(entry.path / sha256)
    record = {"sha256": sha256, "stamp": stamp, "validators": validators, "checked": checked}
    entry.write(record, RECORD)
    return record


def _keep_only(entry: cache.Entry, *names: str) -> None:
    for path in entry.path.iterdir():
        if path.name not in names:
            path.unlink()
