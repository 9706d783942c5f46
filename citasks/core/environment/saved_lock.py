"""Saves an environment's lock as a pylock.toml in a report or a bundle, and reads it back from there."""

import platform
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from citasks.core.base import console, files, host, network
from citasks.core.base.errors import UPGRADE, CitasksError, UsageError, did_you_mean
from citasks.core.base.git import git
from citasks.core.base.results import CHECKS, CellResult, Shard
from citasks.core.config.model import Cell
from citasks.core.environment.interpreters import machine
from citasks.core.environment.lock import Lock, LockedPackage, comparable
from citasks.core.reports import store
from citasks.core.requirements.lines import RequirementLine

FORMAT = 1


@dataclass(frozen=True)
class SavedLock:
    lock: Lock
    origin: Mapping[str, Any]  # what `describe_origin` gave where it was saved
    is_of_bundle: bool = False

    def indirect(self, root: Path) -> tuple[RequirementLine, ...]:
        """List the local packages that only its packages ask for. They are not in the lock."""
        folders = self.origin.get("indirect", {}).items()
        return tuple(LockedPackage(name, "", (root / path).resolve().as_uri()).line for name, path in folders)

    def compare(self, ours: Mapping[str, Any]) -> None:
        """Say how this run differs. A bundle that was made for other requirements cannot serve it."""
        if not self.is_of_bundle:
            console.say("replaying the packages of the report")
            keys = ["commit", "Python", "platform", "host", "requirements"]
            for difference in self._list_differences(ours, keys):
                console.warn(f"unlike the replayed run: {difference}")
        elif difference := next(self._list_differences(ours, ["requirements", "files"]), ""):
            raise CitasksError(f"The bundle was made for another checkout: {difference}.", network.advice())
        else:
            console.say(f"using the bundle of {self.origin.get('date')}")

    def _list_differences(self, ours: Mapping[str, Any], keys: Iterable[str]) -> Iterator[str]:
        for key in keys:
            theirs = self.origin.get(key, ours[key])
            if isinstance(theirs, list):
                before, now = set(map(comparable, theirs)), set(map(comparable, ours[key]))
                changes = [f"-{line}" for line in theirs if comparable(line) not in now]
                changes += [f"+{line}" for line in ours[key] if comparable(line) not in before]
                if changes:
                    yield f"the {key} differ: {', '.join(changes)}"
            elif theirs != ours[key]:
                yield f"the {key} was {theirs or 'unknown'}, and here it is {ours[key] or 'unknown'}"


SavedLocks = Mapping[str, SavedLock]  # by the name of their file


def file_name(label: str) -> str:
    """Name the file of a cell's environment. The standard allows no dot in the label."""
    return f"pylock.{label.replace('.', '-')}.toml" if label else "pylock.toml"


def describe_origin(
    root: Path, python: str, requirements: Iterable[str], indirect: Iterable[RequirementLine]
) -> dict[str, Any]:
    """Describe where a lock is used, and what it was asked for."""
    return {
        "format": FORMAT,
        "commit": git(root, "rev-parse", "HEAD").strip(),
        "date": time.strftime("%F", time.gmtime()),
        "Python": python,
        "host": platform.node(),
        "platform": " ".join(filter(None, machine())),
        "checkout": str(root),
        "requirements": sorted(set(requirements)),
        "indirect": {line.name: host.relative_path(line.folder, root) for line in indirect if line.folder},
    }


def find(cell: Cell, label: str, replayed: SavedLocks | None) -> SavedLock | None:
    """Return the lock that a replayed report or the bundle holds for one of a cell's environments."""
    what = f"the environment of {label or cell.name}"
    if replayed is not None:
        if file_name(label) not in replayed:
            raise CitasksError(
                f"The replayed report has no {file_name(label)}, the lock for {what}.",
                "That run ended before it had one, or is older than citasks 0.3. Drop --replay-report.",
            )
        return replayed[file_name(label)]
    if bundle := network.bundle():
        files.read_json(bundle / network.MANIFEST, FORMAT)  # refuses that of a later citasks
        if saved := in_folder(in_bundle(bundle, cell), cell.root).get(file_name(label)):
            return replace(saved, is_of_bundle=True)
        raise CitasksError(f"The bundle {bundle} lacks {what}.", network.advice())
    return None


def in_bundle(bundle: Path, cell: Cell) -> Path:
    return bundle / "locks" / (CHECKS if cell.is_for_tools else cell.name)


def in_folder(folder: Path, root: Path) -> SavedLocks:
    """Read the locks in a folder. Paths that went with their checkout now start at `root`."""
    found = {}
    for file in folder.glob("pylock*.toml"):
        table = files.read_toml(file)
        try:
            facts = table["tool"]["citasks"]
            if facts["format"] > FORMAT:
                raise UsageError(f"{file} is of a later citasks.", UPGRADE)
            packages = [_move_paths(package, Path(facts["checkout"]), root) for package in table["packages"]]
            found[file.name] = SavedLock(Lock.from_pylock(packages, folder), facts)
        except (KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{file} is damaged ({error!r}).", "Copy it again.") from None
    return found


def in_report(reports: Path, name: str, shard: Shard | None, root: Path) -> SavedLocks:
    """Read the locks of the cell `name` from a copy of the reports."""
    folders = replayed_runs(reports, name, shard)
    return {file: saved for folder in folders for file, saved in in_folder(folder, root).items()}


def replayed_runs(reports: Path, name: str, shard: Shard | None) -> dict[Path, CellResult]:
    """Find the runs of the cell `name` by their folders. The last one counts most.

    Shards may have resolved at different times. The one that is asked for counts first, then a failed one,
    and then one that was not narrowed.
    """
    cells = {}
    for folder in store.cell_folders(reports):
        try:
            cells[folder] = store.load_cell(folder)
        except CitasksError:
            continue
    folders = [folder for folder, cell in cells.items() if cell.name == name]
    if not folders:
        raise UsageError(
            f"{reports} has no report of {name}.",
            did_you_mean(name, {cell.name for cell in cells.values()})
            if cells
            else "Name a folder with the job's test-reports, unpacked.",
        )

    def rank(folder: Path) -> tuple[bool, bool, bool, str]:
        cell = cells[folder]
        return cell.shard == shard, not cell.ok, not cell.narrowed, cell.started

    return {folder: cells[folder] for folder in sorted(folders, key=rank)}


def _move_paths(value: Any, old: Path, new: Path) -> Any:
    if isinstance(value, list):
        return [_move_paths(item, old, new) for item in value]
    if not isinstance(value, dict):
        return value
    if "path" in value and ("editable" in value or Path(value["path"]).is_relative_to(old)):
        return {**value, "path": str(new / host.relative_path(value["path"], old))}
    return {key: _move_paths(item, old, new) for key, item in value.items()}
