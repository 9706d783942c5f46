"""Finds docker or podman, and what must be known of it to write its command lines."""

import os
import shutil
from dataclasses import dataclass

from citasks.core.base import process
from citasks.core.base.errors import CitasksError

ENGINES = ("docker", "podman")
TIMEOUT = 120  # seconds, for a command that moves no image


@dataclass(frozen=True)
class Engine:
    program: str
    is_podman: bool = False
    rootless: bool = False  # root in its containers is the caller on the host


def find_engine(wanted: str | None, *, dry_run: bool = False) -> Engine:
    """Find the engine that is wanted, or else the first on PATH. A dry run needs none that works."""
    program = wanted or next(filter(shutil.which, ENGINES), "docker")
    if not shutil.which(program):
        if dry_run:
            return Engine(program, is_podman=program == "podman")
        raise CitasksError(
            f"Found no {wanted or ' or '.join(ENGINES)} on PATH.", "Install it, or put its folder on PATH."
        )
    # podman may be installed under the name of docker. It then prints "podman version" through a script, and
    # the name that it was called by through a link or as a copy. Docker itself prints "Docker version".
    version = "podman" if program == "podman" else process.run([program, "--version"], timeout=TIMEOUT).stdout
    if "podman" in version or version.startswith("docker version"):
        return Engine(program, is_podman=True, rootless=os.getuid() != 0)
    security = process.run(
        [program, "info", "--format={{.SecurityOptions}}"],
        timeout=TIMEOUT,
        check=not dry_run,
        next_step="Start Docker's daemon and check that this user may use it, or pass --engine podman.",
    )
    return Engine(program, rootless="rootless" in security.stdout)
