"""Gives each worker GPUs of its own, which no other citasks run on the host gets meanwhile."""

import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from citasks.core.base import console, host_locks
from citasks.core.base.errors import CitasksError
from citasks.core.base.gpu_vendors import VENDORS, VISIBILITY_VARIABLES, list_gpus
from citasks.core.base.gpu_vendors.base import Device
from citasks.parts.devices import locks

RETRY_SECONDS = (0.1, 0.3)  # uneven, so that two runs do not collide for ever


@dataclass(frozen=True)
class Lease:
    devices: tuple[Device, ...]
    descriptors: tuple[int, ...]  # a process that inherits these keeps the lease if we are killed

    @property
    def free_mib(self) -> int | None:
        """The memory that was free on the fullest of its GPUs, if that is known."""
        free = [gpu.memory_mib - (gpu.used_mib or 0) for gpu in self.devices if gpu.memory_mib]
        return min(free) if len(free) == len(self.devices) else None

    @property
    def variables(self) -> dict[str, str | None]:
        """What to set for the worker. None means unset."""
        # A citasks run inside the worker must not wait for the lease that it is running under.
        inner_locks = str(host_locks.folder() / "inner")
        return {**VENDORS[self.devices[0].vendor].exposing(self.devices), "CITASKS_LOCKS": inner_locks}


@contextmanager
def lease(
    per_worker: int, workers: int, variables: Mapping[str, str], *, timeout: float | None = None
) -> Iterator[list[Lease]]:
    """Yield between 1 and `workers` leases of `per_worker` visible GPUs each, as soon as there is one."""
    devices, started = _list_candidates(per_worker, variables), time.monotonic()
    leases = _wait_for_leases(devices, per_worker, workers, timeout)
    try:
        if time.monotonic() - started > RETRY_SECONDS[0]:  # the run that we waited for has freed its memory
            current = {gpu.id: gpu for gpu in list_gpus(variables)}
            leases = [
                replace(held, devices=tuple(current.get(gpu.id, gpu) for gpu in held.devices))
                for held in leases
            ]
        yield leases
    finally:
        for held in leases:
            for descriptor in held.descriptors:
                locks.release(descriptor)


def _list_candidates(per_worker: int, variables: Mapping[str, str]) -> list[Device]:
    """List the visible GPUs of the vendor that has the most, as a build of torch drives only one kind."""
    visible = list_gpus(variables, needed=True)
    devices = max(([gpu for gpu in visible if gpu.vendor == vendor] for vendor in VENDORS), key=len)
    if len(devices) < per_worker:
        limits = " ".join(f"{name}={variables[name]!r}" for name in VISIBILITY_VARIABLES if name in variables)
        visibility = f"visible with {limits}" if limits else "visible"
        raise CitasksError(
            f"Too few GPUs: {per_worker} needed, {len(devices)} {visibility}.",
            f"{'Widen that choice' if limits else 'Run this on a host that has enough'}, or lower `devices`. "
            "`python3 -m citasks devices` lists them.",
        )
    return devices


def _wait_for_leases(
    devices: Sequence[Device], per_worker: int, workers: int, timeout: float | None
) -> list[Lease]:
    """Wait for leases. Nothing is held while waiting, so two runs cannot each hold what the other needs."""
    started = time.monotonic()
    told = ""
    while not (leases := _take_free(devices, per_worker, workers)):
        owners = {device: locks.owner(device) for device in devices}
        busy = "".join(f"\n  {device}: {owner}" for device, owner in owners.items() if owner)
        if timeout is not None and time.monotonic() - started >= timeout:
            raise CitasksError(
                f"Waited {timeout:g} s in vain for {per_worker} of {len(devices)} GPUs. Leased:{busy}",
                "Try again when those runs have ended, or allow more time.",
            )
        if busy and busy != told:
            console.warn(f"waiting for {per_worker} of {len(devices)} GPUs. Leased:{busy}")
            told = busy
        time.sleep(random.uniform(*RETRY_SECONDS))
    return leases


def _take_free(devices: Sequence[Device], per_worker: int, workers: int) -> list[Lease]:
    taken: dict[Device, int] = {}
    kept = 0
    try:
        for device in devices:
            if len(taken) == per_worker * workers:
                break
            descriptor = locks.take(device)
            if descriptor is not None:
                taken[device] = descriptor
        kept = len(taken) - len(taken) % per_worker
    finally:
        for descriptor in list(taken.values())[kept:]:
            locks.release(descriptor)
    groups = [tuple(taken)[start : start + per_worker] for start in range(0, kept, per_worker)]
    return [Lease(group, tuple(taken[device] for device in group)) for group in groups]
