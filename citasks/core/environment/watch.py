"""Notices when a suite or a step installs over what was proven."""

import csv
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path

from citasks.core.base.errors import CitasksError
from citasks.core.config.model import Cell
from citasks.core.environment.prove import ProbeResult, probe, prove
from citasks.core.environment.untracked import TEST_FOLDERS
from citasks.core.requirements.torch_family import FAMILY

METADATA = (".dist-info", ".egg-info", ".pth")

Listing = dict[str, int]


def listing(sites: Sequence[str]) -> Listing:
    """List site-packages, with the times of its metadata. This changes with any install or removal."""
    return {
        entry.path: entry.stat(follow_symlinks=False).st_mtime_ns if entry.name.endswith(METADATA) else 0
        for site in filter(os.path.isdir, sites)
        for entry in os.scandir(site)
        if entry.name != "__pycache__"
    }


def _overwritten(proven: Iterable[str], added: Iterable[str]) -> Iterator[str]:
    """Name the added packages that bring other code to a proven one's files, as onnxruntime-gpu does."""
    new = {path: _code_of(path) for path in added}
    if not new:
        return
    for old in proven:
        code = _code_of(old)
        for path, brought in new.items():
            shared = sorted(brought.keys() & code.keys())
            lost = [name for name in shared if not code[name] or code[name] != brought[name]]
            if lost:
                yield f"{Path(path).stem} wrote over {lost[0]} of {Path(old).stem}"


def _code_of(metadata: str) -> dict[str, str]:
    """Read the hashes of a package's modules from its RECORD. A hash may be empty."""
    rows = csv.reader((PathDistribution(Path(metadata)).read_text("RECORD") or "").splitlines())
    code = (row for row in rows if row[1:] and row[0].endswith((".py", ".so", ".pyd")))
    return {row[0]: row[1] for row in code if not row[0].startswith(TEST_FOLDERS)}


class Watch:
    """What an environment held when it was proven for `cell`, or, without one, when it was found."""

    def __init__(
        self, cell: Cell | None, python: Path, variables: Mapping[str, str], facts: ProbeResult
    ) -> None:
        self._cell = cell
        self._python = python
        self._variables = variables
        self._facts = facts
        self._proven = self._accepted = listing(facts.sites)

    def check(self) -> None:
        """Raise if a package has been replaced or removed. Others may be added, if the proof still holds."""
        current = listing(self._facts.sites)
        if current == self._accepted:
            return
        before, after = self._facts.packages, probe(self._python, self._variables).packages
        changes = [
            f"{name} {version} is now {after.get(name, 'gone')}"
            for name, version in before.items()
            if after.get(name) != version
        ]
        again = [
            Path(path).stem
            for path, time in self._proven.items()
            if path.endswith("-info") and current.get(path) != time
        ]
        changes = changes or [f"{name} was installed anew" for name in again]
        changes = changes or list(_overwritten(self._proven, current.keys() - self._proven))
        if changes:
            raise CitasksError(
                f"The environment was changed after it was proven: {', '.join(changes[:20])}.",
                "A suite, a test or a step installed over it. Give that suite `requirements` of its own, "
                "or use `pin` or `post-install`.",
            )
        if self._cell:
            family = {name: version for name, version in before.items() if name in FAMILY}
            prove(self._cell, self._python, self._variables, family, ())
        self._accepted = current
