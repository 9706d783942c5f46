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

    archive: str
    """A glob for a vendor's archive or folder."""
    wheels: tuple[str, ...] = ()
    """Globs for the SDK's wheels to install."""
    source: tuple[str, ...] = ()
    """The SDK's scripts, which bash sources in order."""


@dataclass(frozen=True)
class Settings(WithVariables, WithKeys):
    EXPANDED = ("torch-index", "wheel", "conda-packages")

    package: str | None = None
    """The import name that the wheel must hold. Without it or `wheel`, none is installed."""
    requirements: tuple[str, ...] = ()
    """Requirement files, or a `pyproject.toml`."""
    install: tuple[str, ...] = ()
    """More requirement lines: `["timm>=0.6", "--pre"]`."""
    extras: tuple[str, ...] = ()
    """The project's extras."""
    groups: tuple[str, ...] = ()
    """The project's dependency groups."""
    drop: tuple[str, ...] = ()
    """Packages to keep out."""
    pin: tuple[str, ...] = ()
    """Constraints, which install nothing: `["protobuf<3.21"]`."""
    uninstall: tuple[str, ...] = ()
    """Packages, or files listing them, that `--no-venv` removes first."""
    resolve: Literal["newest", "oldest"] = "newest"
    """Take the `"newest"` or the `"oldest"` allowed versions."""
    lock: FileOrFalse | None = None
    """The lock that gives the versions: `"uv.lock"`, or `false`."""
    as_of: datetime.date | Span | None = None
    """Ignore later releases: `2022-07-13`, or `"2 days"` ago."""
    torch_index: str | None = None
    """The index for torch: `"https://example.com/whl/{build}"`."""
    wheel: str | None = None
    """A glob for one prebuilt wheel. Default: built from your sources."""
    build_isolation: bool | None = None
    """`false` builds everything against the cell's torch. Default: detected."""
    reuse_wheel: bool = False
    """Keep the wheel: you vouch that its build reads only sources and variables."""
    post_install: Commands = NO_COMMANDS
    """Commands to run in a new environment."""
    imports: tuple[str, ...] = ()
    """Modules that must import, or the cell fails."""
    backend: Literal["uv", "conda"] = "uv"
    """What provides Python: `"uv"` or `"conda"`."""
    conda_packages: tuple[str, ...] = ()
    """What conda installs besides Python."""
    sdk: Sdk | None = None
    """A vendor's archive of wheels and scripts."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables for the build, `post-install` and suites."""
    unset: tuple[str, ...] = ()
    """Variables to hide from the build, `post-install` and suites."""
    only_suites: tuple[str, ...] | None = None
    """The suites that the cell runs. Default: all."""
    default: bool | None = None
    """Whether plain `nox` runs the cell. Any `true` excludes unmarked cells."""
    advisory: bool = False
    """The cell never fails the run."""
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
