"""Leases GPUs to a suite's workers, which take turns at the memory of one that they share."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from citasks.core.base import console, masking
from citasks.core.base.results import Case, Outcome
from citasks.core.runner.additions import WorkerResources
from citasks.core.runner.events import joined
from citasks.core.runner.job import Cancelled, SuiteJob
from citasks.core.runner.worker_resources import count_workers
from citasks.parts.devices.keys import LeaseKeys
from citasks.parts.devices.leases import lease

CONTEXT_MIB = 1024  # that a process takes on a GPU beside its tensors
SLACK = 1.25  # for what torch reserves beyond them
COMPANY_NOTE = (
    "The test shared its GPU. Raise `gpu-memory`, or set `retries`: with `isolate`, a retry has it to itself."
)

_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemoryError|_ALLOC_FAILED|RESOURCE_EXHAUSTED", re.IGNORECASE)


@contextmanager
def with_leases(job: SuiteJob) -> Iterator[SuiteJob]:
    """Give the workers their GPUs. Only those that get some count, unless `gpu-memory` lets them share."""
    suite, keys = job.suite, LeaseKeys.of(job.suite)
    started = time.monotonic()
    wanted = count_workers(suite)
    with lease(keys.devices, wanted, job.variables, timeout=suite.timeout) as leases:
        job.additions.waited_seconds += time.monotonic() - started
        workers = wanted if keys.gpu_memory else len(leases)
        resources: list[WorkerResources] = []
        for held in leases:
            job.additions.locks += held.descriptors
            models = tuple((gpu.name, gpu.architecture, gpu.memory_mib) for gpu in held.devices)
            if workers == len(leases):
                resources.append(WorkerResources(held.variables, models))
                continue
            if held.free_mib is None:
                console.warn(f"the memory of {held.devices[0]} is not known, so it runs one test at a time")
            memory = GpuMemory(held.free_mib or 0)
            peaks = job.additions.gpu_peaks
            resources.append(
                SharedGpus(held.variables, models, memory=memory, declared=keys.gpu_memory, peaks=peaks)
            )
        job.additions.workers = [resources[worker % len(resources)] for worker in range(workers)]
        yield job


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
            for reservation in self._running:
                reservation.had_company |= len(self._running) > 1
            self._changed.notify_all()
        try:
            yield ours
        finally:
            with self._changed:
                self._running.remove(ours)
                self._changed.notify_all()

    def _is_due(self, ours: Reservation) -> bool:
        fits = sum(reservation.mib for reservation in (ours, *self._running)) <= self._mib
        return self._waiting[0] is ours and (fits or not self._running)


@dataclass(frozen=True, kw_only=True)
class SharedGpus(WorkerResources):
    shares_gpu: bool = True
    memory: GpuMemory
    declared: object  # the suite's `gpu-memory`
    peaks: Mapping[str, float]

    @contextmanager
    def take_turn(
        self, test: str, cancel: threading.Event, *, is_retry: bool
    ) -> Iterator[Callable[[Case], Case]]:
        # A retry gets the whole GPU, as the failure may have come from sharing.
        with self.memory.reserve(math.inf if is_retry else self._estimate_need(test), cancel) as reservation:
            yield lambda case: _blame_company(case) if reservation.had_company else case

    def _estimate_need(self, test: str) -> float:
        """Return the MiB to reserve. Under "auto", a test that was never measured runs alone."""
        peak = self.peaks.get(masking.mask(test))
        if isinstance(self.declared, int | float):
            return max(self.declared * 1024, peak or 0)
        return math.inf if peak is None else peak * SLACK + CONTEXT_MIB


def _blame_company(case: Case) -> Case:
    if not _ran_out_of_memory(case):
        return case
    # Otherwise an `xfail` mark would take the shortage for the failure that it expects.
    outcome = case.outcome if case.outcome.is_bad else Outcome.ERROR
    return replace(case, outcome=outcome, detail=joined(case.detail, COMPANY_NOTE))


def _ran_out_of_memory(case: Case) -> bool:
    errors = re.findall(r"^E  .*", case.detail, re.MULTILINE)  # the other lines are the test's source
    text = "\n".join([case.message, *errors, case.output[-20_000:]])
    return case.outcome is not Outcome.PASSED and bool(_OUT_OF_MEMORY.search(text))
