"""Finds where packages come from.

uv reads neither pip.conf nor PIP_ variables, so they are translated here.
"""

import configparser
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from citasks.core.base import console, files, host, http_client, masking
from citasks.core.base.errors import UsageError
from citasks.core.base.files import path_in
from citasks.core.base.masking import CREDENTIALS, without_credentials
from citasks.core.config.variables import names, require
from citasks.core.requirements import uv_config
from citasks.core.requirements.lines import RequirementLine
from citasks.core.requirements.uv_config import Table, UvConfig

PYTORCH_HOST = "download.pytorch.org"
DEFAULT_FILE_HOST = "files.pythonhosted.org"

_PASSED_ON = {  # pip's setting, and the variable through which uv takes it
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "timeout": "UV_HTTP_TIMEOUT",
    "keyring-provider": "UV_KEYRING_PROVIDER",
}


@dataclass(frozen=True)
class Indexes:
    default: str = ""  # empty: uv's own choice
    extra: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()
    no_index: bool = False
    connection: tuple[tuple[str, str], ...] = ()
    described: Mapping[str, Table] = field(default_factory=dict)  # what uv's settings say of an index, by URL
    first_wins: bool = False  # uv's rule among several indexes, which keeps a public namesake out

    def without_pytorch(self) -> "Indexes":
        """Leave out PyTorch's indexes, for a cell that must not be offered a requirement file's build."""
        extra = tuple(url for url in self.extra if PYTORCH_HOST not in url)
        return replace(
            self,
            default="" if PYTORCH_HOST in self.default else self.default,
            extra=extra,
            first_wins=self.first_wins and bool(extra),
            links=tuple(url for url in self.links if PYTORCH_HOST not in url),
        )

    @property
    def identity(self) -> list[str]:
        """What decides a resolution. A token that changes with each CI job does not."""
        places = map(without_credentials, (self.default, *self.extra, *self.links))
        return [*places, str(self.no_index), str(self.first_wins)]

    def local_paths(self) -> list[Path]:
        """List what the `--find-links` folders and the local flat indexes hold."""
        flat = [url for url, index in self.described.items() if index.get("format") == "flat"]
        folders = filter(None, map(files.path_of, (*self.links, *flat)))
        return [file for folder in folders for file in folder.glob("*") if file.is_file()]

    def local_files(self) -> list[tuple[str, int, int]]:
        """List the local files with their sizes and times, as a wheel is often rebuilt under one name."""
        found = ((file.name, file.stat()) for file in self.local_paths())
        return sorted((name, status.st_size, status.st_mtime_ns) for name, status in found)

    def session(self) -> http_client.Session:
        """Open a session that reaches the indexes as uv does."""
        settings = dict(self.connection)
        return http_client.Session(
            proxy=settings.get("ALL_PROXY", ""),
            certificates=settings.get("SSL_CERT_FILE", ""),
            client_certificate=settings.get("SSL_CLIENT_CERT", ""),
            trusted=self.trusted,
        )

    def tables(self) -> list[Table]:
        """Spell the indexes for a uv.toml. Their logins are in `variables`."""
        return [{**index, "url": without_credentials(index["url"])} for index in self._name_indexes()]

    def variables(self) -> dict[str, str]:
        """Spell the logins and the links as uv's variables.

        Any user of the host could read them if they were arguments.
        """
        for url in (self.default, *self.extra, *self.links):
            require(url)
        found = {
            "UV_FIND_LINKS": ",".join(self.links),
            "UV_INSECURE_HOST": " ".join(self.trusted),
            **dict(self.connection),
        }
        for index in self._name_indexes():
            found |= login_variables(index["name"], index["url"])
        return {name: value for name, value in found.items() if value}

    def _name_indexes(self) -> list[Table]:
        def table(url: str) -> Table:
            return {**self.described.get(url, {}), "url": url, "default": False}

        found = [{**table(url), "explicit": False} for url in self.extra]
        if self.default:
            described = self.described.get(self.default, {})
            is_explicit = bool(described.get("default") and described.get("explicit"))
            found.append({**table(self.default), "default": True, "explicit": is_explicit})
        found += [dict(table(url)) for url, index in self.described.items() if index.get("explicit")]
        return [{**index, "name": f"citasks{number}"} for number, index in enumerate(found)]


def login_variables(name: str, url: str) -> dict[str, str]:
    """Return the variables in which uv looks for the login of the index with this name."""
    login = CREDENTIALS.search(url)
    user, _, password = (login[0] if login else "").partition(":")
    fields = {"USERNAME": user, "PASSWORD": password}
    return {f"UV_INDEX_{name.upper()}_{kind}": unquote(value) for kind, value in fields.items() if value}


