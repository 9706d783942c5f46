"""The rules that change lines: drop packages, pin the torch family, and go back to lower bounds."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from citasks.core.requirements.lines import FLAT_INDEX, INDEX, RequirementLine, Role, Source
from citasks.core.requirements.torch_family import FAMILY

TEST_TOOLS = re.compile(r"pytest(-.*)?|coverage|codecov|hypothesis|mypy|flake8|ruff|pre-commit|pip|wheel")


def drop(lines: Iterable[RequirementLine], names: Collection[str]) -> list[RequirementLine]:
    unwanted = set(map(canonicalize_name, names))
    return [line for line in lines if not (line.name and line.name in unwanted)]


def unmatched(names: Iterable[str], present: Collection[str]) -> list[str]:
    """Word a warning for each rule that had nothing to drop."""
    return [
        f"nothing asks for {name}, so dropping it changes nothing; correct or remove it in `drop`"
        for name in names
        if canonicalize_name(name) not in present
    ]


def pin(lines: Iterable[RequirementLine], specifiers: Mapping[str, str]) -> list[RequirementLine]:
    return [
        _set_specifier(line, specifiers[line.name]) if line.name in specifiers else line for line in lines
    ]


def hold_to_axes(lines: Sequence[RequirementLine]) -> Iterator[RequirementLine]:
    """Have all lines on a package of the matrix ask for what its axis does. They keep extras and indexes."""
    axes = {line.name: line for line in lines if line.source is Source.AXIS}
    for line in lines:
        axis = axes.get(line.name, line)
        if axis is line or line.role is Role.BUILD_CONSTRAINT:
            yield line
        elif not line.constraint:
            ties = tuple(option for option in line.options if option[0] in (INDEX, FLAT_INDEX))
            yield replace(line.with_specifier(axis.specifier), url=axis.url, options=ties)


def outside_bounds(lines: Iterable[RequirementLine], name: str, version: str) -> list[str]:
    """Word a warning for each line that rules out this version. Which build a line names does not matter."""
    public = version.partition("+")[0]
    return [
        f"{name} {public} is outside the project's own bounds: {line.text} ({line.origin}); "
        "widen them, or take that version out of the matrix"
        for line in lines
        if line.name == name
        and not SpecifierSet(re.sub(r"\+[\w.]+", "", line.specifier)).contains(public, prereleases=True)
    ]


def can_be_lowered(line: RequirementLine) -> bool:
    """Say whether `oldest` applies: the line has a lower bound, and is no constraint, test tool or strict."""
    exempt = line.constraint or line.strict or TEST_TOOLS.fullmatch(line.name)
    return not exempt and bool(_lower_bounds(SpecifierSet(line.specifier)))


def oldest(lines: list[RequirementLine], *, keep_family: bool = False) -> list[RequirementLine]:
    """Turn each lower bound into a pin, chosen so that lines on one package cannot clash."""
    by_name: dict[str, list[RequirementLine]] = {}
    for line in lines:
        by_name.setdefault(line.name, []).append(line)

    def lowered(line: RequirementLine) -> RequirementLine:
        if not can_be_lowered(line) or (keep_family and line.name in FAMILY):
            return line
        siblings = by_name[line.name]
        if not line.marker and any(sibling.marker and sibling.specifier for sibling in siblings):
            return line  # its bound depends on where it is installed
        together = [sibling.specifier for sibling in siblings if sibling.marker in ("", line.marker)]
        return _set_specifier(line, _pin_lowest(SpecifierSet(",".join(together)), line.specifier))

    return list(map(lowered, lines))


def _pin_lowest(allowed: SpecifierSet, written: str) -> str:
    """Pin to the lowest allowed version.

    Where the bound itself is excluded, only an index knows the next release, so the pin is to the bound's
    series.
    """
    bound = max(_lower_bounds(allowed), key=Version)
    if allowed.contains(bound, prereleases=True):
        return f"=={bound}"
    major, minor = (*Version(bound).release, 0)[:2]
    if "==" in written or not allowed.contains(f"{major}.{minor}.999999"):
        return written
    return f"{written},=={major}.{minor}.*"


def _lower_bounds(specifiers: SpecifierSet) -> list[str]:
    return [clause.version for clause in specifiers if clause.operator in (">=", ">", "~=")]


def _set_specifier(line: RequirementLine, specifier: str) -> RequirementLine:
    if not line.url and SpecifierSet(line.specifier) == SpecifierSet(specifier):
        return line
    return line.with_specifier(specifier)
