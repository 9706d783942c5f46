"""Gives each worker its share of the host: cores, leased GPUs, and turns at the memory of a shared GPU."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from citasks import console
from citasks.gpu_vendors import VENDORS
from citasks.hardware.cores import usable_cores, visible_cores
from citasks.suites.job import Cancelled, SuiteJob

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(eq=False)
class Reservation:
    mib: float
    had_company: bool = False


class GpuMemory:
    """Admits tests to a lease's GPUs while their memory fits. They go in turn, so none starves."""

    def __init__(self, mib: int) -> None:
        self._mib = mib
        self._changed = threading.Condition()
        self._waiting: list[Reservation] = []
        self._running: list[Reservation] = []

    @contextmanager
    def reserve(self, mib: float, cancel: threading.Event) -> Iterator[Reservation]:
        """Wait for room. A test that needs more than there is runs alone."""
        ours = Reservation(mib)
        with self._changed:
            self._waiting.append(ours)
            while not self._changed.wait_for(lambda: self._is_due(ours), timeout=0.1):
                if cancel.is_set():
                    raise Cancelled
            self._running.append(self._waiting.pop(0))
            for each in self._running:
                each.had_company |= len(self._running) > 1
            self._changed.notify_all()
        try:
            yield ours
        finally:
            with self._changed:
                self._running.remove(ours)
                self._changed.notify_all()

    def _is_due(self, ours: Reservation) -> bool:
        fits = sum(each.mib for each in (ours, *self._running)) <= self._mib
        return self._waiting[0] is ours and (fits or not self._running)


@dataclass(frozen=True)
class Seat:
    variables: Mapping[str, str]
    shares_gpu: bool  # with other workers
    gpu_memory: GpuMemory | None = None  # if they take turns at it


@contextmanager
def take_seats(job: SuiteJob) -> Iterator[tuple[list[Seat], tuple[int, ...]]]:
    """Yield a seat for each worker, and the devices' locks.

    With `devices`, only workers that got GPUs count, unless `gpu-memory` lets them share.
    """
    suite = job.suite
    if not suite.devices:
        yield [Seat(_with_defaults(job, suite.workers), suite.workers > 1)] * suite.workers, ()
        return
    from citasks.hardware.leases import lease

    with lease(suite.gpus_per_worker, suite.workers, job.variables, timeout=suite.timeout) as leases:
        workers = suite.workers if suite.gpu_memory else len(leases)
        seats, shared = [], _with_defaults(job, workers)
        for each in leases:
            variables = {
                name: value for name, value in {**shared, **each.variables}.items() if value is not None
            }
            is_shared = workers > len(leases)
            if is_shared and each.free_mib is None:
                console.warn(f"the memory of {each.devices[0]} is not known, so it runs one test at a time")
            seats.append(Seat(variables, is_shared, GpuMemory(each.free_mib or 0) if is_shared else None))
        locks = tuple(descriptor for each in leases for descriptor in each.descriptors)
        yield [seats[worker % len(seats)] for worker in range(workers)], locks


def _with_defaults(job: SuiteJob, workers: int) -> dict[str, str]:
    defaults: dict[str, str] = {}
    cores = usable_cores()
    share = cores // (workers * (job.suite.ranks or 1))
    if share < visible_cores() and not any(name in job.variables for name in THREAD_VARIABLES):
        defaults |= dict.fromkeys(THREAD_VARIABLES, str(share or 1))
    if job.suite.has_workers:
        defaults["MASTER_ADDR"] = "127.0.0.1"
        for vendor in VENDORS.values() if job.suite.isolate else ():
            defaults |= vendor.fork_variables
    elif cores < visible_cores():
        defaults["PYTEST_XDIST_AUTO_NUM_WORKERS"] = str(cores)
    wanted = {name: value for name, value in defaults.items() if name not in job.suite.unset}
    return {**wanted, **job.variables}
