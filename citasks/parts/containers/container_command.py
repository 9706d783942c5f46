"""Spells the engine's command lines for a job's container."""

import os
import re
import shlex

from citasks.core.base import gpu_vendors, host_locks, network
from citasks.core.base.version import pinned_copy
from citasks.core.config.model import Cell
from citasks.core.selection import RERUN_TASK
from citasks.parts.containers.engine import Engine
from citasks.parts.containers.keys import Container
from citasks.parts.containers.launch import Launch, Volume
from citasks.parts.pipelines.jobs import RemoteJob

# The job is told to stop when its standard input ends, which happens however citasks dies on the host.
LIFELINE = (
    "exec 3<&0 </dev/null; "
    "( { read -r _ <&3; kill $$; sleep 5; kill -9 $$; } >/dev/null 2>&1 & ); "
    'exec "$@" 3<&-'
)
# The user's options that size /dev/shm or take it from elsewhere. A mount over it wins in any case.
OWN_SHARED_MEMORY = re.compile(r"(^| )(--shm-size[= ]|--ipc[= ](?!private|shareable)|--pod[= ])")


def run_command(launch: Launch, job: RemoteJob) -> list[str]:
    container = launch.container
    return [
        *(launch.engine.program, "run", "--rm", "--pull=never"),
        *("--init", "--interactive", "--stop-timeout=0"),
        f"--name={launch.name}",
        f"--user={os.getuid()}:{os.getgid()}" if launch.as_caller else "--user=0:0",
        *_shared_memory_options(launch),
        *(f"--volume={volume}" for volume in _list_volumes(launch)),
        f"--workdir={launch.front}",
        *(f"--env={name}={value}" for name, value in _list_variables(launch).items()),
        *(f"--env={name}" for name in launch.inherited),
        *gpu_options(launch.engine, container, job.cell),
        *container.options,
        launch.image,
        *(_then_give_back(launch) if launch.leaves_files_of_root else []),
        *("sh", "-c", LIFELINE, "citasks"),
        *job.reading(job.earlier_reports(launch.front)).command(container.python, venv=container.venv),
    ]


def gpu_options(engine: Engine, container: Container, cell: Cell) -> list[str]:
    if not container.gpus or cell.cuda == "cpu":
        return []
    vendors = gpu_vendors.VENDORS
    vendor = vendors.get(container.gpu_vendor or "") or cell.gpu_vendor or vendors[gpu_vendors.DEFAULT]
    options = vendor.container_options(container.gpus, is_podman=engine.is_podman, rootless=engine.rootless)
    if container.gpus == ("all",):  # a runner that is pinned to some GPUs stays so
        options += [f"--env={name}" for name in gpu_vendors.VISIBILITY_VARIABLES if name in os.environ]
    return options


def _shared_memory_options(launch: Launch) -> list[str]:
    """Allow half of the host's memory, as Linux does. The engines' 64 MB would kill a DataLoader."""
    if launch.container.shm_size:
        return [f"--shm-size={launch.container.shm_size}"]
    if OWN_SHARED_MEMORY.search(" ".join(launch.container.options)):
        return []
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    # podman refuses a size if its own configuration shares the host's IPC namespace.
    return [f"--shm-size={half >> 20}m", *(["--ipc=private"] if launch.engine.is_podman else [])]


def give_back_command(launch: Launch) -> list[str]:
    """Spell the command that gives back the files of a container that was removed before it could do so."""
    find, *arguments = _give_back(launch)
    return [
        *(launch.engine.program, "run", "--rm", "--pull=never", "--network=none", "--user=0:0"),
        *(f"--volume={Volume(folder)}" for folder in launch.written),
        *(f"--entrypoint={find}", launch.image, *arguments),
    ]


def _then_give_back(launch: Launch) -> list[str]:
    return ["sh", "-c", f'"$@"; code=$?; {shlex.join(_give_back(launch))}; exit $code', "citasks"]


def _give_back(launch: Launch) -> list[str]:
    """Spell the command that makes the caller own what root wrote, or it could not even delete that."""
    chown = ["chown", "-h", f"{os.getuid()}:{os.getgid()}", "{}", "+"]
    return ["find", *map(str, launch.written), "-xdev", "-user", "0", "-exec", *chown]


def _list_variables(launch: Launch) -> dict[str, str]:
    variables = {
        "CITASKS_CONTAINER": "1",
        RERUN_TASK: "run-container",
        "CITASKS_CACHE": str(launch.cache),
        "CITASKS_LOCKS": str(host_locks.folder()),
        "CITASKS_MOUNTED": ",".join(launch.mounted),
        "UV_CACHE_DIR": str(launch.cache / "uv"),
        "UV_PYTHON_INSTALL_DIR": str(launch.cache / "pythons"),
        **launch.of_pipeline,
    }
    if bundle := network.bundle():
        variables["CITASKS_BUNDLE"] = str(bundle)
    if pinned := pinned_copy():  # the image may have no git, and no login to fetch it with
        variables["CITASKS_PINNED"] = str(pinned.parent)
    if launch.as_caller:  # the image has no account for the caller, and torch asks for a name and a home
        variables |= {"HOME": str(launch.cache / "home"), "USER": os.environ.get("USER") or "citasks"}
    if launch.leaves_files_of_root:  # git refuses a checkout that belongs to another user
        variables |= {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "safe.directory",
            "GIT_CONFIG_VALUE_0": "*",
        }
    return {**variables, **launch.container.env}


def _list_volumes(launch: Launch) -> list[Volume]:
    """List one volume for each path inside, as engines insist. The last one wins."""
    volumes = [*map(Volume, launch.written), *launch.volumes]
    return list({volume.target or str(volume.source): volume for volume in volumes}.values())
