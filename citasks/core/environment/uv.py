"""Calls uv. The logins of indexes and URLs reach it in variables, never in arguments or files."""

import datetime
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from citasks.core.base import cache, files, masking, network, process
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.temporary import temporary_folder
from citasks.core.environment import cutoffs
from citasks.core.environment.indexes import Indexes
from citasks.core.environment.lock import Lock
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.requirements.uv_config import Table, UvConfig, combined

# What would send uv to another environment or index than it is told, or reaches it in another way.
OVERRULED = (
    *("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_TORCH_BACKEND", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_CONFIG_FILE", "UV_NO_CONFIG"),
    *("UV_NO_SOURCES", "UV_NO_SOURCES_PACKAGE", "UV_EXCLUDE_NEWER"),
)
# uv runs in another folder, where a relative path would mean something else.
FILES = ("UV_BUILD_CONSTRAINT", "SSL_CERT_FILE", "SSL_CLIENT_CERT")
UNREACHABLE = re.compile(
    r"error sending request|client error \(Connect\)|HTTP status server error|operation timed out"
    r"|Could not resolve host|Failed to connect to|Network is unreachable|Couldn't connect to server"
)
ANY_PYTHON = "--break-system-packages"  # with --no-venv, the user has asked for just that


class Unsatisfiable(CitasksError):
    """No set of versions meets the requirements."""


class BuildFailed(CitasksError):
    """A package's own build failed."""


@dataclass(frozen=True)
class Uv:
    """uv, aimed at one interpreter and one set of indexes."""

    python: Path
    variables: Mapping[str, str]
    indexes: Indexes
    cutoff: datetime.datetime | None = None  # of `as-of`
    isolated: bool = True  # whether source packages are built apart from the environment
    in_order: bool = False  # whether an earlier index wins over a newer version; pip's way is the reverse
    config: UvConfig = field(default_factory=UvConfig)
    offline: bool = False
    torch_index_variables: tuple[str, ...] = ()  # their values may be tokens, and stay out of locks

    @property
    def has_own_dates(self) -> bool:
        """Whether uv's settings leave out recent releases, apart from any `as-of`."""
        return cutoffs.has_any(self.config.table)

    def for_newest(self) -> "Uv":
        """Leave out the settings that would choose another release than the newest. `as-of` stays."""
        return replace(self, config=self.config.without({cutoffs.KEY, cutoffs.BY_PACKAGE, "prerelease"}))

    def make_venv(self, folder: Path) -> None:
        self._run(["venv", "--no-project", folder], "make the environment")

    def compile(self, request: ResolveInput, *options: str) -> Lock:
        """Resolve `request`. In the lock's URLs, a variable stands in place of each secret."""
        arguments, written = request.as_arguments()
        # uv keeps the versions of the file that it writes over, wherever they fit.
        preferred = Lock(tuple(package._replace(files=()) for package in request.preferred))
        written["pylock.toml"] = preferred.as_pylock({})
        command = ["pip", "compile", "--output-file=pylock.toml", *arguments]
        command += [*self._spell_options(request), *options]
        answer = files.parse_toml(self._run(command, "resolve the requirements", request, written))
        for package in answer["packages"]:  # first, as a lock may not know a token's variable
            for file in (*package.get("wheels", ()), package.get("sdist", {})):
                if "url" in file:
                    file["url"] = request.without_tokens(file["url"], self.torch_index_variables)
        return request.with_secrets(Lock.from_pylock(answer["packages"], Path("/-")))

    def install(self, request: ResolveInput, torch: str, *options: str) -> None:
        """Add `request` to what is installed."""
        arguments, written = request.as_arguments("--requirements=")
        settings = self._tie_builds_to(torch, (line.name for line in request.lines))
        command = ["pip", "install", ANY_PYTHON, *arguments, *self._spell_options(request), *options]
        self._run(command, "install the requirements", request, written, settings)

    def sync(self, lock: Lock, request: ResolveInput, *, keep_others: bool = False) -> None:
        """Install exactly `lock`, with the options and logins that `request` gives.

        Packages are first named by version and hash, so that uv's cache or a mirror can serve them. Where
        the indexes no longer list them, as with an old nightly, they are taken from the lock's own URLs.
        """
        verb = ["install", ANY_PYTHON, "--no-deps"] if keep_others else ["sync", "--allow-empty-requirements"]
        anew = [f"--reinstall-package={name}" for name in self._changing_in_place(lock)]
        failures = []
        for by_url, options in ((False, ["--offline"]), (False, []), (True, [])):
            pins = request.pinned_to(lock, by_url=by_url)
            arguments, written = pins.as_arguments("--requirements=" if keep_others else "", hashes=True)
            settings = self._tie_builds_to(lock.torch, (package.name for package in lock.packages))
            command = ["pip", *verb, *arguments, *self._spell_options(pins), *anew, *options]
            try:
                self._run(command, "install the requirements", request, written, settings)
                return
            except BuildFailed:
                raise  # it would only fail again, perhaps after an hour
            except CitasksError as failure:
                failures.append(failure)
        _, by_name, by_file = failures
        raise by_file if isinstance(by_name, Unsatisfiable) else by_name

    def install_wheels(self, wheels: Sequence[Path]) -> None:
        """Install wheels under test. uv's cache would keep a copy of each for ever."""
        options = ["--no-deps", "--no-index", "--offline", "--reinstall", "--no-cache"]
        self._run(["pip", "install", ANY_PYTHON, *options, *wheels], f"install {wheels[0].name}")

    def install_editable(self, folder: Path, limits: ResolveInput) -> None:
        arguments, written = limits.as_arguments("--requirements=")
        options = [
            "--no-deps",
            "--no-sources",
            "--reinstall",
            *arguments,
            *self._spell_options(ResolveInput()),
        ]
        command = ["pip", "install", ANY_PYTHON, "-e", str(folder), *options]
        self._run(command, "install the checkout", limits, written)

    def uninstall(self, names: Sequence[str]) -> None:
        self._run(["pip", "uninstall", ANY_PYTHON, *names], "uninstall")

    def _changing_in_place(self, lock: Lock) -> list[str]:
        """Name the local folders and linked wheels. uv would miss an edit that leaves their names alone."""
        linked = set()
        for file, _, _ in self.indexes.local_files():
            with suppress(InvalidWheelFilename):
                name, version, _, _ = parse_wheel_filename(file)
                linked.add((str(name), str(version)))
        return [
            package.name
            for package in lock.packages
            if (package.name, package.version) in linked
            or (package.url.startswith("file:") and not package.url.endswith(".whl"))
        ]

    def _spell_options(self, request: ResolveInput) -> list[str]:
        strategy = self.variables.get("UV_INDEX_STRATEGY") or self.config.table.get("index-strategy")
        strategy = strategy or ("first-index" if self.indexes.first_wins else "unsafe-best-match")
        if self.in_order and strategy != "first-index":
            strategy = "unsafe-first-match"
        options = [f"--index-strategy={strategy}"]
        if self.indexes.no_index:
            options.append("--no-index")
        if not self.isolated:
            options.append("--no-build-isolation")
        undated = {
            *request.undated,
            *(package.name for package in request.preferred),
        }  # uv's own settings date too
        options += [f"--exclude-newer-package={name}=false" for name in sorted(undated)]
        for line in request.lines:
            for option in ("--no-binary", "--only-binary"):
                options += [f"{option}={name}" for value in line.values(option) for name in value.split(",")]
            settings = line.values("--config-settings") if line.name else []
            options += [f"--config-settings-package={line.name}:{setting}" for setting in settings]
        return options

    def _tie_builds_to(self, torch: str, names: Iterable[str]) -> Table:
        """Tie builds to `torch` by a variable, or uv would reuse an extension that it built for another."""
        if self.isolated:
            return {}
        variables = {name: {"CITASKS_TORCH": torch} for name in sorted(set(names) - {""})}
        return {"extra-build-variables": variables}

    def _spell_settings(self, added: Table) -> str:
        """Write the one uv.toml that uv reads: the project's settings, with the cell's indexes and date."""
        settings = combined({**added, "index": self.indexes.tables()}, self.config.for_uv)
        return files.toml_pairs(cutoffs.no_later_than(settings, self.cutoff) if self.cutoff else settings)

    def _run(
        self,
        arguments: process.Arguments,
        purpose: str,
        request: ResolveInput | None = None,
        written: Mapping[str, str] | None = None,
        settings: Table | None = None,
    ) -> str:
        """Run uv in a folder of its own, as the project's [tool.uv] may name another torch."""
        request = request or ResolveInput()
        variables = {name: value for name, value in self.variables.items() if name not in OVERRULED}
        variables = _with_absolute_paths(variables | self.indexes.variables() | request.variables())
        plain = ["--color=never", "--no-progress", "--no-python-downloads", "--config-file=uv.toml"]
        if self.offline and "--offline" not in arguments:
            plain.append("--offline")
        plain.append(f"--python={self.python}")
        run = partial(process.run, [program(), *arguments, *plain], timeout=None, check=False)
        with temporary_folder() as folder:
            for name, text in (written or {}).items():
                (folder / name).write_text(request.hiding_secrets(text), encoding="utf-8")
            (folder / "uv.toml").write_text(self._spell_settings(settings or {}), encoding="utf-8")
            completed = run(cwd=folder, env=variables, doing=f"waiting for uv to {purpose}")
            if "Failed to initialize cache" in completed.stderr and "UV_CACHE_DIR" not in variables:
                variables["UV_CACHE_DIR"] = str(cache.folder("uv"))  # HOME is missing or read-only
                completed = run(cwd=folder, env=variables, doing=f"waiting for uv to {purpose}")
        if not completed.ok:
            raise self._explain_failure(purpose, masking.mask(completed.stderr))
        return completed.stdout

    def _explain_failure(self, purpose: str, output: str) -> CitasksError:
        """Tell the kind of failure by uv's wording. This is why the launcher installs a tested version."""
        lines = [f"  {line}" for line in output.splitlines() if line and "missing an upload date" not in line]
        cause = "\n".join([f"uv could not {purpose}:", *lines[-process.SHOWN_LINES :]])
        indexes = "the indexes that `python3 -m citasks plan` lists, and their logins"
        if "build backend returned an error" in output:
            return BuildFailed(cause, advice_on_build(output))
        if UNREACHABLE.search(output):
            return network.NoNetwork(cause, f"Check the network, {indexes}.")
        if "Hash mismatch" in output:
            return CitasksError(cause, "The file is not the one that was locked. Check where it comes from.")
        too_new = ", ".join(re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`", output))
        if too_new:
            limits = [f"as-of = {self.cutoff:%Y-%m-%d}"] if self.cutoff else []
            if self.has_own_dates or not limits:
                limits.append("uv's own exclude-newer demands")
            return Unsatisfiable(
                f"{too_new} has no release that fits and is as old as {' and '.join(limits)}.\n{cause}",
                "Add it to `drop`, or move that date later. A mirror must give upload dates.",
            )
        offline = network.advice() if self.offline else ""
        if "No solution found" in output and (self.offline or "Failed to fetch" not in output):
            return Unsatisfiable(cause, offline or f"Loosen or `drop` what conflicts, or check {indexes}.")
        return CitasksError(cause, offline or f"Check the network and the disk, {indexes}.")


def advice_on_build(output: str) -> str:
    if "No module named 'torch'" in output:
        return "This build imports torch: set build-isolation = false."
    return "If today's build tools refuse old code, set `as-of` to its time."


def accepted(config: UvConfig) -> UvConfig:
    """Have uv check the settings that it is to read. Those that it does not take are passed over."""
    if not config.for_uv:
        return config
    with temporary_folder() as folder:
        (folder / "uv.toml").write_text(files.toml_pairs(config.for_uv), encoding="utf-8")
        command = [program(), "cache", "dir", "--color=never", "--config-file=uv.toml"]
        completed = process.run(command, cwd=folder, env={}, timeout=60, check=False)
    if completed.ok:
        return config.without(re.findall(r"Ignoring unknown setting `(.+?)`", completed.stderr))
    misplaced = re.search(r"The `(\S+)` field is not allowed", completed.stderr)
    if misplaced and config.origins[misplaced[1]].endswith("pyproject.toml"):
        return accepted(config.without([misplaced[1]]))
    origins = dict.fromkeys(config.origins[key] for key in config.for_uv)
    complaint = masking.mask(completed.stderr.strip())
    complaint = re.sub(r" at line \d+, column \d+", "", complaint)  # those of the merged file
    raise UsageError(f"uv refuses a setting in {' or '.join(origins)}:\n{complaint}", "Correct that key.")


def _with_absolute_paths(variables: Mapping[str, str]) -> dict[str, str]:
    paths = [name for name in FILES if os.path.isfile(variables.get(name, ""))]  # noqa: PTH113 (may be a list)
    if variables.get("UV_CACHE_DIR"):
        paths.append("UV_CACHE_DIR")
    return {**variables, **{name: str(Path(variables[name]).absolute()) for name in paths}}


def download_python(version: str) -> process.Completed:
    return process.run([program(), "python", "install", "--no-bin", version], timeout=900, check=False)


def program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
    raise CitasksError("uv is not installed.", "Run through `python3 -m citasks`, or `pip install uv`.")
