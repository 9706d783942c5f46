"""Tells which wheels an interpreter can use. Whether the system is new enough for one is left to uv."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging import tags

from citasks.core.base import process

_ASK = (
    "import platform, sys, sysconfig; "
    "flags = getattr(sys, 'abiflags', 't' if sysconfig.get_config_var('Py_GIL_DISABLED') else ''); "
    "system = sysconfig.get_platform(); "
    "print(sys.version_info[1], system, 'universal2' in system and platform.machine(), flags, sep=',')"
)


@dataclass(frozen=True)
class Target:
    minor: int
    abi_flags: str  # "m" up to Python 3.7, "t" if free-threaded
    system: str
    machine: str

    @classmethod
    def of(cls, python: Path, variables: Mapping[str, str]) -> "Target":
        answer = process.run([python, "-I", "-S", "-c", _ASK], env=variables, timeout=60).stdout
        minor, platform, running_on, flags = answer.strip().split(",")
        system, *_, machine = platform.split("-")
        return cls(int(minor), flags, system, running_on if machine == "universal2" else machine)

    def __str__(self) -> str:
        free_threaded = "t" if "t" in self.abi_flags else ""
        return f"Python 3.{self.minor}{free_threaded} on {self.system} {self.machine}"

    def fits(self, file: str) -> bool:
        if not file.endswith(".whl"):
            return True
        return any(
            (tag.interpreter, tag.abi) in self._pythons and self._runs_on(tag.platform)
            for tag in tags.parse_tag("-".join(file.removesuffix(".whl").split("-")[-3:]))
        )

    def _runs_on(self, platform: str) -> bool:
        return platform == "any" or (
            self.system in platform and platform.endswith((self.machine, "universal2"))
        )

    @cached_property
    def _pythons(self) -> set[tuple[str, str]]:
        version, name = (3, self.minor), f"cp3{self.minor}"
        abis = [name + self.abi_flags, name + self.abi_flags.replace("d", "")]
        found = (*tags.cpython_tags(version, abis, ["any"]), *tags.compatible_tags(version, name, ["any"]))
        return {(tag.interpreter, tag.abi) for tag in found}
