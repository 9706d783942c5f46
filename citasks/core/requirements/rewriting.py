"""Rewrites a tree of requirement files as one adjusted file, for `adjust-requirements`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from citasks.core.base import console, files, ownership
from citasks.core.base.errors import UsageError
from citasks.core.requirements import adjust, torch_family
from citasks.core.requirements.lines import RequirementLine, parse
from citasks.core.requirements.reading import read_file


@dataclass(frozen=True)
class Rules:
    drop: Sequence[str] = ()
    torch: str = ""
    oldest: bool = False

    def __post_init__(self) -> None:
        if self.torch and not re.fullmatch(r"\d+\.\d+(\.\d+(\+[a-z][a-z0-9]*(\.\d+)*)?)?", self.torch):
            raise UsageError(f"--torch got {self.torch!r}.", "Give a version: 1.11, 1.11.0 or 1.11.0+cu113.")


def rewrite(file: Path, rules: Rules, output: Path | None) -> None:
    before = read_file(file)
    read = {
        Path(name).resolve() for name in {str(file), *(line.origin.rpartition(":")[0] for line in before)}
    }
    for written in (output, _constraints_file(output)) if output else ():
        if written.resolve() in read:
            raise UsageError(
                f"--output would overwrite {written}, which is being read.", "Name another file."
            )
    for warning in _list_warnings(before, rules):
        console.warn(warning)
    after = adjusted(before, rules)
    constraints = None
    if _constraints(after) != _constraints(before):
        if output:
            kept = [line for line in after if not line.values("--constraint")]
            constraints = "".join(f"{line}\n" for line in kept if line.constraint)
            after = [RequirementLine(_include_of(output)), *kept]
        else:
            console.warn("the rules also change a constraints file, which is written only with --output")
    text = "".join(f"{line}\n" for line in after if not line.constraint)
    if output:
        _write(output, text, constraints)
    elif text:
        console.emit(text)


def adjusted(lines: list[RequirementLine], rules: Rules) -> list[RequirementLine]:
    lines = adjust.drop(lines, rules.drop)
    if rules.torch:
        version = _version(rules.torch)
        lines = adjust.pin(
            lines, _tag_torchvision(torch_family.specifiers(version), version.partition("+")[2])
        )
        lines += _list_missing(lines, version, rules)
    return adjust.oldest(lines, keep_family=bool(rules.torch)) if rules.oldest else lines


def _version(torch: str) -> str:
    return torch if "+" in torch else torch_family.candidates(torch)[0]


def _tag_torchvision(specifiers: dict[str, str], tag: str) -> dict[str, str]:
    """Add a build's tag to torchvision, which alone has it in each release of our table.

    The index decides for the others.
    """
    if tag and specifiers["torchvision"].startswith("=="):
        return {**specifiers, "torchvision": f"{specifiers['torchvision']}+{tag}"}
    return specifiers


def _list_missing(lines: list[RequirementLine], version: str, rules: Rules) -> list[RequirementLine]:
    """List the lines to add: torch itself, or a later package could lift it, and what this release needs."""
    named = {line.name for line in lines if not line.constraint}
    added = [] if "torch" in named else [parse(f"torch=={version}", "--torch")]
    extra = [
        (name, specifier)
        for name, specifier in torch_family.extra_constraints(version).items()
        if name != "pillow" or "torchvision" in named
    ]
    added += [parse(f"{name}{specifier}  # for torch {version}", "--torch") for name, specifier in extra]
    present = {line.text for line in lines}
    return adjust.drop((line for line in added if line.text not in present), rules.drop)


def _list_warnings(lines: list[RequirementLine], rules: Rules) -> list[str]:
    bounds = (
        adjust.outside_bounds(lines, "torch", _version(rules.torch).removesuffix(".*")) if rules.torch else []
    )
    return [*adjust.unmatched(rules.drop, {line.name for line in lines}), *bounds]


def _constraints(lines: list[RequirementLine]) -> list[str]:
    return [line.text for line in lines if line.constraint and line.is_requirement]


def _write(output: Path, text: str, constraints: str | None) -> None:
    """Changed constraints get a file of their own, since they cannot stand in a requirement file."""
    if not (output.is_file() and output.read_bytes() == text.encode(errors="backslashreplace")):
        ownership.refuse_tracked(output, "Name another file, or redirect standard output to that one.")
    if constraints is not None:
        sibling = _constraints_file(output)
        ownership.make_way(sibling, is_ours=ownership.has_mark(output, _include_of(output)))
        files.write_text(sibling, constraints)
    files.write_text(output, text)


def _include_of(output: Path) -> str:
    return f'-c "{_constraints_file(output).name}"'


def _constraints_file(output: Path) -> Path:
    return output.parent / f"{output.stem}-constraints.txt"
