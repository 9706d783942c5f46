"""Puts the wheels of an environment, and those that its builds need, into a folder."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from citasks.core.base import console, files, host, http_client
from citasks.core.base.errors import CitasksError
from citasks.core.base.masking import CREDENTIALS, without_credentials
from citasks.core.base.temporary import temporary_folder
from citasks.core.config import variables
from citasks.core.environment import clean_copy, sources, torch_index
from citasks.core.environment.backend import Backend
from citasks.core.environment.installed_wheels import record_row
from citasks.core.environment.lock import File, Lock, LockedPackage
from citasks.core.environment.make import InstalledEnvironment
from citasks.core.environment.recipe import Recipe
from citasks.core.requirements import pyproject
from citasks.core.requirements.lines import FLAT_INDEX, INDEX

INSTALLERS_OWN = ("INSTALLER", "REQUESTED", "RECORD", "direct_url.json", "uv_cache.json", "uv_build.json")


def collect(recipe: Recipe, lock: Lock, sites: Sequence[str], folder: Path, built: Path) -> Lock:
    """Return `lock` with files that lie in `folder`.

    What has no wheel to download is packed as it is installed in `sites`, so that no other host has to
    compile it. Those go into `built`, as two environments may have different builds of one name.
    """

    def bundled(package: LockedPackage) -> LockedPackage:
        if package.editable:
            return package
        is_built = any(
            {package.name, ":all:"} & {*",".join(line.values("--no-binary")).split(",")}
            for line in recipe.requested.lines
        )
        path = None if is_built or not package.wheel else download(recipe, package.wheel, folder)
        path = path or _pack(package.name, sites, built)
        file = File(path.as_uri(), f"sha256:{files.sha256_of(path)}")
        return LockedPackage(package.name, package.version or path.name.split("-")[1], files=(file,))

    return Lock(tuple(map(bundled, lock.packages)))


def collect_build_requirements(made: InstalledEnvironment, folder: Path) -> None:
    """Add what the isolated builds of the local packages need, with what their backends ask for only then."""
    recipe, cell = made.recipe, made.recipe.cell
    editable = {package.line.folder for package in made.lock.packages if package.editable}
    for source, wheel in (*made.local, *recipe.for_builds.items()):
        is_built = source in editable or (wheel and not (source == cell.root and cell.settings.wheel))
        if not is_built or not recipe.is_isolated or source in recipe.torch_builds:
            continue
        lines = pyproject.build_requirements(source / "pyproject.toml")
        lines += recipe.requested.extra_build_requirements(wheel.name if wheel else pyproject.name_of(source))
        remote = [line.name or line.origin for line in lines if line.url and not line.local_path]
        if remote:
            raise CitasksError(
                f"The build of {source} requires {remote[0]} by its URL, which no bundle can stand in for.",
                "Require it by name, and give the URL in [tool.uv.sources].",
            )
        backend = Backend(recipe, source)
        with temporary_folder() as scratch, ExitStack() as held:
            copy = clean_copy.make(sources.of_local(source, cell), scratch)
            python = backend.isolated_environment((), held)
            more = backend.call(python, copy, scratch, ask="editable" if source in editable else "wheel")
            for added in dict.fromkeys([(), tuple(more)]):
                home = backend.isolated_environment(added, held).parent.parent
                packages = backend.isolated_lock(backend.isolated_request(added)).packages
                lock = Lock(tuple(package for package in packages if not package.line.local_path))
                collect(recipe, lock, list(map(str, host.site_packages_in(home))), folder, folder)


def download(recipe: Recipe, file: File, folder: Path) -> Path | None:
    """Download a wheel and check its hash. If only uv can log in to its server, there is none."""
    path = folder / file.name
    if not (path.is_file() and _has_hash(path, file)):
        if path.exists():  # another index's file of that name
            path = folder / files.digest(file.hash) / file.name
        console.say(f"adding {file.name}")
        beat = console.heartbeat(f"downloading {file.name}")
        try:
            with files.replacing(path) as copy:
                for chunk in _stream_file(recipe, file.url):
                    copy.write(chunk)
                    beat(f"{copy.tell() >> 20} MiB")
        except http_client.RequestFailed as error:
            console.warn(f"cannot download {file.name}: {error.cause}")
            return None
    if not _has_hash(path, file):
        path.unlink()
        raise CitasksError(f"{file.url} does not have the locked hash.", "Run that cell with --refresh.")
    return path


def _has_hash(path: Path, file: File) -> bool:
    kind, _, expected = file.hash.partition(":")
    return not expected or files.hash_of(path, kind) == expected


def _stream_file(recipe: Recipe, url: str) -> Iterator[bytes]:
    """Yield a file's bytes. As uv does, it uses the login of any index or requirement on the same host."""
    if path := files.path_of(url):
        with path.open("rb") as stream:
            yield from iter(lambda: stream.read(1 << 20), b"")
        return
    url = variables.require(url)
    indexes, lines = recipe.indexes, recipe.requested.lines
    known = [indexes.default, *indexes.extra, *indexes.links, torch_index.url_for(recipe.cell)]
    known += [
        *indexes.described,
        *(line.url for line in lines),
        *(address for line in lines for kind in (INDEX, FLAT_INDEX) for address in line.values(kind)),
    ]
    on_its_host = (
        address for address in known if urlsplit(without_credentials(address))[:2] == urlsplit(url)[:2]
    )
    logins = [login for address in on_its_host for login in CREDENTIALS.findall(address)]
    if logins:
        url = url.replace("://", f"://{logins[0]}@", 1)
    with indexes.session() as session:
        headers = {"Accept-Encoding": "identity"}
        response = session.request("GET", url, stream=True, timeout=120, headers=headers)
        if not response.ok:
            raise http_client.RequestFailed(f"HTTP {response.status_code}")
        yield from http_client.read_body(response, 1 << 16, decode=True)


