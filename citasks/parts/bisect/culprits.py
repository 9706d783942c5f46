"""Words what is known of the packages at fault, and the line that holds one back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from packaging.specifiers import SpecifierSet

from citasks.core.base import files
from citasks.core.base.torch_releases import TorchKind
from citasks.core.config.model import Cell
from citasks.core.environment.requested import list_axis_lines
from citasks.core.environment.uv import Unsatisfiable
from citasks.core.requirements.lines import parse
from citasks.core.requirements.torch_family import FAMILY
from citasks.parts.bisect.ends import lock_of
from citasks.parts.bisect.findings import Finding, known_failure, listed
from citasks.parts.bisect.mixes import is_release, public, shown
from citasks.parts.bisect.trials import Trials

TORCH_COMMITS = "https://github.com/pytorch/pytorch/compare"
WHERE = "set this in [tool.citasks], or in the cell's matrix block:"


@dataclass(frozen=True)
class Culprit:
    name: str
    good: str
    bad: str
    skipped: Sequence[str]  # the releases between those two
    moved_too: dict[str, tuple[str, str]]
    torch_commits: Sequence[str]

    def __str__(self) -> str:
        if not (self.good and self.bad):
            return f"{'adding' if self.bad else 'removing'} {self.name} {shown(self.good or self.bad)}"
        if self.skipped:
            return f"a release of {self.name} after {self.good}, up to {self.bad}"
        return f"{self.name} {shown(self.bad)}"

    @property
    def has_releases(self) -> bool:
        return is_release(self.good) and is_release(self.bad)

    @property
    def pin(self) -> str:
        good, bad = public(self.good), public(self.bad)
        sign = "<" if good < bad else ">"
        is_exact = not self.skipped and good.base_version != bad.base_version  # `<1.0` also rules out 1.0rc1
        return f"{self.name}{sign}{bad}" if is_exact else f"{self.name}{sign}={good}"

    def evidence(self) -> list[str]:
        lines = []
        if self.good and self.bad:
            lines.append(f"{self.name} {shown(self.good)} passes, and {shown(self.bad)} fails.")
        if self.skipped:
            lines.append(f"The trials of {listed(list(self.skipped))} were skipped.")
        if self.moved_too:
            moved = [f"{name} {shown(old)} -> {shown(new)}" for name, (old, new) in self.moved_too.items()]
            lines.append(f"These move with it: {listed(moved)}.")
        if len(self.torch_commits) == 2:
            link = f"{TORCH_COMMITS}/{'...'.join(self.torch_commits)}"
            lines.append(f"It broke between two commits of torch: {link}")
        return lines


def finding_of(
    trials: Trials, commit: str, culprits: list[Culprit], held: list[Culprit], doubt: str
) -> Finding:
    """Describe packages that fail together. The last of `held` is the one to hold back, after the others."""
    cause = listed(list(map(str, culprits)))
    if len(culprits) > 1:
        cause += ", only together"
    lines = [f"The cause is {cause}.", *(line for culprit in culprits for line in culprit.evidence())]
    if doubt:
        lines.append(f"Holding back only {held[-1].name} is not proven to be enough, as {doubt}")
    advice, keys = _remedy(trials.failure.cell, held)
    if "pin" in keys:
        try:
            lock_of(trials, commit, lambda settings: replace(settings, pin=tuple(keys["pin"])))
        except Unsatisfiable:
            lines.append(f"The project's own requirements rule out {held[-1].pin}.")
            keys = {}
    remedy = (advice, files.toml_pairs(keys).strip()) if keys else known_failure(trials.failure, cause)
    return Finding(
        "package", "\n".join(lines), *remedy, {"packages": [vars(culprit) for culprit in culprits]}
    )


def _remedy(cell: Cell, held: list[Culprit]) -> tuple[str, dict[str, Any]]:
    settings, culprit = cell.settings, held[-1]
    if not culprit.bad:
        return f"To keep it, {WHERE}", {"install": [*settings.install, culprit.name]}
    if not culprit.good:
        return f"To keep it out, {WHERE}", {"drop": [*settings.drop, culprit.name]}
    axes = [line.name for line in list_axis_lines(cell)]
    of_cell = [*axes, *(FAMILY if cell.torch else ())]  # an axis overrules a pin
    pinned = {
        package.name: package for package in held if package.has_releases and package.name not in of_cell
    }
    if culprit.name in pinned:
        lines = {text: parse(text, "pin") for text in settings.pin}
        kept = [
            text
            for text, line in lines.items()
            if line.name not in pinned or SpecifierSet(line.specifier).contains(pinned[line.name].good, True)
        ]
        return f"To hold it back, {WHERE}", {"pin": [*kept, *(package.pin for package in pinned.values())]}
    if culprit.name == "torch" and culprit.has_releases and cell.torch_kind is not TorchKind.NIGHTLY:
        return "To hold it back, set this in its matrix block:", {"torch": str(public(culprit.good))}
    if culprit.name in axes and culprit.has_releases:
        return "To hold it back, set this in its matrix block:", {"packages": {culprit.name: culprit.good}}
    return "", {}
