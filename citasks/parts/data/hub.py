"""Fetches a model of the Hugging Face Hub into huggingface_hub's own cache.

That cache cannot tell a whole snapshot from a part of one, so a record in ours lists each snapshot's files.
"""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from citasks.core.base import cache, console, files, masking, network, process
from citasks.core.base.errors import CitasksError, did_you_mean
from citasks.core.config.keys import Footprint
from citasks.core.config.model import Project
from citasks.core.config.schema import Command
from citasks.core.config.suites import Check
from citasks.core.environment.prepare import check_environment
from citasks.parts.data.download import RECORD
from citasks.parts.data.hub_access import DEFAULT_BRANCH, OFFLINE, HubAccess, model_folder
from citasks.parts.data.keys import Data, Fetched, is_commit
from citasks.parts.data.retries import with_retries
from citasks.parts.data.transfer import TRANSIENT_STATUSES, TransientError

GUEST = Path(__file__).with_name("guest_hub.py")
TOOL = Check("hub", Command(("python",)), requires=("huggingface_hub>=1.2",))


class _Record:
    """The commit that each revision had when it was last fetched, and the sizes of each commit's files."""

    def __init__(self, entry: cache.Entry, data: Data, access: HubAccess) -> None:
        stored = entry.read(RECORD)
        self.commits: dict[str, str] = stored.get("commits", {})
        self.sizes: dict[str, dict[str, int]] = stored.get("sizes", {})
        self.hashes: dict[str, dict[str, str]] = stored.get("hashes", {})  # only in a bundle
        self._entry = entry
        self._snapshots = model_folder(access.cache, data.hub) / "snapshots"

    def add(self, revision: str, commit: str, sizes: Mapping[str, int]) -> Fetched:
        self.commits |= {revision: commit, commit: commit}
        self.sizes[commit] = dict(sizes)
        self._entry.write({"commits": self.commits, "sizes": self.sizes, "hashes": self.hashes}, RECORD)
        return self.describe(commit)

    def describe(self, commit: str) -> Fetched:
        return Fetched(self._snapshots / commit, commit, tuple(self.sizes[commit]))

    def find_whole(self, revision: str) -> Fetched | None:
        with suppress(KeyError, OSError):
            fetched = self.describe(self.commits[revision])
            sizes = {name: (fetched.folder / name).stat().st_size for name in fetched.files}
            if sizes == self.sizes[fetched.commit]:
                return fetched
        return None


def fetch_model(data: Data, access: HubAccess) -> Fetched:
    revision = data.revision or DEFAULT_BRANCH
    with cache.open_entry("downloads", _entry_name(data), doing=f"fetching {data.hub}") as entry:
        record = _Record(entry, data, access)
        if bundle := network.bundle():
            return _take_from_bundle(data, access, bundle, record)
        copy = record.find_whole(revision)
        if copy and (is_commit(revision) or network.is_off()):
            return copy
        if network.is_off():
            raise CitasksError(
                f"There is no intact copy of {data.title} in {access.cache}, and the network is off.",
                network.advice(),
            )
        try:
            # With a copy to fall back on, a Hub that is down is not worth a long wait.
            answer = _download(data, access, min(1, data.retries) if copy else data.retries)
        except TransientError as error:
            if not (copy and record.find_whole(revision)):
                raise
            console.warn(f"{error.cause} Using the cached copy, of the commit {copy.commit}.")
            return copy
        return record.add(revision, answer["commit"], answer["sizes"])


def add_to_bundle(data: Data, access: HubAccess, bundle: Path) -> None:
    fetched = fetch_model(data, access)
    entry = _bundled_entry(data, bundle)
    for name in fetched.files:
        _copy_file(fetched.folder / name, entry.path / fetched.commit / name)
    record = _Record(entry, data, access)
    record.hashes[fetched.commit] = {name: files.sha256_of(fetched.folder / name) for name in fetched.files}
    sizes = {name: (fetched.folder / name).stat().st_size for name in fetched.files}
    record.add(data.revision or DEFAULT_BRANCH, fetched.commit, sizes)


def _entry_name(data: Data) -> str:
    return f"hub-{files.digest(data.hub, sorted(data.files))}"


def _bundled_entry(data: Data, bundle: Path) -> cache.Entry:
    return cache.Entry(bundle / "downloads" / _entry_name(data), ExitStack())


def _take_from_bundle(data: Data, access: HubAccess, bundle: Path, record: _Record) -> Fetched:
    revision, entry = data.revision or DEFAULT_BRANCH, _bundled_entry(data, bundle)
    bundled = _Record(entry, data, access)
    if revision not in bundled.commits:
        raise CitasksError(f"The bundle lacks {data.title}.", network.advice())
    fetched = bundled.describe(bundled.commits[revision])
    if not bundled.find_whole(revision):
        for name, sha256 in bundled.hashes[fetched.commit].items():
            source = entry.path / fetched.commit / name
            if not source.is_file() or files.sha256_of(source) != sha256:
                raise CitasksError(f"The bundle's {source} is missing or damaged.", "Copy the bundle again.")
            _copy_file(source, fetched.folder / name)
    return record.add(revision, fetched.commit, bundled.sizes[fetched.commit])


def _copy_file(source: Path, target: Path) -> None:
    with source.open("rb") as old, files.replacing(target) as new:
        shutil.copyfileobj(old, new)


def _download(data: Data, access: HubAccess, retries: int) -> dict[str, Any]:
    """Run huggingface_hub in an environment of its own, as the cell may lack it or have an old Python."""
    masking.add_variables(access.variables)
    seconds = str(max(1, round(data.timeout)))
    variables = {"HF_HUB_DOWNLOAD_TIMEOUT": seconds, "HF_HUB_ETAG_TIMEOUT": seconds, **access.variables}
    variables = {name: value for name, value in variables.items() if name not in OFFLINE}
    orders = {
        "name": data.hub,
        "revision": data.revision or DEFAULT_BRANCH,
        "patterns": data.files,
        "cache": os.fspath(access.cache),
        "timeout": data.timeout,
    }
    project = Project(access.root, footprint=Footprint(credentials=access.withheld))
    with check_environment(project, TOOL) as environment:

        def attempt() -> dict[str, Any]:
            completed = process.run(
                [environment.python, "-I", GUEST],
                timeout=None,
                cwd=access.root,
                env=variables,
                stdin=json.dumps(orders),
                doing=f"fetching {data.hub}",
            )
            answer: dict[str, Any] = json.loads(completed.stdout.splitlines()[-1])
            if "commit" not in answer:
                raise _describe_failure(data, answer)
            return answer

        return with_retries(attempt, retries)


def _describe_failure(data: Data, answer: Mapping[str, Any]) -> CitasksError:
    if "unmatched" in answer:
        return CitasksError(
            f"data.{data.name}.files: {answer['unmatched']!r} matches no file of {data.title}.",
            did_you_mean(answer["unmatched"], answer["names"]),
        )
    cause = masking.mask(f"Cannot fetch {data.title} from the Hub: {answer['error']}")
    if "status" in answer and answer["status"] not in TRANSIENT_STATUSES:
        return CitasksError(
            cause, "Check `hub` and `revision`. For a private or gated model, put a token in HF_TOKEN."
        )
    error = TransientError(cause, "Check the network and HF_ENDPOINT, or try again later.")
    if answer.get("retry_after", "").isdecimal():
        error.retry_after = int(answer["retry_after"])
    return error