def _join_tags(package: PathDistribution) -> str:
    """Spell a package's tags as the name of a wheel has them, as in py2.py3-none-any."""
    tags = re.findall(r"^Tag: (\S+)", package.read_text("WHEEL") or "", re.MULTILINE)
    columns = zip(*(tag.split("-") for tag in tags), strict=True)
    return "-".join(".".join(sorted(set(column))) for column in columns)


def _pack(name: str, sites: Sequence[str], folder: Path) -> Path:
    """Make a wheel of an installed package."""
    import zipfile

    found = (info for site in sites for info in Path(site).glob("*.dist-info"))
    metadata = next(info for info in found if canonicalize_name(info.name.partition("-")[0]) == name)
    stem, package = metadata.stem, PathDistribution(metadata)
    path = folder / f"{stem}-{_join_tags(package)}.whl"
    scripts = {point.name for point in package.entry_points if point.group.endswith("_scripts")}
    console.say(f"adding {path.name}, as it is installed")
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with files.replacing(path) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in package.files or ():
            member, installed = str(file), metadata.parent / file
            is_generated = member.startswith("../") and file.name in scripts
            is_of_installer = installed.parent == metadata and file.name in INSTALLERS_OWN
            if is_generated or is_of_installer or file.suffix == ".pyc":
                continue
            content = installed.read_bytes()
            if member.startswith("../../../bin/"):
                member = f"{stem}.data/scripts/{file.name}"
                content = re.sub(rb"\A#!.*python.*", b"#!python", content)
            elif member.startswith("../"):
                member = f"{stem}.data/data/{member.removeprefix('../../../')}"
            header = zipfile.ZipInfo.from_file(installed, member, strict_timestamps=False)
            archive.writestr(header, content, zipfile.ZIP_DEFLATED)
            rows.writerow(record_row(member, content))
        rows.writerow([f"{metadata.name}/RECORD", "", ""])
        archive.writestr(f"{metadata.name}/RECORD", record.getvalue())
    return path
