"""Prepares the host for a job's container: its image, volumes, mounts, cache and variables."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from citasks.core.base import cache, console, files, host_locks, masking, network, process
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.files import path_in
from citasks.core.base.git import git
from citasks.core.base.version import pinned_copy
from citasks.core.config import variables
from citasks.core.config.model import Project
from citasks.core.config.suites import Suite
from citasks.parts.containers import image as images
from citasks.parts.containers.engine import Engine, find_engine
from citasks.parts.containers.keys import Container
from citasks.parts.data.hub_access import HubAccess, hub_home
from citasks.parts.data.keys import DataKeys, data_for, data_of
from citasks.parts.devices import reset
from citasks.parts.devices.keys import HardwareKeys
from citasks.parts.history.history import RUNS, existing_history
from citasks.parts.mounts import lifetime, mounting
from citasks.parts.mounts.keys import Mount, mounts_for, mounts_of
from citasks.parts.pipelines.jobs import RemoteJob
from citasks.parts.remote.records import front_folder

HOST_VARIABLES = ("HOME", "PATH", "PWD", "TMPDIR", "USER")  # the host's values would be wrong in a container
HUB_VARIABLES = ("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_", "HUGGINGFACE_HUB_CACHE")  # how their names begin


@dataclass(frozen=True)
class Volume:
    source: Path
    target: str = ""  # left out: the same path, so that the paths in reports hold on the host
    options: str = ""

    def __str__(self) -> str:
        if ":" in str(self.source):
            raise UsageError(f"{self.source} cannot be a volume: its path has a colon.", "Move or rename it.")
        return ":".join(filter(None, (str(self.source), self.target or str(self.source), self.options)))


@dataclass(frozen=True)
class Launch:
    engine: Engine
    container: Container
    image: str
    name: str
    front: Path
    cache: Path
    written: Sequence[Path]  # the checkout and the caches
    volumes: Sequence[Volume]  # what it needs besides the checkout and the caches
    mounted: Sequence[str]  # the names of the mounts among the volumes
    inherited: Sequence[str]  # variables that the engine copies from ours, so that no value is in its argv
    of_pipeline: Mapping[str, str]  # variables that tell the job what the pipeline asks for

    @property
    def as_caller(self) -> bool:
        user = self.container.user or ("caller" if self.container.venv else "root")
        return user == "caller" and not self._root_is_caller

    @property
    def leaves_files_of_root(self) -> bool:
        return not (self.as_caller or self._root_is_caller)

    @property
    def _root_is_caller(self) -> bool:
        return self.engine.rootless or os.getuid() == 0


@contextmanager
def prepared(
    project: Project, table: Container, job: RemoteJob, *, push: bool = True, dry_run: bool = False
) -> Iterator[Launch]:
    container = images.for_cell(table, job.cell)
    if job.cell.cuda == "cpu":
        container = replace(container, gpus=())
    container = container.required("container")
    engine = find_engine(container.engine, dry_run=dry_run)
    front = front_folder(project)
    checkout = next((folder for folder in (front, *front.parents) if (folder / ".git").exists()), front)
    configured = [_configured_volume(entry, project.root) for entry in container.volumes]
    inherited = _list_inherited(project, container, job, dry_run)
    history = existing_history(project.root)  # the job only reads it
    of_pipeline = job.variables | ({"CITASKS_HISTORY": str(history)} if history else {})
    if _find_hub_users(job):  # its default lies in the home, which is another one inside
        of_pipeline["HF_HOME"] = str(hub_home(os.environ, project.root))
    image, identity = _provide_image(engine, container, project.root, push, dry_run)
    needed = [
        mount
        for mount in mounts_of(job.cell).values()
        if any(mount.name in mounts_for(suite) for suite in job.suites)
    ]
    # A pinned copy lies outside the checkout. So may a vendored one or the project, behind a link.
    citasks_copy = pinned_copy() or (front / "citasks").resolve()
    outside = [path for path in (project.root, citasks_copy) if checkout not in path.parents]
    with ExitStack() as held:
        if not dry_run:
            lifetime.remove_leftovers(mounts_of(job.cell).values(), project.root)
        mounted = _mount_all(needed, project.root, checkout, held, dry_run)
        if container.reset_gpus and container.gpus and job.cell.cuda != "cpu":
            only = [gpu for gpu in container.gpus if gpu != "all"]
            reset.reset_gpus(HardwareKeys.of(project).hardware, os.environ, only, dry_run=dry_run)
        to_read = [*filter(Path.is_dir, job.earlier_reports(front)), *_find_git_data(checkout)]
        to_read = [folder for folder in to_read if not folder.is_relative_to(checkout)]
        to_read += filter(None, [network.bundle(), history and history / RUNS])
        read_only = [Volume(folder, options="ro") for folder in to_read]
        hub_caches = _share_hub_caches(job, dry_run)
        image_cache = held.enter_context(_open_image_cache(identity, dry_run))
        yield Launch(
            engine=engine,
            container=container,
            image=image,
            name=f"citasks-{job.name}-{os.urandom(4).hex()}",
            front=front,
            cache=image_cache,
            written=(checkout, image_cache, cache.folder("downloads"), *hub_caches),
            volumes=[
                *map(Volume, outside),
                Volume(_share_device_locks(dry_run)),
                *mounted,
                *read_only,
                *configured,
            ],
            mounted=[mount.name for mount in needed],
            inherited=inherited,
            of_pipeline=of_pipeline,
        )


def _configured_volume(entry: str, root: Path) -> Volume:
    host, *rest = entry.split(":")
    source = Path(os.path.normpath(path_in(root, host)))
    if not source.exists():  # docker would make an empty folder of root's there, and carry on
        raise UsageError(
            f"The volume {entry!r} needs {source}, which does not exist.",
            "Create it, or correct `volumes` in [tool.citasks.container].",
        )
    return Volume(source, *rest)


def _list_inherited(project: Project, container: Container, job: RemoteJob, dry_run: bool) -> list[str]:
    """Name the variables that go into the container.

    Data is fetched inside, so its tokens go in. Mounts are made outside, so their secrets do not.
    """
    if not dry_run:
        for name in container.secrets:
            masking.read_secret(name)
    tokens = [data.token_env for data in DataKeys.of(project).data.values() if data.token_env]
    of_suites = [name for suite in job.suites for name in suite.secrets]
    wanted = ["CI", "CITASKS_OFFLINE", *container.pass_env, *project.secrets, *tokens, *of_suites]
    if _find_hub_users(job):
        wanted += [
            name for name in os.environ if name.startswith(HUB_VARIABLES) and name not in container.env
        ]
    wanted += [name for name in _list_parameters(job) if name not in (*HOST_VARIABLES, *container.env)]
    return list(dict.fromkeys([*container.secrets, *(name for name in wanted if name in os.environ)]))


def _find_hub_users(job: RemoteJob) -> list[Suite]:
    tables = data_of(job.cell)
    return [suite for suite in job.suites if any(tables[name].hub for name in data_for(suite))]


def _share_hub_caches(job: RemoteJob, dry_run: bool) -> list[Path]:
    """List the caches of the job's models, which would otherwise be lost with the container."""
    folders = list(dict.fromkeys(HubAccess.of(job.cell, suite).cache for suite in _find_hub_users(job)))
    for folder in () if dry_run else folders:
        folder.mkdir(parents=True, exist_ok=True)
    return folders


