"""Builds, pulls and pushes images. Each is tagged by a digest of its inputs, and so is built only once."""

import functools
import hashlib
import json
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from citasks.core.base import console, process
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.files import sha256_of
from citasks.core.config.model import REPORTS, Cell
from citasks.parts.containers import build_context
from citasks.parts.containers.engine import TIMEOUT, Engine
from citasks.parts.containers.keys import BUILD_KEYS, Container, ImageKeys
from citasks.parts.containers.registry import Registry, Repository, is_on_loopback

CACHE_TAG = re.compile(r"citasks-[0-9a-f]{32}")
LOCAL_REPOSITORY = "citasks"
EVER_CHANGING = (".git", ".nox", REPORTS)

ContextReader = Callable[[Path, Path], dict[str, str]]


@dataclass(frozen=True)
class Image:
    repository: Repository
    tag: str
    dockerfile: Path
    context: Path
    arguments: Mapping[str, str]
    options: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}"


def for_cell(container: Container, cell: Cell) -> Container:
    if image := ImageKeys.of(cell.settings).image:
        container = replace(
            container, image=image, dockerfile=None, context=None, build_args={}, build_options=()
        )
    return cell.fill(container)


def images_of(container: Container, root: Path, cells: Sequence[Cell]) -> list[Image]:
    """List each image once, however many cells use it."""
    tables = [for_cell(container, cell) for cell in cells] or [container]
    read_once = functools.cache(_context_fingerprints)
    images = [describe_image(table, root, read_once) for table in tables if table.dockerfile]
    return list({str(image): image for image in images}.values())


def describe_image(container: Container, root: Path, read_context: ContextReader | None = None) -> Image:
    """Describe the image that a container table, with its placeholders filled in, builds."""
    container = container.required("container", *BUILD_KEYS)
    assert container.dockerfile
    repository = Repository.parse(container.image or LOCAL_REPOSITORY, container.plain_http)
    dockerfile = root / container.dockerfile
    folder = root / container.context if container.context else dockerfile.parent
    if not dockerfile.is_file():
        raise UsageError(f"The Dockerfile {dockerfile} is not a file.", "Correct `dockerfile`.")
    if not folder.is_dir():
        raise UsageError(f"The build context {folder} is not a folder.", "Correct `context`.")
    inputs = {
        "dockerfile": sha256_of(dockerfile),
        "context": (read_context or _context_fingerprints)(dockerfile, folder),
        "arguments": dict(container.build_args),
        "options": container.build_options,
        "machine": platform.machine().replace("arm64", "aarch64"),  # as macOS and Linux call it
    }
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    tag = f"citasks-{digest[:32]}"
    return Image(repository, tag, dockerfile, folder, container.build_args, container.build_options)


def provide_image(engine: Engine, image: Image, *, push: bool = True, rebuild: bool = False) -> None:
    """Use the local image, else pull it, else build and push it."""
    if not rebuild and local_id(engine, str(image)):
        console.say(f"{image} is already here")
    elif not rebuild and image.repository.host and _pull(engine, image):
        console.say(f"{image} was pulled")
    else:
        with console.fold(f"build {image}"):
            _build(engine, image, rebuild)
        if push and image.repository.host:
            _push(engine, image)
            console.say(f"{image} was built and pushed")
        else:
            console.say(f"{image} was built")


def build_command(engine: Engine, image: Image, *, rebuild: bool = False) -> list[str]:
    command = [engine.program, "build", f"--file={image.dockerfile}", f"--tag={image}"]
    command += [f"--build-arg={name}={value}" for name, value in sorted(image.arguments.items())]
    ignore = build_context.ignore_file(image.dockerfile, image.context)
    if engine.is_podman and ignore:
        command.append(f"--ignorefile={ignore}")  # or it would prefer a .containerignore
    # podman 4 reuses an ENV or LABEL layer although the argument in it has changed.
    if rebuild or (engine.is_podman and image.arguments):
        command.append("--no-cache")
    return [*command, *image.options, str(image.context)]


def local_id(engine: Engine, name: str) -> str:
    """Return an image's id, or nothing if it is not on this machine."""
    command = [engine.program, "image", "inspect", "--format={{.Id}}", name]
    inspection = process.run(command, timeout=TIMEOUT, check=False)
    return inspection.stdout.strip() if inspection.ok else ""


def pull_ready_made(engine: Engine, name: str, plain_http: bool | None) -> str:
    """Pull an image that citasks does not build, and give its id."""
    plain_http = is_on_loopback(name) if plain_http is None else plain_http
    console.say(f"Pulling {name}")
    next_step = "No test ran. Check `image` in [tool.citasks.container], and the engine's login."
    process.run(_transfer_command(engine, "pull", name, plain_http), timeout=None, next_step=next_step)
    return local_id(engine, name)


def _context_fingerprints(dockerfile: Path, folder: Path) -> dict[str, str]:
    ignore = build_context.ignore_file(dockerfile, folder)
    found = build_context.fingerprints(folder, build_context.read_rules(ignore) if ignore else [])
    if changing := [name for name in EVER_CHANGING if name in found]:
        console.warn(
            f"the build context holds {', '.join(changing)}, so the image's tag will change from run to run; "
            f"add that to {ignore or folder / '.dockerignore'}"
        )
    # Starting citasks writes bytecode, which holds the file times of its sources.
    return {name: content for name, content in found.items() if "__pycache__" not in name.split("/")}


def _pull(engine: Engine, image: Image) -> bool:
    """Pull an image, and say whether the registry had it.

    An engine words a miss like a refusal, so only the registry's own 404 counts as a miss.
    """
    command = _transfer_command(engine, "pull", str(image), image.repository.plain_http)
    pull = process.run(command, timeout=None, check=False)
    if pull.ok:
        return True
    failure = process.CommandFailed(pull).cause
    try:
        with Registry(image.repository) as registry:
            if not registry.has(image.tag):
                return False
    except CitasksError as error:
        raise CitasksError(
            f"{failure}\nThat is no cache miss, so nothing was built. {error.cause}", error.next_step
        ) from None
    # Another job may have pushed the image since the first try.
    next_step = "The registry has this image. Check the engine's login, its network and the free disk space."
    return process.run(command, timeout=None, next_step=next_step).ok


def _build(engine: Engine, image: Image, rebuild: bool) -> None:
    next_step = f"Correct {image.dockerfile} or its build arguments."
    process.run(build_command(engine, image, rebuild=rebuild), timeout=None, echo=True, next_step=next_step)


def _push(engine: Engine, image: Image) -> None:
    next_step = f"Log in to {image.repository.host} with the right to push, or pass --no-push."
    command = _transfer_command(engine, "push", str(image), image.repository.plain_http)
    try:
        process.run(command, timeout=None, next_step=next_step)
    except BaseException:
        # With the tag left here, the next run would succeed and the registry still lack the image.
        process.run([engine.program, "image", "rm", "--no-prune", str(image)], timeout=TIMEOUT, check=False)
        raise


def _transfer_command(engine: Engine, verb: str, name: str, plain_http: bool) -> list[str]:
    """Spell a pull or push.

    Only podman takes a flag for plain HTTP; for docker, it is a setting of the daemon.
    """
    options = ["--tls-verify=false"] if engine.is_podman and plain_http else []
    return [engine.program, verb, *options, name]
