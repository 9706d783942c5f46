"""`bundle`: writes all that cells need on a host with an empty cache and no network."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from citasks.core.base import console, files, network, ownership
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.torch_releases import TorchKind
from citasks.core.base.version import TESTED_VERSIONS, pinned_copy
from citasks.core.config.model import Cell, Project
from citasks.core.environment import indexes, saved_lock
from citasks.core.environment.make import InstalledEnvironment, origin, vendored_files
from citasks.core.environment.prepare import check_environment, one_per_environment, prepare_environments
from citasks.core.environment.recipe import Options, Recipe
from citasks.core.environment.uv import accepted
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.requirements import reading, uv_config
from citasks.core.requirements.lines import parse
from citasks.core.requirements.reading import read_file
from citasks.parts.bundle import wheelhouse
from citasks.parts.data import download, hub, mirrors
from citasks.parts.data.checkouts import check_out
from citasks.parts.data.fetch import fetch
from citasks.parts.data.hub_access import HubAccess
from citasks.parts.data.keys import data_for, data_of
from citasks.parts.mounts.keys import mounts_of

CONTENTS = {".gitignore", network.MANIFEST, "wheels", "locks", "downloads", "launcher"}


def write_bundle(project: Project, cells: Sequence[Cell], folder: Path) -> None:
    """Add the cells and the checks to the bundle in `folder`. Nothing that is there is removed."""
    if network.is_off():
        raise UsageError("A bundle is made with a network.", "Unset CITASKS_OFFLINE and CITASKS_BUNDLE.")
    if folder.exists() and not _is_empty_or_bundle(folder):
        raise UsageError(f"{folder} holds something other than a bundle.", "Name a new or empty folder.")
    ownership.hide_from_git(folder)
    (folder / "wheels").mkdir(exist_ok=True)
    recipe = None
    for cell in cells:
        with console.fold(cell.name):
            _add_data(cell, folder)  # first, as it may hold a suite's requirements
            for environment in prepare_environments(cell, cell.suites, Options()):
                recipe = _add_environment(environment.made, folder)
    checks = one_per_environment(project, project.checks.values())
    for check in checks:
        with (
            console.fold(check.name),
            check_environment(project, check) as environment,
        ):
            _add_environment(environment.made, folder)
    assert recipe
    with console.fold("citasks' own dependencies"):
        _add_launcher(recipe, folder / "launcher")
    if pinned := pinned_copy():
        no_bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(pinned, folder / "launcher" / pinned.name, ignore=no_bytecode, dirs_exist_ok=True)
    for entry in reading.downloaded:
        shutil.copytree(entry, folder / "downloads" / entry.name, dirs_exist_ok=True)
    files.write_json(folder / network.MANIFEST, saved_lock.FORMAT, {})
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    console.say(f"Wrote {size / 1e9:.2f} GB to {folder}. On the other host, name it in CITASKS_BUNDLE.")
    of_checks = [cell for check in checks if check.cell for cell in project.select(check.cell)]
    left_out = dict.fromkeys(thing for cell in (*cells, *of_checks) for thing in _list_left_out(cell))
    console.say(f"That host must itself have: {', '.join(left_out)}.")


def _is_empty_or_bundle(folder: Path) -> bool:
    """Know a bundle by its manifest, and an interrupted one by the .gitignore that it began with."""
    if not folder.is_dir():
        return False
    names = {path.name for path in folder.iterdir()}
    if not names <= CONTENTS:
        return False
    if network.MANIFEST in names:
        return ownership.has_mark(folder / network.MANIFEST, ownership.JSON_MARK)
    if ".gitignore" in names:
        return (folder / ".gitignore").read_bytes() == ownership.IGNORE_ALL.encode()
    return not names


def _add_environment(made: InstalledEnvironment | None, folder: Path) -> Recipe:
    assert made
    recipe, wheels = made.recipe, folder / "wheels"
    file = saved_lock.in_bundle(folder, recipe.cell) / saved_lock.file_name(recipe.label)
    lock = wheelhouse.collect(
        recipe, made.lock, made.facts.sites, wheels, wheels / file.parent.name / file.stem
    )
    wheelhouse.collect_build_requirements(made, wheels)
    made_for = {**origin(recipe, made.local), "files": vendored_files(recipe, made.local)}
    files.write_text(file, lock.as_pylock(made_for, folder))
    return recipe


def _add_data(cell: Cell, folder: Path) -> None:
    for name, configured in data_of(cell).items():
        if configured.url and not configured.required(f"data.{name}", "url").is_remote:
            continue
        data = configured.required(f"data.{name}")
        console.say(f"adding the data {name}")
        if data.hub:
            suite = next((suite for suite in cell.suites if name in data_for(suite)), None)
            hub.add_to_bundle(data, HubAccess.of(cell, suite), folder)
        elif data.git:
            commit = check_out(data, cell.root).commit
            mirrors.add_to_bundle(data, commit, cell.root, folder)
        else:
            fetch(data, cell.root)
            download.add_to_bundle(data, folder)


def _add_launcher(recipe: Recipe, folder: Path) -> None:
    """Add citasks' dependencies for this Python, the oldest that can drive it, and the cell's.

    pip comes along, as a host may have none.
    """
    request = ResolveInput((*read_file(TESTED_VERSIONS), parse("pip", "citasks")))
    of_host = accepted(uv_config.read(Path("/"), recipe.variables))  # the project's are for its own packages
    recipe = replace(recipe, indexes=indexes.configured(recipe.cell.root, (), recipe.variables, of_host))
    uv = replace(recipe.uv(), python=Path(sys.executable), cutoff=None, config=of_host).for_newest()
    for minor in sorted({10, 11, sys.version_info.minor}):
        for package in uv.compile(request, f"--python-version=3.{minor}").packages:
            for file in package.files:
                if file.url.endswith(".whl") and not wheelhouse.download(recipe, file, folder):
                    raise CitasksError(
                        f"The bundle cannot do without {file.name}.", "Check the index's login."
                    )


def _list_left_out(cell: Cell) -> Iterator[str]:
    settings = cell.settings
    yield f"conda's packages for {cell.name}" if settings.backend == "conda" else f"Python {cell.python}"
    if cell.torch_kind is TorchKind.INSTALLED:
        yield "the image's torch"
    if settings.sdk:
        yield f"the SDK {settings.sdk.archive}"
    if settings.post_install:
        yield "whatever `post-install` fetches"
    for data in data_of(cell).values():
        if data.git:
            yield "git"
        elif not data.is_remote:
            yield f"the file {data.url}"
    yield from (f"the mount {name}" for name in mounts_of(cell))
