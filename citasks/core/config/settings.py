"""The keys that describe an environment: those of `[tool.citasks]` that a matrix block may override."""

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from citasks.core.config.keys import GIVEN, WithKeys
from citasks.core.config.schema import Commands, FileOrFalse, Invalid, Span
from citasks.core.config.variables import WithVariables

NO_COMMANDS = Commands(())
END_OF_DAY = datetime.time(23, 59, 59, tzinfo=datetime.timezone.utc)


@dataclass(frozen=True)
class Sdk(WithVariables):
    EXPANDED = ("archive", "wheels", "source")

    archive: str  # a glob that matches one archive, or one folder that is already unpacked
    wheels: tuple[str, ...] = ()
    source: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settings(WithVariables, WithKeys):
    EXPANDED = ("torch-index", "wheel", "conda-packages")

    package: str | None = None
    requirements: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    uninstall: tuple[str, ...] = ()
    resolve: Literal["newest", "oldest"] = "newest"
    lock: FileOrFalse | None = None
    as_of: datetime.date | Span | None = None
    torch_index: str | None = None
    wheel: str | None = None
    build_isolation: bool | None = None
    reuse_wheel: bool = False
    post_install: Commands = NO_COMMANDS
    imports: tuple[str, ...] = ()
    backend: Literal["uv", "conda"] = "uv"
    conda_packages: tuple[str, ...] = ()
    sdk: Sdk | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    only_suites: tuple[str, ...] | None = None
    default: bool | None = None
    advisory: bool = False
    packages: tuple[str, ...] = field(
        default=(), metadata=GIVEN
    )  # the requirements that the cell's axes make

    @property
    def has_wheel(self) -> bool:
        return bool(self.package or self.wheel)

    @property
    def cutoff(self) -> datetime.datetime | None:
        """The time after which `as-of` admits no release."""
        if isinstance(self.as_of, Span):
            return datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(hours=self.as_of.hours)
        return datetime.datetime.combine(self.as_of, END_OF_DAY) if self.as_of else None

    @property
    def cutoff_date(self) -> datetime.date | None:
        return cutoff.date() if (cutoff := self.cutoff) else None

    def __post_init__(self) -> None:
        if self.lock and self.resolve == "oldest":
            raise Invalid(
                "resolve", f"the versions would not be those of {self.lock}.", "Set lock = false beside it."
            )
        if self.package is not None and not re.fullmatch(r"\w+(\.\w+)*", self.package):
            raise Invalid(
                "package",
                f"{self.package!r} is not an import name.",
                f"Give the name that follows `import`, such as {self.package.replace('-', '_')!r}.",
            )
        for name in self.drop:
            if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
                raise Invalid(
                    "drop", f"{name!r} is not a package's name.", "List each name, with no version."
                )
        for name in self.imports:
            if not re.fullmatch(r"\w+(\.\w+)*", name):
                raise Invalid("imports", f"{name!r} is not an import name.", "Give what follows `import`.")
        if self.only_suites == ():
            raise Invalid(
                "only-suites", "an empty list would run nothing.", "Name a suite, or remove the key."
            )
