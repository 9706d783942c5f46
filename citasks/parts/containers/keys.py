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

    image: str | None = None  # with a `dockerfile`, the repository that caches what is built
    cells: tuple[str, ...] | None = None  # that a pipeline runs in it; left out: all for Linux
    engine: Literal["docker", "podman"] | None = None

    dockerfile: str | None = None
    context: str | None = None  # left out: the Dockerfile's folder
    build_args: Mapping[str, str] = field(default_factory=dict)
    build_options: tuple[str, ...] = ()
    plain_http: bool | None = None  # left out: only for a registry on loopback

    gpus: tuple[str, ...] = ()
    gpu_vendor: str | None = None  # left out: as the cell's `cuda` says
    reset_gpus: bool = False
    shm_size: str | None = None
    volumes: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    timeout: Seconds | None = None
    python: str = "python3"
    venv: bool = True
    user: Literal["caller", "root"] | None = None  # left out: root only where `venv` is false
    options: tuple[str, ...] = ()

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


@dataclass(frozen=True)
class ImageKeys(Keys):
    image: str | None = None  # in place of what [tool.citasks.container] pulls or builds
