"""Makes an environment from its recipe, and tells whether one that was made earlier still holds."""

import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from citasks import console, files, process
from citasks.environment import bytecode, entries, proof, resolution, targets, uv, wheels, wishes
from citasks.environment.entries import Stamp
from citasks.environment.recipe import Recipe
from citasks.environment.resolution import Resolution
from citasks.environment.uv import Request
from citasks.environment.wheels import Wheel
from citasks.requirements import adjust, pyproject
from citasks.requirements.lines import RequirementLine, parse


class Installation:
    def __init__(self, recipe: Recipe, refresh: bool) -> None:
        self._recipe = recipe
        self._refresh = refresh
        self._keys = {"dependencies": recipe.dependencies_key(), "wheel": recipe.wheel_key()}
        self._target = targets.target_for(recipe, refresh)
        self._torch_first = wheels.needs_torch_first(recipe.cell)
        self._kept: Stamp | None = None  # the old stamp, if all but the wheel is still right
        self._created = False
        self.is_new = False

    def is_current(self, stamp: Stamp) -> bool:
        recipe = self._recipe
        if stamp["dependencies"] != self._keys["dependencies"] or not recipe.python.exists():
            return False
        if stamp["signature"] != proof.signature(stamp["facts"]["sites"]):
            console.say("the environment was changed since it was proven")
            return False
        if not self._still_resolves(stamp):
            return False
        self._kept = stamp
        return stamp["wheel"] == self._keys["wheel"] and wheels.is_valid(stamp["valid_for"], recipe.sources)

    def make(self) -> Stamp:
        """The stamp goes first and comes back last, so an interrupted installation is never reused."""
        recipe = self._recipe
        entries.unstamp(recipe.entry)
        with ExitStack() as held:
            wheel, torch = self._provide_wheel(held)
            if wheel:
                wheels.check_package(wheel, recipe.cell)
            requires = self._required_by(wheel) if wheel else []
            wanted = self._wanted(requires, wheel.name if wheel else "")
            resolved = self._install_dependencies(wanted, requires, torch)
            if wheel:
                recipe.uv.install_wheel(wheel.path)
        self._post_install(resolved)
        facts = self._prove(resolved)
        if wheel and recipe.cell.settings.post_install:
            proof.check_still_installed(wheel.path, facts)
        self.is_new, self._kept, self._created = True, None, False
        return {
            **self._keys,
            "project": wheel.name if wheel else "",
            "requires": [line.text for line in requires],
            "valid_for": wheel.valid_for if wheel else "",
            "pins": resolved.pins,
            "made": resolved.made,
            "facts": asdict(facts),
            "signature": proof.signature(facts.sites),
            "warnings": self._warnings(wanted, facts),
        }

    def keep_bytecode(self, stamp: Stamp) -> None:
        if self.is_new and not self._recipe.in_place:
            bytecode.save(self._bytecode_key(stamp["pins"]), targets.site_packages(self._recipe))

    def _still_resolves(self, stamp: Stamp) -> bool:
        """A resolution that is due is made again, and often comes out the same."""
        recipe = self._recipe
        wanted = self._wanted([parse(text, "wheel") for text in stamp["requires"]], stamp["project"])
        moving = recipe.cell.torch == "nightly" or any(map(wishes.is_moving, wanted.lines))
        if not (self._refresh or moving or time.time() - stamp["made"] > resolution.KEPT_SECONDS):
            return True
        if not isinstance(self._target, targets.Exact) or any(map(wishes.is_branch_archive, wanted.lines)):
            return False
        torch = recipe.torch
        if self._torch_first:
            torch = self._target.resolve(self._for_build(), torch).torch
        resolved = self._target.resolve(wanted, torch)
        if resolved.pins == stamp["pins"]:
            entries.write_stamp(recipe.entry, {**stamp, "made": resolved.made})
        return bool(resolved.pins == stamp["pins"])

    def _provide_wheel(self, held: ExitStack) -> tuple[Wheel | None, str]:
        """The wheel, and the version of torch if that had to be settled first."""
        recipe, torch, key = self._recipe, self._recipe.torch, self._keys["wheel"]
        uv = replace(recipe.uv, python=recipe.base.path)
        if self._torch_first:
            self._create()
            # In a cell that names no torch, the requirements decide it.
            first = self._for_build() if recipe.cell.torch else self._wanted([], "")
            torch = self._target.fill(first, torch).torch
            uv = replace(recipe.uv, isolated=False)
            key = files.digest(key, torch, recipe.cell.build)
        if recipe.sources is None:
            return wheels.read(recipe.prebuilt) if recipe.prebuilt else None, torch

        def build(source: Path, into: Path) -> None:
            if not uv.isolated:  # a setup.py that imports torch often imports the requirements too
                self._target.fill(self._wanted([], ""), torch)
            console.say("building the wheel")
            uv.build(source, into)

        return held.enter_context(wheels.built(recipe.sources, key, build)), torch

    def _required_by(self, wheel: Wheel) -> list[RequirementLine]:
        """A line that names the project, as `thing[test]` does in a dependency group, asks for its extras."""
        asked = self._recipe.wishes
        named = (extra for line in asked.lines if line.name == wheel.name for extra in line.extras)
        return wheel.dependencies((*asked.extras, *named), wishes.markers_for(self._recipe.base.version))

    def _install_dependencies(
        self, wanted: Request, requires: list[RequirementLine], torch: str
    ) -> Resolution:
        kept, recipe = self._kept, self._recipe
        if kept and recipe.python.exists() and not (self._created or recipe.cell.settings.post_install):
            same_project = wanted.excluded == (kept["project"],)
            if same_project and kept["requires"] == [line.text for line in requires]:
                return Resolution(kept["pins"], kept["made"])
        self._create()
        console.say(f"installing into {recipe.python.parent.parent}")
        resolved = self._target.fill(wanted, torch)
        if not recipe.in_place:
            bytecode.restore(self._bytecode_key(resolved.pins), targets.site_packages(recipe))
        return resolved

    def _post_install(self, resolved: Resolution) -> None:
        recipe = self._recipe
        if not recipe.cell.settings.post_install:
            return
        constraints = recipe.entry / "constraints.txt"
        installed = {name: f"=={version}" for name, version in resolved.family.items()}
        lines = resolution.constrained(recipe.cell, Request(recipe.wishes.lines), installed).lines
        limits = (line for line in lines if line.constraint and line.specifier)
        files.write_text(constraints, "".join(f"{uv.spell(line)}\n" for line in limits))
        variables = {
            **recipe.variables,
            **dict.fromkeys(("PIP_CONSTRAINT", "UV_CONSTRAINT"), constraints.as_uri()),
        }
        for program, *arguments in recipe.cell.settings.post_install:
            console.say(f"post-install: {process.show([program, *arguments])}")
            process.run(
                [recipe.python if program == "python" else program, *arguments],
                cwd=recipe.cell.root,
                env=variables,
                timeout=None,
                echo=True,
                next_step="Correct this command of `post-install`.",
            )

    def _prove(self, resolved: Resolution) -> proof.Facts:
        """Where an image switches bytecode off, the proof still writes it, or each run would compile."""
        recipe, variables = self._recipe, dict(self._recipe.variables)
        is_ours = isinstance(self._target, targets.Exact)
        was_off = is_ours and variables.pop("PYTHONDONTWRITEBYTECODE", "")
        modules = ["pytest"] if was_off and "pytest" in resolved.versions else []
        return proof.prove(recipe.cell, recipe.python, variables, resolved.family, modules)

    def _warnings(self, wanted: Request, facts: proof.Facts) -> list[str]:
        cell = self._recipe.cell
        asked = {line.name for line in wanted.lines}.union(
            *(each["requires"] for each in facts.distributions.values())
        )
        bounds = adjust.outside_bounds(wanted.lines, facts.torch["version"]) if cell.torch else []
        return [*adjust.unmatched(cell.settings.drop, asked), *bounds]

    def _wanted(self, requires: list[RequirementLine], project: str) -> Request:
        """The project is left out, or a package that depends on it would bring a released copy."""
        tools = self._for_build().lines if self._torch_first else ()
        lines = dict.fromkeys((*self._recipe.wishes.lines, *requires, *tools))
        return Request(tuple(lines), (project,) if project else ())

    def _for_build(self) -> Request:
        """torch and the tools for building, under the constraints and options that hold for everything."""
        recipe = self._recipe
        tools = [parse(name, "citasks") for name in ("setuptools", "wheel")]
        if recipe.sources:
            tools += pyproject.build_requirements(recipe.cell.root / "pyproject.toml")
        tools = [replace(line, comment=" # strict") for line in tools]  # `oldest` is not meant for them
        lines = recipe.wishes.lines
        limits = (
            replace(line, constraint=True)
            for line in lines
            if not line.url and (line.specifier or line.options)
        )
        return Request((*tools, *(line for line in lines if line.origin == "sdk"), *limits))

    def _create(self) -> None:
        if not self._created:
            self._target.create()
            self._created = True

    def _bytecode_key(self, pins: str) -> str:
        return files.digest(self._recipe.base.version, pins)
