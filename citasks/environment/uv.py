"""Calls uv. Credentials reach it in variables, never in arguments or files."""

import datetime
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from citasks import files, masking, process
from citasks.environment.indexes import Indexes
from citasks.errors import CitasksError, UsageError
from citasks.requirements.lines import (
    CREDENTIALS,
    VARIABLE,
    RequirementLine,
    canonicalize_name,
    without_credentials,
)

# What would send uv to another environment or index than the one that it is told.
OVERRULED = ("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_TORCH_BACKEND", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
# uv runs in another folder, where a relative path would mean something else.
FILES = ("UV_CONFIG_FILE", "UV_CONSTRAINT", "UV_OVERRIDE", "SSL_CERT_FILE", "SSL_CLIENT_CERT")
BUILD = "build the wheel"
ANY_PYTHON = "--break-system-packages"  # with --no-venv, the user has asked for just that


class Unsatisfiable(CitasksError):
    """No set of versions meets the requirements."""


@dataclass(frozen=True)
class Request:
    lines: tuple[RequirementLine, ...] = ()  # requirements, constraints and options
    excluded: tuple[str, ...] = ()
    undated: tuple[str, ...] = ()  # packages to which `as-of` does not apply

    def plus(self, lines: Iterable[RequirementLine]) -> "Request":
        return replace(self, lines=(*self.lines, *lines))


@dataclass(frozen=True)
class Uv:
    python: Path
    variables: Mapping[str, str]
    indexes: Indexes
    as_of: datetime.date | None = None
    isolated: bool = True  # whether source packages are built apart from the environment
    in_order: bool = False  # whether an earlier index wins over a newer version; pip's way is the reverse

    def make_venv(self, folder: Path) -> None:
        self._run(["venv", "--no-project", folder], "make the environment")

    def compile(self, request: Request, *options: str) -> str:
        arguments, written = self._describe(request)
        command = ["pip", "compile", "--no-header", "--no-annotate", "requirements.txt", *arguments, *options]
        return self._run(command, "resolve the requirements", request, written)

    def install(self, request: Request, torch: str, *options: str) -> None:
        """Add to what is installed."""
        arguments, written = self._describe(request)
        written |= self._built_against(torch, (line.name for line in request.lines))
        command = ["pip", "install", ANY_PYTHON, "-r", "requirements.txt", *arguments, *options]
        self._run(command, "install the requirements", request, written)

    def sync(self, pins: str, request: Request, torch: str) -> None:
        """Make the environment hold exactly `pins`. What is all in uv's cache needs no network."""
        written = {"pins.txt": pins, **self._built_against(torch, re.findall(r"^\w[\w.-]*", pins, re.M))}
        command = ["pip", "sync", "--allow-empty-requirements", "pins.txt", *self._options(request)]
        # uv takes a local folder as unchanged while its setup.py is, and a linked wheel while its name is.
        folders = re.findall(r"^([\w.-]+) @ file://\S*(?<!\.whl)$", pins, re.M)
        command += [f"--reinstall-package={name}" for name in (*folders, *self._linked(pins))]
        try:
            self._run([*command, "--offline"], "install from the cache", request, written)
        except CitasksError as error:
            if "build backend returned an error" in error.cause:
                raise  # it would only fail again, perhaps after an hour
            self._run(command, "install the requirements", request, written)

    def install_wheel(self, wheel: Path) -> None:
        command = ["pip", "install", ANY_PYTHON, "--no-deps", "--no-index", "--reinstall", str(wheel)]
        self._run(command, f"install {wheel.name}")

    def uninstall(self, names: Sequence[str]) -> None:
        self._run(["pip", "uninstall", ANY_PYTHON, *names], "uninstall")

    def build(self, source: Path, into: Path) -> None:
        command = ["build", "--wheel", "--no-sources", f"--out-dir={into}", str(source)]
        self._run([*command, *self._options(Request())], BUILD)

    def _linked(self, pins: str) -> list[str]:
        """The pinned packages that a local `--find-links` folder has a wheel of."""
        wheels = (file.split("-") for file, _, _ in self.indexes.local_files() if file.count("-") > 1)
        there = {(canonicalize_name(name), version) for name, version, *_ in wheels}
        return [pin[0] for pin in re.findall(r"^([\w.-]+)==(\S+)", pins, re.M) if pin in there]

    def _describe(self, request: Request) -> tuple[list[str], dict[str, str]]:
        """Arguments, and the files that they name."""
        lines = [line for line in request.lines if line.is_requirement]
        limits = {
            "constraints": [spell(line) for line in lines if line.constraint],
            "excludes": list(request.excluded),
        }
        arguments = [f"--{kind}={kind}.txt" for kind in limits if limits[kind]] + self._options(request)
        if any(line.values("--pre") for line in request.lines):
            arguments.append("--prerelease=allow")
        listed = {"requirements": [spell(line) for line in lines if not line.constraint], **limits}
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
        """uv would reuse an extension that it compiled for another torch, unless a build variable differs."""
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
        """In a folder of its own: the project's [tool.uv] is for its lock, and may name another torch."""
        secrets = secrets_in(request.lines if request else ())
        variables = {name: value for name, value in self.variables.items() if name not in OVERRULED}
        variables = _with_absolute_paths(variables | self.indexes.variables() | secrets)
        plain = ["--color=never", "--no-progress", "--no-python-downloads"]
        command = [uv_program(), *arguments, f"--python={self.python}", *plain]
        with tempfile.TemporaryDirectory(prefix="citasks-uv-") as folder:
            for name, text in (written or {}).items():
                Path(folder, name).write_text(hide(text, secrets), encoding="utf-8")
            completed = process.run(command, cwd=Path(folder), env=variables, timeout=None, check=False)
            if "Failed to initialize cache" in completed.stderr and "UV_CACHE_DIR" not in variables:
                variables["UV_CACHE_DIR"] = str(files.cache_folder("uv"))  # HOME is missing or read-only
                completed = process.run(command, cwd=Path(folder), env=variables, timeout=None, check=False)
        if not completed.ok:
            raise self._failure(purpose, masking.mask(completed.stderr))
        return hide(completed.stdout, secrets)

    def _failure(self, purpose: str, output: str) -> CitasksError:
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
        if "No module named 'torch'" in output:
            return CitasksError(cause, "This build imports torch: set build-isolation = false.")
        if purpose == BUILD and re.search(r"No such file|not exist|not found|Cannot access", output, re.I):
            return CitasksError(
                cause,
                "The build gets a copy of the project folder, without what git ignores outside the package. "
                "If it needs more, build the wheel yourself and name it in `wheel`.",
            )
        if re.search(r"build backend|Failed to build", output):
            return CitasksError(cause, "If today's build tools refuse old code, set `as-of` to its time.")
        return CitasksError(cause, "Check the network, the indexes that `invoke plan` lists, and the disk.")


def _with_absolute_paths(variables: Mapping[str, str]) -> dict[str, str]:
    paths = [name for name in FILES if os.path.isfile(variables.get(name, ""))]  # noqa: PTH113 (may be a list)
    paths += ["UV_CACHE_DIR"] if variables.get("UV_CACHE_DIR") else []
    return {**variables, **{name: str(Path(variables[name]).absolute()) for name in paths}}


def uv_program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
    raise CitasksError("uv is not installed.", "Run through `python3 -m citasks`, or `pip install uv`.")


def spell(line: RequirementLine) -> str:
    extras = f"[{','.join(line.extras)}]" if line.extras and not line.constraint else ""
    marker = f" ; {line.marker}" if line.marker else ""
    if not line.url:
        return line.name + extras + line.specifier + marker
    if line.editable and line.url.startswith("file:"):  # uv has no editable checkouts of a repository
        return f"-e {line.url}{extras}{marker}"
    return f"{line.name}{extras} @ {line.url}{marker}" if line.name else line.url + extras + marker


def secrets_in(lines: Iterable[RequirementLine]) -> dict[str, str]:
    """A variable for each. Its name is the same in every run, so a saved resolution outlives a token."""
    found = {}
    for line in (line for line in lines if line.url and not line.url.startswith("file:")):
        check_expanded(line.url)
        credentials = CREDENTIALS.findall(line.url)
        for each in credentials:
            masking.add_secret(each.partition(":")[2] or each)
        values = (os.environ.get(name, "") for name in VARIABLE.findall(line.text))
        in_path = [value for value in values if len(value) >= 8 and value in without_credentials(line.url)]
        for number, secret in enumerate([*credentials, *re.findall(r"\?([^#]{8,})", line.url), *in_path]):
            found[f"CITASKS_SECRET_{files.digest(without_credentials(line.url), number).upper()}"] = secret
    return found


def hide(text: str, secrets: dict[str, str]) -> str:
    for name, secret in secrets.items():
        user, colon, _ = secret.partition(":")
        redacted = f"://{user}:****@" if colon else "://****@"  # as uv itself may write it
        text = text.replace(secret, f"${{{name}}}").replace(redacted, f"://${{{name}}}@")
    return text


def check_expanded(url: str) -> None:
    if unset := VARIABLE.search(url):
        raise UsageError(
            f"{without_credentials(url)} needs the variable {unset[1]}, which is unset or empty.", "Set it."
        )
