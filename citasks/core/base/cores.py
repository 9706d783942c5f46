"""Counts the CPU cores and the memory that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def visible_cores() -> int:
    """Count them as OpenMP and xdist do, which in a container is all of the host's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores(root: Path = Path("/")) -> int:
    """Count them within the quota of each control group that this process is in."""
    quotas = map(_quota, _list_control_groups(root, "cpu"))
    return min([visible_cores(), *(math.ceil(quota) for quota in quotas if quota > 0)])


def usable_memory(root: Path = Path("/")) -> int:
    """Return the bytes that are free, within the limit of each control group that this process is in."""
    import psutil

    limits = [psutil.virtual_memory().available]
    for folder in _list_control_groups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):  # versions 2 and 1
            with suppress(OSError, ValueError):  # "max" is no limit
                limits.append(int((folder / name).read_text()))
    return int(min(limits))


def _list_control_groups(root: Path, controller: str) -> Iterator[Path]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                # A container may have its own group mounted at the top, so the parents count too.
                for level in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                    yield root / "sys/fs/cgroup" / (controller if controllers else "") / level


def _quota(folder: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
        with suppress(OSError, ValueError):  # "max" is no limit
            allowed, period = " ".join((folder / name).read_text() for name in names).split()
            return int(allowed) / int(period)
    return 0
