"""The keys of `[tool.citasks.data.NAME]`, and a suite's `data`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from citasks.core.base.masking import without_credentials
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


@dataclass(frozen=True)
class Data(WithVariables):
    EXPANDED = ("url", "into", "sha256", "filename")

    name: str = field(metadata=GIVEN)
    url: str
    into: str
    sha256: str | None = None
    token_env: str | None = None
    filename: str | None = None
    unpack: bool | None = None
    timeout: Seconds = A_MINUTE  # of silence from the server
    retries: int = 4

    def __post_init__(self) -> None:
        require_text(url=self.url, into=self.into)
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
        return self.url.lower().startswith(("http://", "https://"))


@dataclass(frozen=True)
class DataKeys(Keys):
    data: Mapping[str, Data] = field(default_factory=dict)

    def describe(self, cell: Cell) -> Iterator[str]:
        tables = data_of(cell)
        for name in dict.fromkeys(name for suite in cell.suites for name in data_for(suite)):
            url = without_credentials(tables[name].url).partition("?")[0]
            yield f"data {name}: {url} into {tables[name].into}"


@dataclass(frozen=True)
class SuiteDataKeys(Keys):
    data: tuple[str, ...] | None = None  # left out: all data that no suite names


def data_of(cell: Cell) -> Mapping[str, Data]:
    return cell.fill(DataKeys.of(cell)).data


def data_for(suite: Suite) -> tuple[str, ...]:
    return SuiteDataKeys.of(suite).data or ()


def _is_web_address(url: str) -> bool:
    try:
        address = urlsplit(url)
        return address.scheme in ("http", "https") and bool(address.hostname) and address.port != 0
    except ValueError:
        return False
