"""Tells whether an environment that was made earlier still holds. It only reads, and uses no network."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from citasks.core.base import cache, console, files
from citasks.core.base.masking import without_credentials
from citasks.core.environment import installed_wheels, post_install
from citasks.core.environment.install import installation_key
from citasks.core.environment.lock import Lock
from citasks.core.environment.prove import ProbeResult
from citasks.core.environment.recipe import LocalPackage, Recipe
from citasks.core.environment.resolve import fingerprints, resolution_key
from citasks.core.environment.uv_request import uv_input
from citasks.core.environment.watch import listing
from citasks.core.environment.wheel_metadata import Wheel


class Stale(Enum):
    """What must be installed again."""

    NOTHING = auto()
    WHEELS = auto()
    EVERYTHING = auto()


@dataclass(frozen=True)
class Stamp:
    """What a proven environment was made from, and what the proof found. Its lock is in its name."""

    settings: str
    requires: str  # the wheels' names and dependencies
    wheels: dict[str, str]  # the fingerprint of each
    outlines: list[str]  # of the wheels
    listing: str  # of site-packages
    ignored: str  # the files that git ignores, as `post-install` left them
    began_at: float  # of the run that fingerprinted the ignored files
    probed: dict[str, Any]
    installed_at: float

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        settings: str,
        local: Sequence[LocalPackage],
        facts: ProbeResult,
        installed_at: float,
    ) -> "Stamp":
        return cls(
            settings=settings,
            requires=_requires_key(recipe, local),
            wheels={wheel.name: wheel.fingerprint for _, wheel in local if wheel},
            outlines=[wheel.outline for _, wheel in local if wheel],
            listing=files.digest(listing(facts.sites)),
            ignored=post_install.ignored_key(recipe, recipe.started),
            began_at=recipe.started,
            probed=asdict(facts),
            installed_at=installed_at,
        )

    def __post_init__(self) -> None:
        ProbeResult(**self.probed)  # a stamp of another shape raises, and so counts as none

    @property
    def facts(self) -> ProbeResult:
        return ProbeResult(**self.probed)

    def outdated(self, local: Sequence[LocalPackage]) -> list[Wheel]:
        return [wheel for _, wheel in local if wheel and self.wheels.get(wheel.name) != wheel.fingerprint]


def staleness(stamp: Stamp | None, recipe: Recipe, local: Sequence[LocalPackage]) -> Stale:
    """Compare the stamp of an intact environment with the local packages."""
    if stamp is None or stamp.requires != _requires_key(recipe, local):
        return Stale.EVERYTHING
    if not stamp.outdated(local):
        return Stale.NOTHING
    return Stale.EVERYTHING if recipe.cell.settings.post_install else Stale.WHEELS


def intact_stamp(recipe: Recipe, entry: cache.Entry, python: Path, settings: str) -> Stamp | None:
    """Return the environment's stamp if it still holds, without the wheels that were touched since."""
    stamp = entry.read_as(Stamp)
    if stamp is None or stamp.settings != settings or not python.exists():
        return None
    if recipe.is_to_remake(stamp.installed_at):
        return None
    if stamp.listing != files.digest(listing(stamp.facts.sites)):
        console.say("the environment was changed since it was proven")
        return None
    if stamp.ignored != post_install.ignored_key(recipe, stamp.began_at):
        console.say(
            "`post-install` can read ignored files, and one has changed. Outputs belong in `artifacts`."
        )
        return None
    untouched = {
        name: stamp.wheels[name] for name in stamp.wheels if not installed_wheels.touched(entry, name)
    }
    return replace(stamp, wheels=untouched)


def settings_key(recipe: Recipe, lock: Lock) -> str:
    settings, lines = recipe.cell.settings, recipe.requested.lines
    keys: list[object] = [installation_key(recipe, lock), settings.package, settings.imports, settings.drop]
    keys += [recipe.editable and lock.digest]
    if settings.post_install:  # it sees the constraints
        keys += [settings.post_install, post_install.sources_key(recipe)]
        keys += [uv_input(line) for line in lines if line.constraint]
    if recipe.uses_existing_packages:  # it has no lock to stand for what was asked
        plain = replace(recipe, build_tools=None, torch_builds=(), indirect=())
        keys += [resolution_key(plain, plain.request()), settings.uninstall]
        keys += [recipe.saved and recipe.saved.lock.digest]
    return files.digest(keys)


def _requires_key(recipe: Recipe, local: Sequence[LocalPackage]) -> str:
    names = sorted(wheel.name for _, wheel in local if wheel)
    if not recipe.uses_existing_packages:
        return files.digest(names)
    lines = recipe.request(local).lines
    return files.digest(names, without_credentials(str([*map(uv_input, lines)])), fingerprints(recipe, lines))
