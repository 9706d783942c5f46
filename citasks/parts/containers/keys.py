"""The keys of `[tool.citasks.container]`, and a cell's `image`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from citasks.core.base.errors import did_you_mean
from citasks.core.base.gpu_vendors import VENDORS
from citasks.core.config.axes import Axes
from citasks.core.config.keys import Keys
from citasks.core.config.profiles import selects
from citasks.core.config.schema import Invalid, Seconds, check_form, is_variable
from citasks.core.config.variables import WithVariables

BUILD_KEYS = ("image", "dockerfile", "context", "build-args", "build-options")


@dataclass(frozen=True)
class Container(WithVariables):
    EXPANDED = (*BUILD_KEYS, "gpus", "shm-size", "volumes", "python", "options")

    image: str | None = None
    """The image, or with `dockerfile` the repository that caches builds."""
    cells: tuple[str, ...] | None = None
    """The cells that GitHub's workflow runs in it. Default: Linux's."""
    engine: Literal["docker", "podman"] | None = None
    """The container engine. Default: docker, if it is installed."""

    dockerfile: str | None = None
    """Build the image from this file."""
    context: str | None = None
    """The build's context. Default: the Dockerfile's folder."""
    build_args: Mapping[str, str] = field(default_factory=dict)
    """The build's arguments."""
    build_options: tuple[str, ...] = ()
    """More options for the engine's `build`."""
    plain_http: bool | None = None
    """The registry has no TLS. Default: only on loopback."""

    gpus: tuple[str, ...] = ()
    """Its GPUs: `"all"`, or indices and UUIDs. CPU cells get none."""
    gpu_vendor: str | None = None
    """The GPUs' maker: `"amd"` or `"nvidia"`. Default: as `cuda` says."""
    reset_gpus: bool = False
    """First reset those GPUs on the host."""
    shm_size: str | None = None
    """The size of `/dev/shm`: `"1g"`. Default: half the memory."""
    volumes: tuple[str, ...] = ()
    """Folders to mount: `["/data", "/opt/sdk:/sdk:ro"]`."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables to set, which the log shows."""
    pass_env: tuple[str, ...] = ()
    """Variables to copy from the host."""
    secrets: tuple[str, ...] = ()
    """Variables to require, copy and mask."""
    timeout: Seconds | None = None
    """Seconds for each container."""
    python: str = "python3"
    """The image's Python that runs citasks."""
    venv: bool = True
    """`false` installs into the image's `python`."""
    user: Literal["caller", "root"] | None = None
    """The user inside. Default: root only with `venv = false`."""
    options: tuple[str, ...] = ()
    """More options for the engine's `run`."""

    def __post_init__(self) -> None:
        if not (self.image or self.dockerfile):
            raise Invalid("", "it names no image.", "Give `image`, `dockerfile` or both.")
        for key in ("context", "build-args", "build-options"):
            if getattr(self, key.replace("-", "_")) and not self.dockerfile:
                raise Invalid(key, "nothing is built without a `dockerfile`.", "Add one, or remove this key.")
        if self.gpu_vendor is not None and self.gpu_vendor not in VENDORS:
            raise Invalid(
                "gpu-vendor", f"{self.gpu_vendor!r} is not allowed.", did_you_mean(self.gpu_vendor, VENDORS)
            )
        check_form("image", self.image, r"[\w{][^\s]*", 'Write a name such as "ghcr.io/acme/ci".')
        check_form(
            "shm-size", self.shm_size, r"(?i)\d+(\.\d+)?[kmg]?b?", 'Write a size such as "512m" or "1g".'
        )
        for gpu in self.gpus:
            form = r"\d+(:\d+)?|(GPU|MIG)-[\w/-]+" + ("|all" if len(self.gpus) == 1 else "")
            check_form("gpus", gpu, form, 'Write "all", or a list of indices or UUIDs such as ["0", "1"].')
        for volume in self.volumes:
            check_form(
                "volumes", volume, r"[^:]+(:/[^:]*(:[\w,]+)?)?", 'Write "HOST", or "HOST:/INSIDE[:ro]".'
            )
        for key, names in {"env": self.env, "pass-env": self.pass_env, "secrets": self.secrets}.items():
            # The entry is not shown, as a secret's value is what people put here by mistake.
            if not all(map(is_variable, names)):
                raise Invalid(key, "an entry is not a variable's name.", "Use only letters, digits and _.")

    def is_for(self, cell: Axes) -> bool:
        is_chosen = self.cells is None or any(selects(selector, cell) for selector in self.cells)
        return is_chosen and cell.os not in ("macos", "windows")


@dataclass(frozen=True)
class ContainerKeys(Keys):
    container: Container | None = None
    """The container of `run-container`."""


@dataclass(frozen=True)
class ImageKeys(Keys):
    image: str | None = None
    """The cell's own image for `run-container`."""
