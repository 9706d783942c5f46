"""Counts the CPU cores that this process may use."""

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
    return min([visible_cores(), *(math.ceil(quota) for quota in _quotas(root) if quota > 0)])


def _quotas(root: Path) -> Iterator[float]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                # A container may have its own group mounted at the top, so the parents count too.
                for level in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                    yield _quota(root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level)


def _quota(folder: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
        with suppress(OSError, ValueError):  # "max" is no limit
            allowed, period = " ".join((folder / name).read_text() for name in names).split()
            return int(allowed) / int(period)
    return 0
