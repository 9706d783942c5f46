"""Installs missing system packages on a machine that is thrown away, and demands them on any other."""

import functools
import os
from collections.abc import Sequence

from citasks.core.base import console, host, host_locks, network, process, providers
from citasks.core.base.errors import CitasksError
from citasks.parts.system_packages.keys import SystemPackages
from citasks.parts.system_packages.managers import Manager, find_manager

# The variable by which a provider says that it hosts this machine, and discards it after the job.
# The other providers document none. GitLab's CI_DISPOSABLE_ENVIRONMENT is set on self-hosted runners too.
THROWAWAY_SIGNS = {
    "github": ("RUNNER_ENVIRONMENT", "github-hosted"),
    "buildkite": ("BUILDKITE_COMPUTE_TYPE", "hosted"),
}
INSTALL_SECONDS = 3600


@functools.cache  # a command asks once, however many environments it makes
def provide(packages: SystemPackages, withheld: tuple[str, ...]) -> None:
    """Return once the host has the packages. Their installers do not see the `withheld` variables."""
    manager = find_manager()
    if manager is None or manager.name not in packages.lists:
        console.note(f"system packages: {describe(packages)}")
        return
    names = packages.lists[manager.name]
    if _may_install():
        _install_missing(manager, names, withheld)
    missing = manager.find_missing(names)
    if missing:
        raise CitasksError(
            f"This host lacks {', '.join(missing)}, which `system-packages` lists.",
            f"Run `{manager.spell_command(missing)}`.",
        )


def describe(packages: SystemPackages) -> str:
    """Say what `provide` would do on this host."""
    manager = find_manager()
    if manager is None:
        return f"not checked, as this host has none of apt, brew and choco ({packages})"
    if manager.name not in packages.lists:
        return f"not checked, as this host has {manager.name}, for which `system-packages` has no list"
    names = packages.lists[manager.name]
    wanted = f"{', '.join(names) or 'none'} from {manager.name}"
    missing = manager.find_missing(names)
    if not missing:
        return wanted
    if _may_install():
        return f"{wanted}; citasks will install {', '.join(missing)}"
    return f"{wanted}; the cell will stop until you run `{manager.spell_command(missing)}`"


def _may_install() -> bool:
    provider = providers.current().name
    if provider not in THROWAWAY_SIGNS or network.is_off():
        return False
    variable, value = THROWAWAY_SIGNS[provider]
    return os.environ.get(variable) == value


def _install_missing(manager: Manager, names: Sequence[str], withheld: Sequence[str]) -> None:
    """Look and install under one lock, so that cells which run side by side take turns."""
    lock_file = host_locks.open_or_create(host_locks.folder() / "system-packages", "lock file")
    with os.fdopen(lock_file) as lock:
        host.lock(lock.fileno())
        missing = manager.find_missing(names)
        if not missing:
            return
        console.say(f"installing {', '.join(missing)} with {manager.name}")
        sudo = ["sudo", "-n"] if manager.needs_sudo() else []
        for command in manager.unattended_commands(missing):
            process.run(
                [*sudo, *command],
                env={name: value for name, value in os.environ.items() if name not in withheld},
                timeout=INSTALL_SECONDS,
                doing="installing system packages",
                daemon=True,  # a package may start its server
                next_step=f"Check `system-packages.{manager.name}`, the network, and this user's rights.",
            )
