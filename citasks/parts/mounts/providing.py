"""Mounts what a cell's suites need, for as long as the cell runs."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from citasks.core.base.errors import CitasksError, UsageError, did_you_mean
from citasks.core.cell_run import CellRun
from citasks.core.config.model import Cell
from citasks.core.config.suites import Suite
from citasks.core.runner.clean import refuse_overlap
from citasks.core.runner.job import SuiteJob
from citasks.parts.mounts.keys import mounts_for, mounts_of
from citasks.parts.mounts.lifetime import mounted, remove_leftovers
from citasks.parts.mounts.mounting import target_of


class Mounts(ExitStack):
    """The mounts of one run of a cell. It first removes a killed run's, and at last gives up its own."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self._root = cell.root
        self._mounts = mounts_of(cell)
        remove_leftovers(self._mounts.values(), cell.root)

    def provide(self, name: str) -> Path:
        if name not in self._mounts:
            raise UsageError(f"There is no [tool.citasks.mounts.{name}].", did_you_mean(name, self._mounts))
        return self.enter_context(mounted(self._mounts[name], self._root))

    def provide_requirements(self, suite: Suite) -> None:
        """Mount early for a suite that has requirements of its own, as a mount may hold them."""
        for name in mounts_for(suite) if suite.has_own_environment else ():
            self.provide(name)


def with_mounts(run: CellRun, job: SuiteJob) -> SuiteJob:
    """Mount the suite's mounts, and keep `clean` away from those of all suites."""
    job.additions.protectors.append(partial(_refuse_mounts, run.cell))
    mounts = run.shared(Mounts)
    return job.filled({f"mounts.{name}": str(mounts.provide(name)) for name in mounts_for(job.suite)})


def _refuse_mounts(cell: Cell, matched: Collection[Path], locks: ExitStack) -> set[Path]:
    for mount in mounts_of(cell).values():
        folders = []
        with suppress(CitasksError):  # its variables are not set, so it is not mounted
            target = target_of(mount.required(f"mounts.{mount.name}", "target"), cell.root)
            folders = [target, target.resolve()] if target.is_symlink() else [target]
        for path in matched:
            for folder in folders:
                refuse_overlap(path, cell.root, folder, f"the mount {mount.name}")
    return set()
