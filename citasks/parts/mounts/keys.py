"""The keys of `[tool.citasks.mounts.NAME]`, and a suite's `mounts`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from citasks.core.config import variables
from citasks.core.config.keys import GIVEN, Keys
from citasks.core.config.model import Cell
from citasks.core.config.schema import (
    A_MINUTE,
    Invalid,
    Seconds,
    check_variable,
    require_text,
)
from citasks.core.config.suites import Suite
from citasks.core.config.variables import WithVariables

MountKind = Literal["smb", "nfs", "s3", "blob", "bind", "link"]


# The first form that fits gives a source its kind.
SOURCE_FORMS: dict[MountKind, tuple[str, str]] = {
    "smb": (r"//[^/@]+/[^/].*", "//server/share"),
    "s3": (r"s3://[^/@]+(/.*)?", "s3://bucket/prefix"),
    "blob": (r"https?://[^/@?]+/[^/?][^?]*", "https://account.blob.core.windows.net/container"),
    "nfs": (r"[^/@]+:/(?!/).*", "server:/export"),
    "link": (r"(?!//|\\\\|\w+://).+", "a folder's path"),
    "bind": (r"(?!//|\\\\|\w+://).+", "a folder's path"),
}
REFUSED_OPTIONS = {
    **dict.fromkeys(("pass", "password", "password2"), "Name a variable in `secret-env`."),
    **dict.fromkeys(("ro", "rw"), "Use `writable`."),
    **dict.fromkeys(("nofail", "bg"), "Remove it: it would make a failed mount look like a success."),
}


@dataclass(frozen=True)
class Mount(WithVariables):
    EXPANDED = ("source", "target", "user", "endpoint", "options", "rclone-flags")

    name: str = field(metadata=GIVEN)
    source: str
    """A share, export, bucket, container or folder: `"//server/share"`."""
    target: str
    """An absent or empty folder. Only a link belongs in the checkout."""
    secret_env: str | None = None
    """The variable with the password, key or SAS. Default: anonymous access."""
    kind: MountKind | None = None
    """The way to mount it. Default: as `source` suggests."""
    via: Literal["auto", "kernel", "rclone"] = "auto"
    """What mounts SMB: `"auto"`, `"kernel"` or `"rclone"`."""
    user: str | None = None
    """The SMB user, or S3's access key id."""
    writable: bool = False
    """Allow writing."""
    port: int | None = None
    """The SMB or NFS port."""
    endpoint: str | None = None
    """The address of an S3 server."""
    options: tuple[str, ...] = ()
    """More options for a kernel mount: `["vers=3.0"]`."""
    rclone_flags: tuple[str, ...] = ()
    """More flags for rclone."""
    timeout: Seconds = A_MINUTE
    """Seconds for each command, and the first read."""

    def __post_init__(self) -> None:
        require_text(source=self.source, target=self.target)
        check_variable("secret-env", self.secret_env)
        if variables.names(self.source):
            return  # the rest is checked once they are set
        kind = self.protocol
        applies_to = {
            "secret-env": (self.secret_env, ("smb", "s3", "blob")),
            "user": (self.user, ("smb", "s3")),
            "via": (self.via != "auto", ("smb",)),
            "port": (self.port, ("smb", "nfs")),
            "endpoint": (self.endpoint, ("s3",)),
            "options": (self.options, ("smb", "nfs")),
            "rclone-flags": (self.rclone_flags, ("smb", "s3", "blob")),
        }
        for key, (value, kinds) in applies_to.items():
            if value and kind not in kinds:
                raise Invalid(key, f"it applies to {', '.join(kinds)}, and this is {kind}.", "Remove it.")
        for option in ",".join(self.options).split(","):
            name = option.partition("=")[0].strip()
            if name in REFUSED_OPTIONS:
                raise Invalid("options", f"{name!r} is not allowed.", REFUSED_OPTIONS[name])
        if re.search("[,%]", self.user or ""):
            raise Invalid("user", "a name cannot hold , or %.", "Put the password in `secret-env`.")
        if self.secret_env and kind in ("smb", "s3") and not self.account:
            raise Invalid("user", "the secret needs one.", "Give the user's name, or S3's access key id.")

    @property
    def protocol(self) -> MountKind:
        """`kind`, or else what the source looks like."""
        forms = {self.kind: SOURCE_FORMS[self.kind]} if self.kind else SOURCE_FORMS
        for kind, (form, _) in forms.items():
            if re.fullmatch(form, self.source):
                return kind
        examples = ", ".join(dict.fromkeys(example for _, example in forms.values()))
        raise Invalid("source", "its form is not known.", f"Write it, without any secret, as: {examples}.")

    @property
    def account(self) -> str | None:
        """`user`, or else the storage account that an Azure host name starts with."""
        azure = re.match(r"//([^./]+)\.(?:privatelink\.)?file\.core\.", self.source)
        return self.user or (azure[1] if azure else None)


@dataclass(frozen=True)
class MountKeys(Keys):
    mounts: Mapping[str, Mount] = field(default_factory=dict)
    """Shares, buckets and folders to mount, by name."""

    def describe(self, cell: Cell) -> Iterator[str]:
        mounts = mounts_of(cell)
        for name in dict.fromkeys(name for suite in cell.suites for name in mounts_for(suite)):
            yield f"mount {name}: {mounts[name].source} at {mounts[name].target}"


@dataclass(frozen=True)
class SuiteMountKeys(Keys):
    mounts: tuple[str, ...] = ()
    """The mounts it needs."""


def mounts_of(cell: Cell) -> Mapping[str, Mount]:
    return cell.fill(MountKeys.of(cell)).mounts


def mounts_for(suite: Suite) -> tuple[str, ...]:
    return SuiteMountKeys.of(suite).mounts
