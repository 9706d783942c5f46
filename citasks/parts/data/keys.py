"""The keys of `[tool.citasks.data.NAME]`, and a suite's `data`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from citasks.core.base.masking import add_credentials, without_credentials
from citasks.core.config import variables
from citasks.core.config.keys import GIVEN, Keys
from citasks.core.config.model import Cell
from citasks.core.config.schema import (
    A_MINUTE,
    Invalid,
    Seconds,
    check_form,
    check_variable,
    require_text,
)
from citasks.core.config.suites import Suite
from citasks.core.config.variables import WithVariables

# The keys that say where data comes from, each with those that go only with some of them.
KINDS = {
    "url": ("into", "sha256", "token-env", "filename", "unpack"),
    "hub": ("revision", "files"),
    "git": ("into", "revision"),
}


@dataclass(frozen=True)
class Data(WithVariables):
    EXPANDED = ("url", "into", "sha256", "filename", "hub", "git", "revision")
    ONE_OF = (("url", "into"), ("hub",), ("git", "into"))  # the required keys, for the JSON schema

    name: str = field(metadata=GIVEN)
    url: str = ""
    """A file's HTTP address or path."""
    into: str = ""
    """The folder that receives it, which `url` and `git` require."""
    sha256: str | None = None
    """The hash that the file must have."""
    token_env: str | None = None
    """The variable with a token for the URL's query."""
    filename: str | None = None
    """Another name for the file."""
    unpack: bool | None = None
    """Whether to unpack it. Default: by its name."""
    timeout: Seconds = A_MINUTE
    """Seconds that the server may stay silent."""
    retries: int = 4
    """Further tries after a temporary failure."""
    hub: str = ""
    """A model on the Hugging Face Hub."""
    git: str = ""
    """A repository's address or path."""
    revision: str = ""
    """A branch, tag or whole commit hash."""
    files: tuple[str, ...] = ()
    """Patterns for a model's files. Default: all."""

    def __post_init__(self) -> None:
        add_credentials(self.git)  # the tests have its variable even in a run that fetches nothing
        kinds = [kind for kind in KINDS if getattr(self, kind).strip()]
        if len(kinds) != 1:
            raise Invalid("", "data has exactly one of `url`, `hub` and `git`.", "Give one, with a value.")
        (kind,) = kinds
        for key in (key for keys in KINDS.values() for key in keys if key not in KINDS[kind]):
            if getattr(self, key.replace("-", "_")) not in (None, "", ()):
                raise Invalid(key, f"this has no meaning with `{kind}`.", "Remove it.")
        if not (self.hub or self.into.strip()):
            raise Invalid("into", f"this key is required with `{kind}`.", "Name a folder.")
        if self.url:
            self._check_download()
        else:
            self._check_repository()

    def _check_repository(self) -> None:
        # Braces are those of a cell's placeholders.
        name = r"(?!.*(--|\.\.))[\w{][\w.{}-]*(/[\w{][\w.{}-]*)?"
        check_form(
            "hub", self.hub or None, name, 'Give the name alone, as in "google-bert/bert-base-uncased".'
        )
        revision = r"(?!.*\.\.)[\w{][\w./@+{}-]*"
        check_form("revision", self.revision or None, revision, "Name a branch, a tag or a commit.")
        if self.git.lstrip().startswith("-"):
            raise Invalid("git", "an address cannot start with `-`.", "Give a URL or a path.")
        for pattern in self.files:
            require_text(files=pattern)

    def _check_download(self) -> None:
        check_variable("token-env", self.token_env)
        if variables.names(f"{self.url} {self.sha256}"):
            return  # the rest is checked once they are set
        if "://" in self.url and not self.url.startswith("file://") and not _is_web_address(self.url):
            raise Invalid(
                "url", "this is no http or https address.", "Give one, or a path. For S3, use a mount."
            )
        if self.sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            raise Invalid("sha256", "expected 64 hexadecimal digits.", "Copy them from `sha256sum FILE`.")
        if self.token_env and not self.is_remote:
            raise Invalid("token-env", "a local file takes no token.", "Remove the key.")
        if self.filename is not None and (self.filename in ("", ".", "..") or "/" in self.filename):
            raise Invalid("filename", f"{self.filename!r} is no file's name.", "Put folders in `into`.")

    @property
    def is_remote(self) -> bool:
        if self.git:  # for git, a colon before any slash makes an address, as in git@host:name
            return ":" in self.git.partition("/")[0] and not self.git.startswith("file://")
        return bool(self.hub) or self.url.lower().startswith(("http://", "https://"))

    @property
    def source(self) -> str:
        """Where it comes from, without any secret."""
        return without_credentials(self.url or self.hub or self.git).partition("?")[0]

    @property
    def title(self) -> str:
        return f"{self.source} at {self.revision}" if self.revision else self.source


@dataclass(frozen=True)
class Fetched:
    """A model or a git repository, at one commit."""

    folder: Path
    commit: str
    files: tuple[str, ...] = ()  # of a model, whose folder may hold others too


@dataclass(frozen=True)
class DataKeys(Keys):
    data: Mapping[str, Data] = field(default_factory=dict)
    """Downloads, models and repositories, by name."""

    def describe(self, cell: Cell) -> Iterator[str]:
        tables = data_of(cell)
        for name in dict.fromkeys(name for suite in cell.suites for name in data_for(suite)):
            data = tables[name]
            if data.hub:
                yield f"data {name}: {', '.join(data.files) or 'all files'} of {data.title}, from the Hub"
            else:
                yield f"data {name}: {data.title} into {data.into}"


@dataclass(frozen=True)
class SuiteDataKeys(Keys):
    data: tuple[str, ...] | None = None
    """The data it needs. Default: all that no suite names."""


def data_of(cell: Cell) -> Mapping[str, Data]:
    return cell.fill(DataKeys.of(cell)).data


def data_for(suite: Suite) -> tuple[str, ...]:
    return SuiteDataKeys.of(suite).data or ()


def is_commit(revision: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}", revision) is not None


def _is_web_address(url: str) -> bool:
    try:
        address = urlsplit(url)
        return address.scheme in ("http", "https") and bool(address.hostname) and address.port != 0
    except ValueError:
        return False
