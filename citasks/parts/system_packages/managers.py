"""The package managers: how each is asked what it has, and told to install."""

import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence

from citasks.core.base import host, process

QUERY_SECONDS = 120


class Manager(ABC):
    name: str  # its key in `system-packages`
    program: str
    needs_root = False

    @abstractmethod
    def find_missing(self, names: Sequence[str]) -> list[str]:
        """Return those of the packages that are not installed. This changes nothing."""

    @abstractmethod
    def unattended_commands(self, names: Sequence[str]) -> list[list[str]]:
        """Return the commands that install the packages without asking anything."""

    def spell_command(self, names: Sequence[str]) -> str:
        """Spell the command with which a person installs the packages."""
        sudo = ["sudo"] if self.needs_sudo() else []
        return process.show([*sudo, self.program, "install", *names])

    def needs_sudo(self) -> bool:
        return self.needs_root and host.user_id() != 0


class Apt(Manager):
    name = "apt"
    program = "apt-get"
    needs_root = True

    def find_missing(self, names: Sequence[str]) -> list[str]:
        row_format = "${Package}\t${db:Status-Status}\t${Architecture}\t${Provides}\n"
        listing = process.run(["dpkg-query", "--show", f"--showformat={row_format}"], timeout=QUERY_SECONDS)
        rows = [line.split("\t") for line in listing.stdout.splitlines()]
        native = {architecture for package, _, architecture, _ in rows if package == "dpkg"}
        present = set()
        for package, status, architecture, provides in rows:
            # dpkg also lists what was removed or half installed, and libraries for other processors.
            if status in ("installed", "triggers-pending") and architecture in ("all", *native):
                virtual_packages = re.findall(r"(?:^|, )([^\s,]+)", provides)
                present.update([package, *virtual_packages])
        return [name for name in names if name not in present]

    def unattended_commands(self, names: Sequence[str]) -> list[list[str]]:
        settings = [
            "Acquire::Retries=3",
            "APT::Cmd::Pattern-Only=true",  # or an unknown name with a dot is taken for a regular expression
            "DPkg::Lock::Timeout=300",  # a machine that has just started may be updating itself
            "DPkg::Options::=--force-confold",
        ]
        # sudo drops variables, so `env` sets this one behind it.
        apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]
        apt += [f"--option={setting}" for setting in settings]
        return [[*apt, "update"], [*apt, "install", "--no-install-recommends", *names]]


class Brew(Manager):
    name = program = "brew"

    def find_missing(self, names: Sequence[str]) -> list[str]:
        # One at a time, since only brew knows which formula or cask an alias stands for.
        return [
            name
            for name in names
            if not process.run(["brew", "list", name], timeout=QUERY_SECONDS, check=False).ok
        ]

    def unattended_commands(self, names: Sequence[str]) -> list[list[str]]:
        return [["env", "NONINTERACTIVE=1", "brew", "install", *names]]


class Choco(Manager):
    name = program = "choco"

    def find_missing(self, names: Sequence[str]) -> list[str]:
        listing = process.run(["choco", "list", "--limit-output"], timeout=QUERY_SECONDS)
        present = {line.partition("|")[0].lower() for line in listing.stdout.splitlines()}
        return [name for name in names if name.lower() not in present]

    def unattended_commands(self, names: Sequence[str]) -> list[list[str]]:
        # An installer that has succeeded may still ask for a restart, by its exit code.
        return [["choco", "install", "--yes", "--no-progress", "--ignore-package-exit-codes", *names]]


def find_manager() -> Manager | None:
    """Return the host's own package manager. Linux may have brew too, but that list is written for macOS."""
    return next((manager for manager in (Apt(), Brew(), Choco()) if shutil.which(manager.program)), None)
