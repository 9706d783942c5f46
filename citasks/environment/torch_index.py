"""Copies the torch family's pages of PyTorch's index for one build.

That index also holds old copies of numpy, requests and others, and uv can tie only direct requirements to an
index. So uv gets a local index with just the family's pages, whose links lead to the real files.
"""

import html
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urljoin

from citasks import cache, files, gpu_vendors, http_client, torch_releases
from citasks.config.model import Cell
from citasks.environment import indexes
from citasks.environment.indexes import Indexes
from citasks.errors import CitasksError
from citasks.masking import without_credentials
from citasks.requirements.torch_family import FAMILY
from citasks.torch_releases import TorchKind

OFFICIAL = f"https://{indexes.PYTORCH_HOST}/whl"
COMPILERS = ("triton", "pytorch-triton", "pytorch-triton-rocm", "triton-rocm")
NEXT_STEP = "Check `cuda` against the builds of this torch, or name a mirror in `torch-index`."


@dataclass(frozen=True)
class TorchIndex:
    url: str
    folder: Path
    versions: Mapping[str, list[str]]  # of each package that it has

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
        return next((each for each in listed if each.startswith(f"{specifier}+")), specifier)

    def check_has(self, version: str) -> None:
        have = dict.fromkeys(each.partition("+")[0] for each in self.versions["torch"])
        if not any(f"{each}.".startswith(f"{version}.") for each in have):
            raise CitasksError(
                f"{without_credentials(self.url)} has no torch {version} of this build; "
                f"it has {', '.join(have)}.",
                NEXT_STEP,
            )


def url_for(cell: Cell) -> str:
    """Return the index for the cell's torch, or nothing where the default index serves it."""
    if not cell.torch:
        return ""
    if cell.settings.torch_index:
        return indexes.as_url(cell.root, cell.settings.torch_index).rstrip("/")
    if cell.torch_kind is TorchKind.NIGHTLY:
        return f"{OFFICIAL}/nightly/{cell.build or 'cpu'}"
    untagged = {release.untagged_build for release in torch_releases.matching(cell.torch)}
    return f"{OFFICIAL}/{cell.build}" if cell.build and untagged != {cell.build} else ""


def mirror(url: str, build: str, others: Indexes, held: ExitStack, *, update: bool) -> TorchIndex:
    """Return the local copy of the index. Its path never changes, as uv files downloads under their index."""
    with cache.open_entry("indexes", files.digest(without_credentials(url), build), held) as entry:
        stamp = entry.read()
        if update or "versions" not in stamp:  # each page is replaced whole, so other runs may go on reading
            stamp = {"versions": _copy_pages(url, build, others, entry.path)}
            entry.write(stamp)
    return TorchIndex(url, entry.path, stamp["versions"])


def _copy_pages(url: str, build: str, others: Indexes, folder: Path) -> dict[str, list[str]]:
    from concurrent.futures import ThreadPoolExecutor

    names = [*FAMILY, *COMPILERS]
    if (vendor := gpu_vendors.for_build(build)) and vendor.runtime_packages:
        names += re.findall(rf">\s*({vendor.runtime_packages})/?\s*<", _page(f"{url}/", others)[1])
    with ThreadPoolExecutor() as pool:
        pages = pool.map(lambda name: _page(f"{url}/{name}/", others), names)
    versions = {}
    for name, (address, text) in zip(names, pages, strict=True):
        links = _links(address, text, build if name in FAMILY else "")
        files.write_text(folder / name / "index.html", "\n".join(links))
        if links:
            versions[name] = list(dict.fromkeys(links.values()))
    if "torch" not in versions:
        raise CitasksError(
            f"{without_credentials(url)} has no {build} build of torch.".replace("  ", " "), NEXT_STEP
        )
    return versions


def _links(address: str, page: str, build: str) -> dict[str, str]:
    """Map each link of this build, made absolute, to its version. The link's other attributes stay."""
    found = {}
    for before, _, target, after in re.findall(
        r"""<a\b([^>]*?)href=(["'])(.*?)\2((?:"[^"]*"|[^>])*)>""", page
    ):
        target = without_credentials(urljoin(address, html.unescape(target)))
        file = unquote(re.split(r"[#?]", target)[0].rpartition("/")[2])
        version = re.match(r".+?-(\d[^-]*?)(?:\+([^-]+))?(?:-.+\.whl|\.tar\.gz)$", file)
        if version and (not build or version[2] in (None, build)):
            link = f'<a{before}href="{html.escape(target)}"{after}>{html.escape(file)}</a>'
            found[link] = "+".join(filter(None, version.groups()))
    return found


def _page(url: str, others: Indexes) -> tuple[str, str]:
    """Return where a page was found, and its text. PyTorch's index answers 403 for what it lacks."""
    if url.startswith("file://"):
        folder = Path(unquote(url[7:]))
        if (folder / "index.html").is_file():
            return url, (folder / "index.html").read_text(encoding="utf-8", errors="replace")
        return url, "".join(f'<a href="{file.as_uri()}">{file.name}</a>' for file in sorted(folder.glob("*")))
    settings = dict(others.connection)
    next_step = "Check the network and the credentials, or name a mirror in `torch-index`."
    try:
        with http_client.Session(
            proxy=settings.get("ALL_PROXY", ""),
            certificates=settings.get("SSL_CERT_FILE", ""),
            client_certificate=settings.get("SSL_CLIENT_CERT", ""),
        ) as session:
            response = session.request("GET", url, headers={"Accept": "text/html"}, timeout=120)
    except http_client.RequestFailed as error:
        raise CitasksError(f"Cannot read {without_credentials(url)}: {error.cause}.", next_step) from None
    if response.status_code in (403, 404):
        return url, ""
    if not response.ok:
        raise CitasksError(f"Cannot read {without_credentials(url)}: HTTP {response.status_code}.", next_step)
    return response.url, response.text
