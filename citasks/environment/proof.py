"""Asks an environment's own interpreter what it has, and holds that against what the cell names."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from citasks import files, process, torch_releases
from citasks.config.model import Cell
from citasks.errors import CitasksError
from citasks.requirements.lines import canonicalize_name
from citasks.requirements.torch_family import release_numbers
from citasks.results import EnvironmentRecord

PROBE = Path(__file__).parent.parent / "guest/probe.py"
MARK = "citasks-probe:"
COMPILED_AGAINST_TORCH = ("torchvision", "torchaudio", "torchtext")


@dataclass(frozen=True)
class Facts:
    """The probe's answer."""

    python: str
    sites: list[str]
    distributions: Mapping[str, Mapping[str, Any]]
    failures: Mapping[str, str]  # of imports
    torch: Mapping[str, Any]

    @property
    def packages(self) -> dict[str, str]:
        return {name: each["version"] for name, each in sorted(self.distributions.items())}

    @property
    def build(self) -> str:
        """What torch was compiled for, whatever its label says. Only the label has ROCm's own version."""
        label = self.torch["version"].partition("+")[2]
        if self.torch["hip"]:
            named = re.match(r"rocm[\d.]*\d", label)
            return named[0] if named else "rocm" + ".".join(self.torch["hip"].split(".")[:2])
        if self.torch["cuda"]:
            return "cu" + "".join(self.torch["cuda"].split(".")[:2])
        return "cpu" if self.torch["version"] else ""

    @property
    def record(self) -> EnvironmentRecord:
        commits = {name: each["commit"] for name, each in self.distributions.items() if each["commit"]}
        return EnvironmentRecord(self.python, self.torch["version"], self.build, self.packages, commits)


def probe(python: Path, variables: Mapping[str, str], *arguments: str) -> Facts:
    completed = process.run(
        [python, PROBE, *arguments],
        cwd=files.cache_folder(),
        env=variables,
        timeout=900,
        next_step="Check that this is a working Python, 3.6 or newer, and that its torch suits this host.",
    )
    if MARK not in completed.stdout:
        raise CitasksError(f"{python} did not answer as Python does.", "Name a Python, 3.6 or newer.")
    return Facts(**json.loads(completed.stdout.rpartition(MARK)[2].splitlines()[0]))


def prove(
    cell: Cell,
    python: Path,
    variables: Mapping[str, str],
    expected: Mapping[str, str],
    modules: Sequence[str],
) -> Facts:
    """`expected` has the versions of the torch family as they were installed. `modules` must import too."""
    family = ["torch", *(name for name in COMPILED_AGAINST_TORCH if name in expected)] if cell.torch else []
    facts = probe(python, variables, *family, *cell.settings.imports, *modules)
    if problems := list(_problems(cell, facts, expected)):
        raise CitasksError(
            "\n".join([f"The environment is not what {cell.id} names:", *(f"  {each}" for each in problems)]),
            "Look at `post-install`, PYTHONPATH and extra indexes. `invoke plan` shows what is asked for.",
        )
    return facts


def check_still_installed(wheel: Path, facts: Facts) -> None:
    """pip puts a release in the project's place when another package asks for a different version."""
    records = (file for site in facts.sites for file in Path(site).glob("*.dist-info/direct_url.json"))
    if not any(f"/{wheel.name}" in unquote(file.read_text(encoding="utf-8")) for file in records):
        raise CitasksError(
            f"`post-install` replaced or removed {wheel.name}, the wheel under test.",
            "List what it installs under `install`, or give its pip --no-deps.",
        )


def torch_problems(cell: Cell, facts: Facts) -> Iterator[str]:
    version = facts.torch["version"]
    if not version:
        yield "torch is not installed"
        return
    if cell.torch == "nightly" and ".dev" not in version:
        yield f"torch is {version}, which is no nightly"
    if cell.torch[0].isdigit():
        wanted = release_numbers(cell.torch)
        if release_numbers(version)[: len(wanted)] != wanted:
            yield f"torch is {version}, not {cell.torch}"
    # An image's own ROCm build may tell only two digits of its version, and a cell may name only two.
    parts = zip(facts.build.split("."), cell.build.split("."), strict=False)
    if cell.build and any(found != wanted for found, wanted in parts):
        yield f"torch {version} is a {facts.build} build, not {cell.build}"


def signature(sites: Sequence[str]) -> str:
    """Changes when anything is installed or removed, at the cost of listing a folder."""
    found = []
    for site in filter(os.path.isdir, sites):
        for entry in os.scandir(site):
            is_metadata = entry.name.endswith((".dist-info", ".egg-info", ".pth"))
            if entry.name != "__pycache__":
                found.append(
                    (entry.name, entry.stat(follow_symlinks=False).st_mtime_ns if is_metadata else 0)
                )
    return files.digest(sorted(found))


def _problems(cell: Cell, facts: Facts, expected: Mapping[str, str]) -> Iterator[str]:
    packages = facts.packages
    if not f"{facts.python}.".startswith(f"{cell.python}."):
        yield f"Python is {facts.python}, not {cell.python}"
    for module, failure in facts.failures.items():
        yield f"import {module} fails: {failure}"
    for name in map(canonicalize_name, cell.settings.drop):
        if name in packages:
            yield f"{name} {packages[name]} is installed, although it is dropped"
    if not cell.torch or "torch" in facts.failures:
        return
    yield from torch_problems(cell, facts)
    for name, version in expected.items():
        if _public(packages.get(name, "")) != _public(version):
            yield f"{name} is {packages.get(name, 'gone')}, after {version} was installed"
    if "torch" in expected and _release(facts.torch["version"]) != _release(expected["torch"]):
        yield "import torch gives {version} from {file}, not ".format(**facts.torch) + expected["torch"]
    if failure := facts.torch["numpy_failure"]:
        yield f"torch cannot hand a tensor to numpy {packages.get('numpy', '')}: {failure}"
    yield from _companion_problems(facts)


def _companion_problems(facts: Facts) -> Iterator[str]:
    version = _public(facts.torch["version"])
    known = next((each.companions for each in torch_releases.releases() if each.version == version), {})
    for name in (name for name in COMPILED_AGAINST_TORCH if name in facts.packages):
        found = facts.packages[name]
        if name in known and _release(found)[:2] != _release(known[name])[:2]:
            yield f"{name} is {found}, and torch {version} goes with {known[name]}"
        label = re.search(r"\+(cu\d+|rocm[\d.]*\d)", found)
        if label and label[1] != facts.build:
            yield f"{name} is {found}, and torch is a {facts.build} build"


def _public(version: str) -> str:
    return version.partition("+")[0]


def _release(version: str) -> list[str]:
    return re.findall(r"\d+", version)[:3]
