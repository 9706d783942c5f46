"""Finds the Hub's cache that a suite would use, and shows the suite its models with the Hub offline."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from citasks.core.base import files, host
from citasks.core.config.model import Cell
from citasks.core.config.settings import Settings
from citasks.core.config.suites import Suite
from citasks.core.environment.recipe import inherited_variables
from citasks.parts.data.keys import Data, Fetched

DEFAULT_BRANCH = "main"
OFFLINE = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
# These would send one library to a cache of its own.
OTHER_CACHES = (
    "TRANSFORMERS_CACHE",
    "PYTORCH_TRANSFORMERS_CACHE",
    "PYTORCH_PRETRAINED_BERT_CACHE",
    "SENTENCE_TRANSFORMERS_HOME",
)


@dataclass(frozen=True)
class HubAccess:
    """How a suite would reach the Hub. Two that are equal can share a fetch."""

    cache: Path
    endpoint: str
    token: str = field(repr=False)
    root: Path
    withheld: tuple[str, ...]
    variables: Mapping[str, str] = field(compare=False, repr=False)

    @classmethod
    def of(cls, cell: Cell, suite: Suite | None = None) -> "HubAccess":
        variables, cwd = inherited_variables(cell), cell.root / (suite.cwd if suite else ".")
        tables: list[Settings | Suite] = [cell.settings, suite] if suite else [cell.settings]
        for table in tables:
            variables |= table.env
            variables = {name: value for name, value in variables.items() if name not in table.unset}
        named = variables.get("HF_HUB_CACHE") or variables.get("HUGGINGFACE_HUB_CACHE")
        folder = _expand_path(named, variables, cwd) if named else hub_home(variables, cwd) / "hub"
        endpoint, token = variables.get("HF_ENDPOINT", ""), variables.get("HF_TOKEN", "")
        return cls(folder, endpoint, token, cell.root, cell.footprint.credentials, variables)


def hub_home(variables: Mapping[str, str], cwd: Path) -> Path:
    caches = variables.get("XDG_CACHE_HOME") or f"{variables.get('HOME', '~')}/.cache"
    return _expand_path(variables.get("HF_HOME") or f"{caches}/huggingface", variables, cwd)


def _expand_path(written: str, variables: Mapping[str, str], cwd: Path) -> Path:
    return files.path_in(cwd, Template(written).safe_substitute(variables)).resolve()


def model_folder(cache: Path, name: str) -> Path:
    return cache / f"models--{name.replace('/', '--')}"


def show_models(
    models: Sequence[tuple[Data, Fetched]], view: Path, variables: Mapping[str, str]
) -> dict[str, str]:
    """Make `view` a cache of links to just these files, and return the variables for a suite that uses it.

    There the default branch is the fetched commit. In the shared cache that would mislead other programs,
    and any of them could move the branch while the tests run.
    """
    refs: dict[Path, str] = {}
    for data, fetched in models:
        folder = model_folder(view, data.hub)
        refs.setdefault(folder / "refs" / DEFAULT_BRANCH, fetched.commit)
        refs[folder / "refs" / (data.revision or DEFAULT_BRANCH)] = fetched.commit
        for name in fetched.files:
            link = folder / "snapshots" / fetched.commit / name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(link):
                host.link_file(link, fetched.folder / name)
    for ref, commit in refs.items():
        files.write_text(ref, commit)
    kept = {name: value for name, value in variables.items() if name not in OTHER_CACHES}
    caches = {"HF_HUB_CACHE": str(view), "HUGGINGFACE_HUB_CACHE": str(view)}
    return kept | caches | dict.fromkeys(OFFLINE, "1")