def _list_parameters(job: RemoteJob) -> Iterator[str]:
    """Name each `${NAME}` of the configuration that the job expands for itself."""
    cell, settings = job.cell, job.cell.settings
    for table in (settings, settings.sdk, *data_of(cell).values()):
        yield from table.variables() if table else ()
    for mount in mounts_of(cell).values():
        yield from mount.variables("target")
    requirements = [file for suite in job.suites for file in suite.requirements]
    for line in (*settings.install, *settings.pin, *settings.packages, *requirements):
        yield from variables.names(line)


def _find_git_data(checkout: Path) -> list[Path]:
    """Find the repository of a worktree or submodule, and the mirrors whose objects a clone borrows."""
    folders = git(checkout, "rev-parse", "--git-common-dir").splitlines()
    counts = git(checkout, "-c", "core.quotePath=false", "count-objects", "--verbose")
    folders += re.findall(r"^alternate: (/.*)", counts, re.MULTILINE)
    return [Path(os.path.normpath(checkout / folder)) for folder in folders if ":" not in folder]


def _provide_image(
    engine: Engine, container: Container, root: Path, push: bool, dry_run: bool
) -> tuple[str, str]:
    """Provide the image. Returns its name, and an id that tells it from others that had that name."""
    built = images.describe_image(container, root) if container.dockerfile else None
    name = str(built or container.image)
    if dry_run:
        if built:
            console.say(f"Unless it is cached: {process.show(images.build_command(engine, built))}")
        return name, name
    if built:
        images.provide_image(engine, built, push=push)
    return name, images.local_id(engine, name) or images.pull_ready_made(engine, name, container.plain_http)


def _mount_all(
    needed: Sequence[Mount], root: Path, checkout: Path, held: ExitStack, dry_run: bool
) -> list[Volume]:
    """Mount all that is needed, going on past a failure, so that one run names every share that fails."""
    volumes, failures = [], []
    for configured in needed:
        try:
            mount = configured.required(f"mounts.{configured.name}")
            if dry_run:
                target = mounting.mount(mount, root, dry_run=True)
            else:
                target = held.enter_context(lifetime.mounted(mount, root))
        except CitasksError as error:
            failures.append(str(error))
            continue
        if mount.protocol == "link" and checkout in target.parents:  # the link comes with the checkout
            target = Path(mounting.source_of(mount, root))
        volumes.append(Volume(target, options="" if mount.writable else "ro"))
    if failures:
        raise CitasksError("\n".join(failures))
    return volumes


@contextmanager
def _open_image_cache(identity: str, dry_run: bool) -> Iterator[Path]:
    """Yield the image's own cache, as environments and wheels fit only the image that made them.

    To `prune-cache` it is one environment. Downloaded data fits any image, and is shared.
    """
    name = f"image-{files.digest(identity)}"
    with ExitStack() as held:
        if not dry_run:
            with cache.open_entry("environments", name, held) as entry:
                if not entry.read():
                    entry.clear()
                    (entry.path / "home").mkdir(parents=True)
                    (entry.path / "downloads").symlink_to(cache.folder("downloads"))
                    entry.write({"image": identity})
        yield cache.folder("environments") / name


def _share_device_locks(dry_run: bool) -> Path:
    """Return the folder of device locks, so that tests in and out of containers do not lease the same GPU."""
    if not dry_run:
        host_locks.make_shared(host_locks.folder())
    return host_locks.folder()
