"""Copies the pages of PyTorch's index that belong to one build, with the files that fit one interpreter.

That index also holds old copies of numpy, requests and others, and uv can tie only direct requirements to an
index. So uv gets a local index without those, whose links lead to the real files.
"""

import datetime
import html
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urljoin

from packaging.utils import canonicalize_name
from packaging.version import Version

from citasks.core.base import cache, console, files, gpu_vendors, host, http_client, network, torch_releases
from citasks.core.base.errors import CitasksError
from citasks.core.base.masking import without_credentials
from citasks.core.base.torch_releases import TorchKind
from citasks.core.config.model import Cell
from citasks.core.environment import indexes
from citasks.core.environment.indexes import Indexes
from citasks.core.environment.wheel_tags import Target
from citasks.core.requirements.torch_family import COMPILERS, FAMILY

OFFICIAL = f"https://{indexes.PYTORCH_HOST}/whl"
OFTEN_TAGGED = ("xformers", "torchcodec", "torchao", "fbgemm-gpu", "torchrec")  # tried even if not listed
MOST_PAGES = 1000  # an index that lists more mirrors the default index too, and is not read whole
NIGHTLY_DAYS = 14  # the page of a retired build stays up, so only a nightly's date shows that it is current
NEXT_STEP = "Check `cuda` and `python` against the builds of this torch, or name a mirror in `torch-index`."

_ANCHOR = re.compile(r"""<a\b([^>]*?)href=(["'])(.*?)\2((?:"[^"]*"|[^>])*)>""")
# The name of a wheel or a source archive. Its groups are the version, and that version's local tag.
_PACKAGE_FILE = re.compile(r".+?-(\d[^-]*?(?:\+([^-]+))?)(?:(?:-[\w.]+){3,4}\.whl|\.tar\.gz)$")


@dataclass(frozen=True)
class TorchIndex:
    url: str
    folder: Path
    target: Target
    versions: Mapping[str, list[str]]  # of each package that it has, those that fit the target

    def ahead_of(self, others: Indexes) -> Indexes:
        others = others.without_pytorch()
        # uv uses the credentials of any page that it is given for all files of that host.
        login = (f"{self.url}/torch/",) if self.url != without_credentials(self.url) else ()
        if others.no_index:  # which is meant for the others, and would switch this one off too
            others = replace(others, no_index=False, default=self.folder.as_uri(), extra=())
        return replace(others, extra=(self.folder.as_uri(), *others.extra), links=(*others.links, *login))

    def tagged(self, name: str, specifier: str) -> str:
        """Turn `==1.11.0` into `==1.11.0+cu113`, where this index has that."""
        listed = (f"=={version}" for version in self.versions.get(name, ()))
        return next((pin for pin in listed if pin.startswith(f"{specifier}+")), specifier)

    def releases(self, version: str = "") -> list[str]:
        """List the versions of torch that "1.12" or "1.12.0" stands for here, or all. None is an error."""
        have = list(dict.fromkeys(listed.partition("+")[0] for listed in self.versions["torch"]))
        found = [release for release in have if not version or f"{release}.".startswith(f"{version}.")]
        if found:
            return found
        raise self._lacks(f"torch {version}".rstrip(), f"it has {', '.join(have) or 'none'}")

    def nightlies(self, as_of: datetime.date | None) -> list[str]:
        """List the current nightlies of torch, newest first. One without a date counts as current."""
        found = sorted(
            (version for version in self.versions["torch"] if ".dev" in version), key=Version, reverse=True
        )
        today = datetime.date.today()
        since = min(as_of or today, today) - datetime.timedelta(NIGHTLY_DAYS)
        current = [
            version for version in found if not nightly_date(version) or nightly_date(version) >= str(since)
        ]
        if current:
            return current[:NIGHTLY_DAYS]
        if not found:
            raise self._lacks("nightly torch", "it has none")
        raise self._lacks(
            f"nightly torch since {since}",
            f"the newest is {found[0]}",
            "Choose a `cuda` and a `python` that still get nightlies, or update the mirror. "
            "To accept this one, set `as-of` to its date.",
        )

    def _lacks(self, what: str, instead: str, next_step: str = NEXT_STEP) -> CitasksError:
        url = without_credentials(self.url)
        return CitasksError(f"{url} has no {what} of this build; {instead} for {self.target}.", next_step)