def configured(
    root: Path, lines: Iterable[RequirementLine], variables: Mapping[str, str], config: UvConfig | None = None
) -> Indexes:
    """Gather the indexes of requirement files, of uv's variables and files, and of pip's configuration."""
    config = config or UvConfig()
    pip = _read_pip_settings(variables)
    options = [option for line in lines for option in line.options]
    defaults = _read_uv_variables(variables, "UV_DEFAULT_INDEX", "UV_INDEX_URL")
    extras = _read_uv_variables(variables, "UV_INDEX", "UV_EXTRA_INDEX_URL")
    described: dict[str, Table] = {}
    for index in config.indexes:
        url = uv_config.address(index)
        described.setdefault(url, index)
        if index.get("default"):
            defaults.append(url)
        elif not index.get("explicit"):
            extras.append(url)
    # uv asks its default index last, so one of pip's would come before it.
    if defaults and set(pip.pop("extra-index-url", "").split()) - {*defaults, *extras}:
        console.warn("pip's extra-index-url is passed over, as uv has a default index. Add it to UV_INDEX.")
    links = config.table.get("find-links", [])

    def listed(name: str, of_uv: Iterable[str] = ()) -> list[str]:
        of_requirements = [value for option, value in options if option == f"--{name}"][::-1]
        return list(dict.fromkeys([*of_requirements, *of_uv, *pip.get(name, "").split()]))

    def located(name: str, places: Iterable[str]) -> tuple[str, ...]:
        urls = list(dict.fromkeys(as_url(root, place) for place in places))
        for url in [url for url in urls if "://" not in url]:  # pip takes it for a missing folder
            console.warn(f"--{name} {url} is passed over, as {names(url)[0]} is unset or empty")
            urls.remove(url)
        # pip passes over a missing folder, and uv would stop.
        missing = [url for url in urls if (path := files.path_of(url)) and not path.exists()]
        return tuple(url for url in urls if url not in missing or url in described or url in links)

    extra = located("extra-index-url", [*extras, *listed("extra-index-url")])
    return Indexes(
        default=next((as_url(root, url) for url in listed("index-url", defaults)), ""),
        extra=extra,
        first_wins=bool(extra and (defaults or extras)),
        links=located(
            "find-links", listed("find-links", _read_uv_variables(variables, "UV_FIND_LINKS") + links)
        ),
        trusted=tuple(listed("trusted-host", _read_uv_variables(variables, "UV_INSECURE_HOST"))),
        no_index=("--no-index", "") in options
        or config.table.get("no-index", False)
        or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        connection=tuple(_translate_connection(pip, variables).items()),
        described=described,
    )


def of_bundle(folder: Path) -> Indexes:
    return Indexes(links=((folder / "wheels").as_uri(),), no_index=True)


def as_url(root: Path, place: str) -> str:
    """Turn a path into a URL. A URL stays, as does an unset variable. Credentials are masked from now on."""
    masking.add_credentials(place)
    return place if "://" in place or names(place) else path_in(root, place).as_uri()


def _read_uv_variables(variables: Mapping[str, str], *keys: str) -> list[str]:
    """List the entries of uv's variables. In the form NAME=URL, the name leads to the login."""
    found = []
    for entry in " ".join(variables.get(key, "") for key in keys).replace(",", " ").split():
        named = re.fullmatch(r"([\w.-]+)=(.+)", entry)
        found.append(uv_config.address({"name": named[1], "url": named[2]}) if named else entry)
    return found


def _translate_connection(pip: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    pip = {**pip, "timeout": pip.get("timeout", pip.get("default-timeout", "")).partition(".")[0]}
    if pip.get("keyring-provider") != "subprocess":  # the only kind that uv has
        pip["keyring-provider"] = ""
    masking.add_credentials(pip.get("proxy", ""))
    return {variable: variables.get(variable) or pip.get(key, "") for key, variable in _PASSED_ON.items()}


def _read_pip_settings(variables: Mapping[str, str]) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for file in _list_pip_files(variables):
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            raise UsageError(
                f"Cannot read pip's configuration in {file}: {type(error).__name__}.",
                "Correct it; `pip config list` shows the line.",
            ) from None
    pairs = [
        pair for name in ("global", "install") if parser.has_section(name) for pair in parser.items(name)
    ]
    pairs += [(name[4:], value) for name, value in variables.items() if name.startswith("PIP_") and value]
    return {key.lower().replace("_", "-").removeprefix("--"): value for key, value in pairs}


def _list_pip_files(variables: Mapping[str, str]) -> list[Path]:
    """List pip's configuration files in pip's order, in which a later file wins."""
    chosen = variables.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    of_system, of_user, of_environment = host.list_pip_files(variables)
    if chosen and Path(chosen).exists():
        of_user = []
    found = [*of_system, *of_user, of_environment]
    if chosen:
        found.append(Path(chosen))
    return found
