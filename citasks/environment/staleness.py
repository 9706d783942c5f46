"""Tells whether an environment that was made earlier still holds. It only reads, and uses no network."""

import os
from dataclasses import asdict, dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from citasks import console, files
from citasks.environment.install import installation_key
from citasks.environment.prove import Facts
from citasks.environment.recipe import Recipe
from citasks.environment.resolve import resolution_key
from citasks.environment.sources import fingerprint
from citasks.environment.uv import Request, uv_input
from citasks.environment.watch import listing
from citasks.environment.wheel_metadata import Wheel


class Stale(Enum):
    """What must be installed again."""

    NOTHING = auto()
    WHEEL = auto()
    EVERYTHING = auto()


@dataclass(frozen=True)
class Stamp:
    """What a proven environment was made from, and what the proof found. Its lock is in its name."""

    settings: str
    requires: str  # the wheel's name and dependencies
    wheel: str
    listing: str  # of site-packages
    probed: dict[str, Any]
    installed_at: float

    @classmethod
    def of(cls, recipe: Recipe, wheel: Wheel | None, facts: Facts, installed_at: float) -> "Stamp":
        return cls(
            settings=_settings_key(recipe),
            requires=_requires_key(recipe, wheel),
            wheel=wheel.fingerprint if wheel else "",
            listing=files.digest(listing(facts.sites)),
            probed=asdict(facts),
            installed_at=installed_at,
        )

    @property
    def facts(self) -> Facts:
        return Facts(**self.probed)


def staleness(stamp: Stamp | None, recipe: Recipe, python: Path, wheel: Wheel | None) -> Stale:
    if stamp is None or stamp.requires != _requires_key(recipe, wheel):
        return Stale.EVERYTHING
    if not is_intact(stamp, recipe, python, recipe.request(wheel)):
        return Stale.EVERYTHING
    if stamp.wheel == (wheel.fingerprint if wheel else ""):
        return Stale.NOTHING
    return Stale.EVERYTHING if recipe.cell.settings.post_install else Stale.WHEEL


def is_intact(stamp: Stamp, recipe: Recipe, python: Path, request: Request) -> bool:
    """Say whether the environment still holds, leaving the project's wheel aside."""
    if stamp.settings != _settings_key(recipe) or not python.exists():
        return False
    if stamp.listing != files.digest(listing(stamp.facts.sites)):
        console.say("the environment was changed since it was proven")
        return False
    return not (recipe.uses_existing_packages and recipe.is_due(request, stamp.installed_at))


def _settings_key(recipe: Recipe) -> str:
    cell, settings, lines = recipe.cell, recipe.cell.settings, recipe.requested.lines
    keys: list[object] = [installation_key(recipe), settings.package, settings.imports, settings.drop]
    if settings.post_install:  # it sees the constraints, and an edit to a script of it must run it again
        paths = (cell.root / word for command in settings.post_install for word in command)
        scripts = [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (a word may be too long)
        keys += [settings.post_install, [fingerprint(script, cell) for script in scripts]]
        keys += [uv_input(line) for line in lines if line.constraint]
    if recipe.uses_existing_packages:  # it has no lock to stand for what was asked
        keys += [resolution_key(replace(recipe, build_tools=None), Request(lines)), settings.uninstall]
    return files.digest(keys)


def _requires_key(recipe: Recipe, wheel: Wheel | None) -> str:
    return files.digest(wheel and wheel.name, [line.text for line in recipe.required_by(wheel)])