class _Link(NamedTuple):
    file: str
    version: str
    tag: str  # the local tag of the version, such as cu113
    html: str


def url_for(cell: Cell) -> str:
    """Return the index for the cell's torch, or nothing where the default index serves it."""
    if not cell.torch:
        return ""
    if cell.settings.torch_index:
        return indexes.as_url(cell.root, cell.settings.torch_index).rstrip("/")
    if cell.torch_kind is TorchKind.NIGHTLY:
        return f"{OFFICIAL}/nightly/{cell.build or 'cpu'}"
    # The builds that are taken from the default index. For Windows and macOS, it has only those for the CPU.
    untagged = {
        "linux": {release.untagged_build for release in torch_releases.matching(cell.torch)},
        "linux-arm": set(),
    }.get(cell.os or host.name_system(), {"cpu"})
    return f"{OFFICIAL}/{cell.build}" if cell.build and untagged != {cell.build} else ""


def nightly_date(version: str) -> str:
    """Return the date in a nightly's version, as in 2026-03-01. It is empty for any other version."""
    found = re.search(r"\.dev(20\d\d)(\d\d)(\d\d)", version)
    return "-".join(found.groups()) if found else ""


def belongs_to_torch(name: str, build: str) -> bool:
    """Say whether a package is of the family, or one of its compilers or of the build's runtime."""
    vendor = gpu_vendors.for_build(build)
    return name in (*FAMILY, *COMPILERS) or bool(vendor and re.fullmatch(vendor.runtime_packages, name))


def mirror(
    url: str, build: str, target: Target, others: Indexes, held: ExitStack, *, update: bool
) -> TorchIndex:
    """Return the local copy of the index. Its path never changes, as uv files downloads under their index."""
    name = files.digest(without_credentials(url), build, str(target))
    with cache.open_entry("indexes", name, held) as entry:
        stamp = entry.read()
        pages = [entry.path / package / "index.html" for package in stamp.get("versions", ())]
        is_whole = "versions" in stamp and all(map(files.has_content, pages))
        # Each page is replaced whole, so other runs may go on reading.
        if update or not is_whole:
            with others.session() as session:
                stamp = {
                    "versions": _write_pages(_read_pages_of_build(session, url, build), target, entry.path)
                }
            entry.write(stamp)
    return TorchIndex(url, entry.path, target, stamp["versions"])


def _write_pages(pages: Mapping[str, list[_Link]], target: Target, folder: Path) -> dict[str, list[str]]:
    """Write the links that fit, empty the pages that are gone, and return each package's versions."""
    versions = {}
    for name in {*pages, *(page.parent.name for page in folder.glob("*/index.html"))}:
        links = [link for link in pages.get(name, ()) if target.fits(link.file)]
        files.write_text(folder / name / "index.html", "\n".join(link.html for link in links))
        if links or name == "torch":
            versions[name] = list(dict.fromkeys(link.version for link in links))
    return versions


def _read_pages_of_build(session: http_client.Session, url: str, build: str) -> dict[str, list[_Link]]:
    """Read the pages of torch's own packages, and of each package that has files with the build's tag.

    Only the resolution shows which are needed, and it depends on them, so all are looked at.
    """
    from concurrent.futures import ThreadPoolExecutor

    # PyTorch's index answers 403 for what it lacks. From a mirror, that may be a refusal of the login.
    absent = (403, 404) if url.startswith(OFFICIAL) else (404,)
    of_any_build = _parse_links(*_read_page(session, f"{url}/torch/", absent))
    torch = _tagged_or_plain(of_any_build, {build} - {""})
    if not torch:
        raise _explain_missing_build(session, url, build, of_any_build)
    tags = {build, *(link.tag for link in torch)} - {""}
    listed = re.findall(r">\s*(\w[\w.-]*)/?\s*</a>", _read_optional_page(session, f"{url}/")[1])
    of_torch = [name for name in listed if belongs_to_torch(name, build)]

    def read(name: str) -> list[_Link]:
        if belongs_to_torch(name, build):
            links = _parse_links(*_read_page(session, f"{url}/{name}/"))
            return _tagged_or_plain(links, {build} - {""}) if name in FAMILY else links
        address, text = _read_optional_page(session, f"{url}/{name}/")
        # Most pages are long and have no tagged file, so they are not parsed.
        links = _parse_links(address, text) if any(tag in text for tag in tags) else []
        return _tagged_or_plain(links, tags) if any(link.tag in tags for link in links) else []

    others = listed if len(listed) <= MOST_PAGES else ()
    names = sorted({*FAMILY, *COMPILERS, *OFTEN_TAGGED, *of_torch, *others} - {"torch"})
    with ThreadPoolExecutor(10) as pool:  # as many as the session keeps connections
        pages = dict(zip(names, pool.map(read, names), strict=True))
    return {"torch": torch, **{canonicalize_name(name): links for name, links in pages.items() if links}}


