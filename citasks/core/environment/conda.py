"""Creates a conda prefix with a Python and `conda-packages`.

Cells share it, each with its own packages on top.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from citasks.core.base import cache, console, files, host, network, process
from citasks.core.base.errors import CitasksError
from citasks.core.base.version import without_build
from citasks.core.environment import sdk

PROGRAMS = ("micromamba", "mamba", "conda")


def prefix(python: str, packages: Sequence[str], variables: Mapping[str, str], held: ExitStack) -> Path:
    """Return the prefix that has this Python and these packages, creating it the first time."""
    wanted = specifications(python, packages)
    with cache.open_entry("conda", f"py{python}-{files.digest(wanted)}", held) as entry:
        if not (entry.read() and host.python_in(entry.path).exists()):
            program = find_program()
            entry.clear()
            console.say(f"creating a conda environment with {', '.join(wanted)}")
            options = ["--override-channels", "--channel", "conda-forge"]
            if network.is_off():
                options.append("--offline")
            process.run(
                [program, "create", "--yes", "--quiet", "--prefix", entry.path, *options, *wanted],
                env=variables,
                timeout=None,
                doing="creating the conda environment",
                next_step="Check `conda-packages`. Name another channel as in nvidia::cuda-nvcc.",
            )
            entry.write({"packages": wanted})
    return entry.path


def specifications(python: str, packages: Sequence[str]) -> list[str]:
    build = ["python-freethreading"] if python.endswith("t") else []
    return [f"python={without_build(python)}", *build, *packages]


def find_program() -> str:
    for name in (*PROGRAMS, os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE")):
        found = shutil.which(name) if name else None
        if found:
            return found
    raise CitasksError(
        f'backend = "conda" needs one of {", ".join(PROGRAMS)}, and none is on PATH.', "Install micromamba."
    )


def activated(folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` after the prefix's activation scripts, which set CC, CUDA_HOME and the like."""
    path = os.pathsep.join([str(host.programs_in(folder)), variables.get("PATH", os.defpath)])
    active = {**variables, "PATH": path, "CONDA_PREFIX": str(folder), "CONDA_DEFAULT_ENV": str(folder)}
    scripts = sorted(folder.glob("etc/conda/activate.d/*.sh"))
    return sdk.sourced(scripts, active, strict=False) if scripts else active
