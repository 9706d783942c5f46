"""The tasks run-container, build-image and prune-images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from invoke import Context, Exit

from citasks.core.base.errors import UsageError
from citasks.core.command import command, load_project, whole_number
from citasks.parts.pipelines.options import CELL
from citasks.parts.remote.options import JOB, plan_from_options

if TYPE_CHECKING:
    from citasks.parts.containers.keys import Container

ENGINE = "docker or podman. Default: the configured one, or else the first on PATH."
NO_PUSH = "Do not push an image that had to be built. Without this, a failed push fails the task."


@command(
    needs_linux=True,
    iterable=["cell", "suite"],
    help={
        **JOB,
        "shard": "Run only this shard of each cell, as in 2/4.",
        "engine": ENGINE,
        "no_push": NO_PUSH,
        "dry_run": "Show the commands, and run nothing.",
    },
)
def run_container(
    context: Context,
    cell: Sequence[str] | None = None,
    shard: str = "",
    suite: Sequence[str] | None = None,
    engine: str = "",
    no_push: bool = False,
    dry_run: bool = False,
    profile: str = "",
) -> None:
    """Run cells in the configured image."""
    from citasks.core.base.results import Shard
    from citasks.parts.containers.container import run_jobs, show_jobs
    from citasks.parts.containers.keys import ContainerKeys
    from citasks.parts.remote.records import run_recorded

    project = load_project(context)
    container = ContainerKeys.of(project).container
    if not container:
        raise UsageError(
            "There is no [tool.citasks.container] table.", "Add one, with the `image` to run in."
        )
    table = _with_engine(container, engine)
    plan = plan_from_options(
        project, project.profile(profile), cell, [Shard.parse(shard) if shard else None], suite
    )
    if dry_run:
        show_jobs(project, table, plan.jobs)
        return
    if not run_recorded(project, plan, partial(run_jobs, project, table, push=not no_push), merges=False):
        raise Exit(code=1)


@command(
    needs_linux=True,
    iterable=["cell", "build_arg"],
    help={
        "cell": f"{CELL} Default: all.",
        "image": "The repository that caches the image, such as ghcr.io/acme/ci. Default: the key `image`.",
        "dockerfile": "The Dockerfile to build. Default: the key `dockerfile`.",
        "context": "The build context. Default: the key `context`, or else the Dockerfile's folder.",
        "build_arg": "NAME=VALUE, added to the key `build-args`. Repeat it for more.",
        "engine": ENGINE,
        "no_push": NO_PUSH,
        "rebuild": "Build with no cached layers and push, without asking the registry first. Use it for a "
        "newer base image, or where the registry answers 401 until a first image exists.",
        "dry_run": "Show the build command and the image's name.",
    },
)
def build_image(
    invocation: Context,
    cell: Sequence[str] | None = None,
    image: str = "",
    dockerfile: str = "",
    context: str = "",
    build_arg: Sequence[str] | None = None,
    engine: str = "",
    no_push: bool = False,
    rebuild: bool = False,
    dry_run: bool = False,
) -> None:
    """Pull the image, or else build and push it."""
    from citasks.core.base import console, process
    from citasks.parts.containers.engine import find_engine
    from citasks.parts.containers.image import build_command, images_of, provide_image
    from citasks.parts.containers.keys import Container, ContainerKeys
    from citasks.parts.pipelines.jobs import choose_cells

    project = load_project(invocation, required=False)
    table = ContainerKeys.of(project).container or Container(image="citasks")
    if not (dockerfile or table.dockerfile):
        raise UsageError(
            "There is no Dockerfile to build.",
            "Set `dockerfile` in [tool.citasks.container], or pass --dockerfile.",
        )
    container = replace(
        _with_engine(table, engine),
        image=image or table.image,
        dockerfile=dockerfile or table.dockerfile,
        context=context or table.context,
        build_args={**table.build_args, **_parse_build_arguments(build_arg or ())},
    )
    images = images_of(container, project.root, choose_cells(project, cell, project.cells))
    found_engine = find_engine(container.engine, dry_run=dry_run)
    for wanted in images:
        if dry_run:
            console.say(process.show(build_command(found_engine, wanted, rebuild=rebuild)))
        else:
            provide_image(found_engine, wanted, push=not no_push, rebuild=rebuild)
    console.emit("\n".join(map(str, images)))


@command(
    needs_linux=True,
    help={
        "image": "The repository, such as ghcr.io/acme/ci. Default: the configured one.",
        "keep": "How many of the newest cache tags stay, beside those that this checkout uses. Default: 10.",
        "delete": "Really delete. Without it this is a dry run.",
        "dry_run": "Delete nothing, even with --delete.",
    },
)
def prune_images(
    context: Context, image: str = "", keep: str = "10", delete: bool = False, dry_run: bool = False
) -> None:
    """Show or delete a repository's old cached images."""
    from citasks.parts.containers import image_pruning
    from citasks.parts.containers.image import images_of
    from citasks.parts.containers.keys import ContainerKeys
    from citasks.parts.containers.registry import Repository

    count = whole_number(keep, "--keep", least=0)
    project = load_project(context, required=False)
    table = ContainerKeys.of(project).container
    in_use = images_of(table, project.root, project.cells) if table and table.dockerfile else []
    if image:
        repositories = [Repository.parse(image, table.plain_http if table else None)]
    else:
        repositories = list(dict.fromkeys(used.repository for used in in_use))
    if not repositories:
        raise UsageError("No image is built here, so there is no repository to prune.", "Pass --image.")
    tags_in_use = {used.tag for used in in_use}
    for repository in repositories:
        image_pruning.prune_images(repository, count, tags_in_use, delete=delete and not dry_run)


def _with_engine(table: "Container", engine: str) -> "Container":
    from citasks.core.config import schema

    if not engine:
        return table
    return replace(table, engine=schema.convert(Literal["docker", "podman"], engine, "--engine"))


def _parse_build_arguments(texts: Sequence[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    if not all(name and equals for name, equals, _ in pairs):
        raise UsageError("A --build-arg is not NAME=VALUE.", "Give its value, which is part of the tag.")
    return {name: value for name, _, value in pairs}