def _explain_missing_build(
    session: http_client.Session, url: str, build: str, others: list[_Link]
) -> CitasksError:
    """Say no more than was seen. A user's index may hold the build in a place where none is looked for."""
    shown = without_credentials(url)
    lacks = f"{shown} has no {build} build of torch".replace("  ", " ")
    if others:
        return CitasksError(f"{lacks}; it has {', '.join(sorted({link.tag for link in others}))}.", NEXT_STEP)
    if url.startswith(OFFICIAL):
        return CitasksError(f"{lacks}.", NEXT_STEP)
    if not _read_page(session, f"{url}/")[1]:
        return CitasksError(f"{lacks}, as it is missing or empty.", "Check `torch-index` and `cuda`.")
    return CitasksError(
        f"{shown}/torch/ is missing, or lists no file of torch.",
        "Name an index in `torch-index`: it has a page or a subfolder for each package, such as torch/.",
    )


def _tagged_or_plain(links: Iterable[_Link], tags: set[str]) -> list[_Link]:
    """Leave out other builds. Wheels for macOS, and many for Arm, have no tag."""
    return [link for link in links if not tags or link.tag in ("", *tags)]


def _parse_links(address: str, page: str) -> list[_Link]:
    """List a page's links to packages, made absolute. Their other attributes stay."""
    found = []
    for before, _, target, after in _ANCHOR.findall(page):
        target = without_credentials(urljoin(address, html.unescape(target)))
        file = unquote(re.split(r"[#?]", target)[0].rpartition("/")[2])
        if package := _PACKAGE_FILE.match(file):
            link = f'<a{before}href="{html.escape(target)}"{after}>{html.escape(file)}</a>'
            found.append(_Link(file, package[1], package[2] or "", link))
    return found


def _read_optional_page(session: http_client.Session, url: str) -> tuple[str, str]:
    """Read a page that few cells need, so that its failure does not fail them all."""
    try:
        return _read_page(session, url)
    except CitasksError as error:
        console.warn(f"{error.cause} What it lists will come from the other indexes.")
        return url, ""


def _read_page(
    session: http_client.Session, url: str, absent: tuple[int, ...] = (403, 404)
) -> tuple[str, str]:
    """Return where a page was found, and its text, which is empty if the status is among `absent`."""
    if folder := files.path_of(url):
        if (folder / "index.html").is_file():
            return url, (folder / "index.html").read_text(encoding="utf-8", errors="replace")
        return url, "".join(f'<a href="{file.as_uri()}">{file.name}</a>' for file in sorted(folder.glob("*")))
    next_step = "Check the network and the credentials, or name a mirror in `torch-index`."
    if url.startswith(OFFICIAL) and "/nightly/" not in url:
        next_step += " Or remove the cell's `cuda`, to take torch from the default index."
    try:
        response = session.request("GET", url, headers={"Accept": "text/html"}, timeout=120)
    except http_client.RequestFailed as error:
        if isinstance(error, http_client.BadCertificate):
            next_step = "Name the mirror's certificate in pip's `cert`, or the mirror in `trusted-host`."
        kind = network.NoNetwork if isinstance(error, http_client.Unreachable) else CitasksError
        raise kind(f"Cannot read {without_credentials(url)}: {error.cause}.", next_step) from None
    if response.status_code in absent:
        return url, ""
    if response.status_code == 403:
        next_step = (
            "Check the credentials. A mirror may also answer so for a build that it lacks: check `cuda`."
        )
    if not response.ok:
        kind = network.NoNetwork if response.status_code >= 500 else CitasksError
        raise kind(f"Cannot read {without_credentials(url)}: HTTP {response.status_code}.", next_step)
    return response.url, response.text
