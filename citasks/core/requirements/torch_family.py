"""Knows which versions of torch and its companions belong together, and what old releases need."""

import datetime
import re

from packaging.version import Version

from citasks.core.base import torch_releases
from citasks.core.base.torch_releases import COMPANIONS
from citasks.core.base.version import release_numbers

FAMILY = ("torch", *COMPANIONS)
COMPILERS = ("triton", "pytorch-triton", "pytorch-triton-rocm", "triton-rocm")
NIGHTLY = dict.fromkeys(FAMILY, ">=0.4.dev0")  # admits pre-releases, but no companion that names no torch

_RUNTIME = re.compile(
    r"nvidia-(.+-cu\d+|cuda-.+|cu(blas|dnn|fft|file|rand|solver|sparse(lt)?)|nccl|nv(jitlink|shmem|tx))"
    r"|cuda-toolkit|rocm(-sdk-.+)?"
)
_NEEDS = (  # the first torch that is free of the bound, a package, and the bound
    ((2, 3), "numpy", "<2"),  # or else tensor.numpy() raises
    ((2, 2), "setuptools", "<70"),  # cpp_extension imports pkg_resources.packaging
    ((1, 11), "setuptools", "<59.6"),  # utils.tensorboard uses distutils.version without importing it
    ((1, 4), "pillow", "<7"),  # their torchvision imports PILLOW_VERSION
)


def candidates(torch: str, as_of: datetime.date | None = None) -> list[str]:
    """List what "1.12" or "1.12.0" may mean, best first. "2.17.*" leaves the patch release to uv."""
    if len(Version(torch).release) > 2:
        return [torch]
    known = torch_releases.matching(torch)[::-1]
    if not known or known[0] == torch_releases.releases()[-1]:  # the table may lack its later patches
        return [f"{torch}.*"]
    in_time = [release for release in known if as_of is None or release.date <= as_of.isoformat()]
    return [release.version for release in in_time or known]


def specifiers(version: str) -> dict[str, str]:
    """Return a specifier for each member of the family, given torch's version. A local tag stays on torch."""
    if ".dev" in version:
        return {**NIGHTLY, "torch": f"=={version}"}
    public = version.partition("+")[0]
    exact = next(
        (release.companions for release in torch_releases.releases() if release.version == public), {}
    )
    found = {name: f">={floor}" for name, floor in _floors(public).items()}
    return {"torch": f"=={version}", **found, **{name: f"=={pin}" for name, pin in exact.items()}}


def is_runtime(name: str) -> bool:
    """Say whether torch's builds bring this package. nvidia-ml-py and nvidia-dali are ordinary ones."""
    return name in COMPILERS or _RUNTIME.fullmatch(name) is not None


def extra_constraints(version: str) -> dict[str, str]:
    """Return the bounds on other packages that this torch needs and does not declare."""
    return {name: specifier for below, name, specifier in _NEEDS if release_numbers(version) < below}


def _floors(version: str) -> dict[str, str]:
    """Return a lower bound for each companion.

    The earliest ones name no torch, so without a bound a resolver would fall back on them in place of
    failing.
    """
    floors = dict.fromkeys(COMPANIONS, "0")
    for release in torch_releases.releases():
        if Version(release.version).release[:2] < release_numbers(version)[:2]:
            floors.update(release.companions)
    return floors
