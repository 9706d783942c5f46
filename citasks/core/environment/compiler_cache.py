"""Sends a build's compilers through ccache or sccache, where one of them is on PATH."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from citasks.core.base import cache, host

# Debian's Python calls x86_64-linux-gnu-gcc, for example, and a project may ask for g++-12.
COMPILER = re.compile(r"(.+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-\d+)?")


def find(variables: Mapping[str, str]) -> str | None:
    path = variables.get("PATH", os.defpath)
    return shutil.which("ccache", path=path) or shutil.which("sccache", path=path)


def enabled(variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Put scripts in `folder` that stand in for the compilers, and return the variables that lead to them.

    CC="ccache gcc" would not do, as setuptools and torch take that variable's first word for the compiler.
    """
    variables, program = dict(variables), find(variables)
    if not (program and host.HAS_SHELL_SCRIPTS):
        return variables
    path = variables["PATH"]
    names = {name for place in filter(_can_list, path.split(os.pathsep)) for name in os.listdir(place)}  # noqa: PTH208
    for name in filter(COMPILER.fullmatch, names):
        _write_stand_in(folder / name, program, shutil.which(name, path=path))
    for name in ("CC", "CXX"):
        compiler = Path(variables.get(name, ""))
        script = folder / name / compiler.name
        if compiler.is_absolute() and _write_stand_in(script, program, shutil.which(compiler)):
            variables[name] = str(script)
    defaults = dict.fromkeys(("CMAKE_CUDA_COMPILER_LAUNCHER", "CMAKE_HIP_COMPILER_LAUNCHER"), program)
    nvcc = _find_nvcc_of_torch(variables)
    if nvcc:
        defaults["PYTORCH_NVCC"] = shlex.join([program, nvcc])
    if Path(program).name == "sccache":
        defaults["RUSTC_WRAPPER"] = program
    if not os.access(variables.get("HOME", ""), os.W_OK):  # either would fail for want of its own folder
        defaults |= {name: str(cache.folder(name.lower())) for name in ("CCACHE_DIR", "SCCACHE_DIR")}
    return {**defaults, **variables, "PATH": os.pathsep.join([str(folder), path])}


def _can_list(folder: str) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK)  # noqa: PTH112 (pathlib raises if it is closed)


def _write_stand_in(script: Path, program: str, compiler: str | None) -> bool:
    """Write a script that calls `compiler` through `program`, unless it is a link to that already."""
    if not compiler or Path(compiler).resolve().name in ("ccache", "sccache"):
        return False
    # Meson and others call the cache themselves. It then knows the compiler by this script's content or time.
    status = Path(compiler).stat()
    lines = [
        "#!/bin/sh",
        f"# {status.st_size} {status.st_mtime_ns}",
        "PATH=${PATH#*/compilers:}  # a compiler may itself be a script that looks for the next of its name",
        f'exec {shlex.join([program, compiler])} "$@"',
    ]
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_bytes(os.fsencode("\n".join([*lines, ""])))
    script.chmod(0o755)
    os.utime(script, ns=(status.st_atime_ns, status.st_mtime_ns))
    return True


def _find_nvcc_of_torch(variables: Mapping[str, str]) -> str | None:
    """Find nvcc in the order that torch does. With ROCm, PYTORCH_NVCC would take the place of hipcc."""
    if shutil.which("hipcc", path=f"{variables['PATH']}:{variables.get('ROCM_HOME', '/opt/rocm')}/bin"):
        return None
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    return shutil.which("nvcc", path=f"{home}/bin" if home else f"{variables['PATH']}:/usr/local/cuda/bin")
