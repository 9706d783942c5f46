"""Calls uv. Credentials reach it in variables, never in arguments or files."""

import datetime
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from citasks import cache, files, masking, process
from citasks.environment.indexes import Indexes
from citasks.environment.lock import Lock, LockedPackage
from citasks.errors import CitasksError
from citasks.masking import CREDENTIALS, without_credentials
from citasks.requirements.lines import VARIABLE, RequirementLine, check_expanded
from citasks.temporary import temporary_folder

# What would send uv to another environment or index than the one that it is told.
OVERRULED = ("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_TORCH_BACKEND", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
# uv runs in another folder, where a relative path would mean something else.
FILES = ("UV_CONFIG_FILE", "UV_CONSTRAINT", "UV_OVERRIDE", "SSL_CERT_FILE", "SSL_CLIENT_CERT")
BUILD = "build the wheel"
ANY_PYTHON = "--break-system-packages"  # with --no-venv, the user has asked for just that


class Unsatisfiable(CitasksError):
    """No set of versions meets the requirements."""


class BuildFailed(CitasksError):
    """A package's own build failed."""


@dataclass(frozen=True)
class Request:
    """What uv is asked to resolve or install."""

    lines: tuple[RequirementLine, ...] = ()  # requirements, constraints and options
    excluded: tuple[str, ...] = ()
    undated: tuple[str, ...] = ()  # packages to which `as-of` does not apply

    def plus(self, lines: Iterable[RequirementLine]) -> "Request":
        return replace(self, lines=(*self.lines, *lines))


@dataclass(frozen=True)
class Uv:
    """uv, aimed at one interpreter and one set of indexes."""

    python: Path
    variables: Mapping[str, str]
    indexes: Indexes
    as_of: datetime.date | None = None
    isolated: bool = True  # whether source packages are built apart from the environment
    in_order: bool = False  # whether an earlier index wins over a newer version; pip's way is the reverse

    def make_venv(self, folder: Path) -> None:
        self._run(["venv", "--no-project", folder], "make the environment")

    def compile(self, request: Request, *options: str) -> Lock:
        """Resolve `request`. In the lock's URLs, a variable stands in place of each secret."""
        arguments, written = self._describe(request)
        command = ["pip", "compile", "--format=pylock.toml", "requirements.txt", *arguments, *options]
        lock = Lock.from_pylock(self._run(command, "resolve the requirements", request, written))
        return Lock(tuple(each._replace(url=_as_requested(each, request)) for each in lock.packages))

    def install(self, request: Request, torch: str, *options: str) -> None:
        """Add `request` to what is installed."""
        arguments, written = self._describe(request)
        written |= self._built_against(torch, (line.name for line in request.lines))
        command = ["pip", "install", ANY_PYTHON, "-r", "requirements.txt", *arguments, *options]
        self._run(command, "install the requirements", request, written)

    def sync(self, lock: Lock, request: Request) -> None:
        """Make the environment hold exactly `lock`, with the options and hashes that `request` gives.

        Packages are named by version, not by the lock's files, so that uv logs in to an index as it did
        to resolve. If uv's cache has them all, the network is not used.
        """
        pins = "".join(f"{_pin(package, request)}\n" for package in lock.packages)
        written = {"pins.txt": pins, **self._built_against(lock.torch, (each.name for each in lock.packages))}
        command = ["pip", "sync", "--allow-empty-requirements", "pins.txt", *self._options(request)]
        command += [f"--reinstall-package={name}" for name in self._changing_in_place(lock)]
        try:
            self._run([*command, "--offline"], "install from the cache", request, written)
        except BuildFailed:
            raise  # it would only fail again, perhaps after an hour
        except CitasksError:
            self._run(command, "install the requirements", request, written)

    def install_wheel(self, wheel: Path) -> None:
        command = ["pip", "install", ANY_PYTHON, "--no-deps", "--no-index", "--reinstall", str(wheel)]
        self._run(command, f"install {wheel.name}")

    def uninstall(self, names: Sequence[str]) -> None:
        self._run(["pip", "uninstall", ANY_PYTHON, *names], "uninstall")

    def build(self, source: Path, into: Path) -> None:
        command = ["build", "--wheel", "--no-sources", f"--out-dir={into}", str(source)]
        self._run([*command, *self._options(Request())], BUILD)

    def _changing_in_place(self, lock: Lock) -> list[str]:
        """Name the local folders and linked wheels. uv would miss an edit that leaves their names alone."""
        linked = set()
        for file, _, _ in self.indexes.local_files():
            with suppress(InvalidWheelFilename):
                name, version, _, _ = parse_wheel_filename(file)
                linked.add((str(name), str(version)))
        return [
            each.name
            for each in lock.packages
            if (each.name, each.version) in linked
            or (each.url.startswith("file:") and not each.url.endswith(".whl"))
        ]

    def _describe(self, request: Request) -> tuple[list[str], dict[str, str]]:
        """Turn `request` into uv's arguments, and the content of the files that they name."""
        lines = [line for line in request.lines if line.is_requirement]
        limits = {
            "constraints": [uv_input(line) for line in lines if line.constraint],
            "excludes": list(request.excluded),
        }
        arguments = [f"--{kind}={kind}.txt" for kind in limits if limits[kind]] + self._options(request)
        if any(line.values("--pre") for line in request.lines):
            arguments.append("--prerelease=allow")
        listed = {"requirements": [uv_input(line) for line in lines if not line.constraint], **limits}
        return arguments, {f"{kind}.txt": "\n".join(entries) + "\n" for kind, entries in listed.items()}

    def _options(self, request: Request) -> list[str]:
        strategy = "unsafe-first-match" if self.in_order else "unsafe-best-match"
        options = [] if "UV_INDEX_STRATEGY" in self.variables else [f"--index-strategy={strategy}"]
        options += ["--no-index"] if self.indexes.no_index else []
        options += [] if self.isolated else ["--no-build-isolation"]
        if self.as_of:
            options.append(f"--exclude-newer={self.as_of}T23:59:59Z")
            options += [f"--exclude-newer-package={name}=false" for name in request.undated]
        for line in request.lines:
            for option in ("--no-binary", "--only-binary"):
                options += [f"{option}={name}" for value in line.values(option) for name in value.split(",")]
            settings = line.values("--config-settings") if line.name else []
            options += [f"--config-settings-package={line.name}:{setting}" for setting in settings]
        return options

    def _built_against(self, torch: str, names: Iterable[str]) -> dict[str, str]:
        """Tie builds to `torch` by a variable, or uv would reuse an extension that it built for another."""
        if self.isolated:
            return {}
        rows = (f'"{name}" = {{ CITASKS_TORCH = "{torch}" }}\n' for name in sorted(set(names) - {""}))
        return {"uv.toml": "[extra-build-variables]\n" + "".join(rows)}

    def _run(
        self,
        arguments: process.Arguments,
        purpose: str,
        request: Request | None = None,
        written: Mapping[str, str] | None = None,
    ) -> str:
        """Run uv in a folder of its own, as the project's [tool.uv] may name another torch."""
        secrets = _secrets_in(request.lines if request else ())
        variables = {name: value for name, value in self.variables.items() if name not in OVERRULED}
        variables = _with_absolute_paths(variables | self.indexes.variables() | secrets)
        plain = ["--color=never", "--no-progress", "--no-python-downloads"]
        command = [_program(), *arguments, f"--python={self.python}", *plain]
        with temporary_folder() as folder:
            for name, text in (written or {}).items():
                (folder / name).write_text(_hide(text, secrets), encoding="utf-8")
            completed = process.run(command, cwd=folder, env=variables, timeout=None, check=False)
            if "Failed to initialize cache" in completed.stderr and "UV_CACHE_DIR" not in variables:
                variables["UV_CACHE_DIR"] = str(cache.folder("uv"))  # HOME is missing or read-only
                completed = process.run(command, cwd=folder, env=variables, timeout=None, check=False)
        if not completed.ok:
            raise self._failure(purpose, masking.mask(completed.stderr))
        return completed.stdout

    def _failure(self, purpose: str, output: str) -> CitasksError:
        """Choose the next step by uv's wording. This is why the launcher installs a tested version."""
        lines = [f"  {line}" for line in output.splitlines() if line and "missing an upload date" not in line]
        cause = "\n".join([f"uv could not {purpose}:", *lines[-process.SHOWN_LINES :]])
        if too_new := ", ".join(re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`", output)):
            return Unsatisfiable(
                f"{too_new} has no release that fits and is as old as as-of = {self.as_of}.\n{cause}",
                "Add it to `drop`, or move `as-of` later. A mirror must give upload dates for this to work.",
            )
        if "Failed to fetch" in output:  # which uv may call "No solution found" too
            return CitasksError(
                cause, "Check the network, the indexes that `invoke plan` lists, and their logins."
            )
        if "was not found in the package registry" in output:  # also where an index refuses the login
            return Unsatisfiable(
                cause, "Check that name, the indexes that `invoke plan` lists, and their logins."
            )
        if "No solution found" in output:
            return Unsatisfiable(cause, "Loosen or `drop` what conflicts; `invoke plan` lists what is asked.")
        kind = BuildFailed if "build backend returned an error" in output else CitasksError
        if "No module named 'torch'" in output:
            return kind(cause, "This build imports torch: set build-isolation = false.")
        if purpose == BUILD and re.search(r"No such file|not exist|not found|Cannot access", output, re.I):
            return kind(
                cause,
                "The build gets a copy of the project folder, without what git ignores outside the package. "
                "If it needs more, build the wheel yourself and name it in `wheel`.",
            )
        if re.search(r"build backend|Failed to build", output):
            return kind(cause, "If today's build tools refuse old code, set `as-of` to its time.")
        return CitasksError(cause, "Check the network, the indexes that `invoke plan` lists, and the disk.")


def _with_absolute_paths(variables: Mapping[str, str]) -> dict[str, str]:
    paths = [name for name in FILES if os.path.isfile(variables.get(name, ""))]  # noqa: PTH113 (may be a list)
    paths += ["UV_CACHE_DIR"] if variables.get("UV_CACHE_DIR") else []
    return {**variables, **{name: str(Path(variables[name]).absolute()) for name in paths}}


def download_python(version: str) -> process.Completed:
    return process.run([_program(), "python", "install", "--no-bin", version], timeout=900, check=False)


def _program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
    raise CitasksError("uv is not installed.", "Run through `python3 -m citasks`, or `pip install uv`.")


def uv_input(line: RequirementLine) -> str:
    """Write a line as uv reads it, without its options."""
    extras = f"[{','.join(line.extras)}]" if line.extras and not line.constraint else ""
    marker = f" ; {line.marker}" if line.marker else ""
    if not line.url:
        return line.name + extras + line.specifier + marker
    if line.editable and line.url.startswith("file:"):  # uv has no editable checkouts of a repository
        return f"-e {line.url}{extras}{marker}"
    return f"{line.name}{extras} @ {line.url}{marker}" if line.name else line.url + extras + marker


def _pin(package: LockedPackage, request: Request) -> str:
    """Spell a locked package as a requirement, with the hashes that the user's own lines demand of it."""
    name, version, url, editable, _ = package
    pin = uv_input(RequirementLine("", name=name, specifier=f"=={version}", url=url, editable=editable))
    hashes = [value for line in request.lines if line.name == name for value in line.values("--hash")]
    return pin + "".join(f" --hash={value}" for value in dict.fromkeys(hashes))


def _as_requested(package: LockedPackage, request: Request) -> str:
    """Give a locked URL back what uv leaves out, git's login and a `#sha256=`, and hide its secrets."""
    url, bare = package.url, without_credentials(package.url)
    for line in request.lines if url else ():
        if not bare.startswith("git+"):
            if line.name == package.name and re.search(r"[#&](sha\d+|md5)=", line.url):
                url = line.url
        elif (login := CREDENTIALS.search(line.url)) and without_credentials(line.url).startswith(
            bare.rpartition("@")[0]
        ):
            url = bare.replace("://", f"://{login[0]}@", 1)
    return _hide(url, _secrets_in(request.lines))


def _secrets_in(lines: Iterable[RequirementLine]) -> dict[str, str]:
    """Name a variable for each part of a URL that may be secret, which uv then expands.

    A name is the same in every run, so that a saved lock outlives a token.
    """
    found = {}
    for line in (line for line in lines if line.url and not line.url.startswith("file:")):
        check_expanded(line.url)
        masking.add_credentials(line.url)
        bare = without_credentials(line.url)
        values = (os.environ.get(name, "") for name in VARIABLE.findall(line.text))
        in_path = [value for value in values if len(value) >= 8 and value in bare]
        secrets = [*CREDENTIALS.findall(line.url), *re.findall(r"\?([^#]{8,})", line.url), *in_path]
        for number, secret in enumerate(secrets):
            found[f"CITASKS_SECRET_{files.digest(bare, number).upper()}"] = secret
    return found


def _hide(text: str, secrets: Mapping[str, str]) -> str:
    for name, secret in secrets.items():
        text = text.replace(secret, f"${{{name}}}")
    return text
