"""Spells what uv is asked for as its files and arguments. A variable stands in place of each secret."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from citasks.core.base import files, masking
from citasks.core.base.masking import CREDENTIALS, without_credentials
from citasks.core.config import variables
from citasks.core.environment.indexes import login_variables
from citasks.core.environment.lock import File, GitUrl, Lock, LockedPackage, is_same_url
from citasks.core.requirements.lines import FLAT_INDEX, INDEX, RequirementLine, Role
from citasks.core.requirements.torch_family import FAMILY


@dataclass(frozen=True)
class ResolveInput:
    """What uv is asked to resolve or install."""

    lines: tuple[RequirementLine, ...] = ()  # requirements, constraints and options
    excluded: tuple[str, ...] = ()
    undated: tuple[str, ...] = ()  # packages to which neither `as-of` nor `exclude-newer` applies
    preferred: tuple[LockedPackage, ...] = ()

    def plus(self, lines: Iterable[RequirementLine]) -> "ResolveInput":
        return replace(self, lines=(*self.lines, *lines))

    def pinned_to(self, lock: Lock, *, by_url: bool) -> "ResolveInput":
        """Ask for exactly the packages of `lock`, with the options that this request has for them."""
        options: dict[str, list[tuple[str, str]]] = {}
        versions = lock.versions
        for line in self.lines:
            is_moved = line.name in FAMILY and line.pinned_version not in ("", versions.get(line.name))
            options.setdefault(line.name, []).extend(() if is_moved else line.options)
        # An exact version needs no --pre, and `uv pip sync` refuses it.
        pins = [
            RequirementLine("", options=tuple(pair for pair in options.get("", ()) if pair[0] != "--pre"))
        ]
        pins += [line for line in self.lines if line.role is Role.BUILD_CONSTRAINT]
        for package in self.with_secrets(lock).packages:
            its_options = options.get(package.name, [])
            has_given_hashes = any(name == "--hash" for name, _ in its_options)
            if not has_given_hashes and all(file.hash.startswith("sha") for file in package.files):
                its_options = [*its_options, *(("--hash", file.hash) for file in package.files)]
            file = package.best_file if by_url else None
            url = package.url or (file.url if file else "")
            pins.append(replace(package.line, url=url, editable=package.editable, options=tuple(its_options)))
        return ResolveInput(tuple(pins), undated=tuple(lock.versions))

    def as_arguments(self, flag: str = "", *, hashes: bool = False) -> tuple[list[str], dict[str, str]]:
        """Return uv's arguments, and the content of the files that they name."""
        lines = [line for line in self.lines if line.is_requirement]
        listed = {
            role.value: [uv_input(line) for line in lines if line.constraint and line.role is role]
            for role in Role
        }
        listed["excludes"] = list(self.excluded)
        arguments = [f"{flag}requirements.txt", *(f"--{kind}={kind}.txt" for kind in listed if listed[kind])]
        if any(line.values("--pre") for line in self.lines):
            arguments.append("--prerelease=allow")
        spell = _with_hashes if hashes else uv_input
        listed["requirements"] = [spell(line) for line in lines if not line.constraint]
        written = {f"{kind}.txt": "".join(f"{entry}\n" for entry in listed[kind]) for kind in listed}
        # uv follows the sources of any folder or repository that it meets, and these may name another torch.
        arguments += [f"--no-sources-package={name}" for name in FAMILY if name not in self._ties]
        if self._ties:
            arguments.insert(0, f"{flag}pyproject.toml")
            written["pyproject.toml"] = self._tying_project()
        return arguments, written

    def variables(self) -> dict[str, str]:
        """Return the variables that hold the secrets, and the logins of tied indexes."""
        found = dict(self._secrets)
        for _, url in self._ties.values():
            found |= login_variables(_index_name(url), url)
        return found

    def hiding_secrets(self, text: str) -> str:
        for name, secret in self._secrets.items():
            text = text.replace(secret, f"${{{name}}}")
        return text

    def with_secrets(self, lock: Lock) -> Lock:
        """Give the lock's URLs what uv and saved locks leave out of them: logins, queries and `#sha256=`.

        A variable stands for each secret.
        """

        def restore_url(package: LockedPackage) -> str:
            for line in (line for line in self.lines if line.url and package.url):
                if package.url.startswith("git+"):
                    locked, asked = GitUrl.parse(package.url), GitUrl.parse(line.url)
                    if is_same_url(asked.repository, locked.repository):
                        return str(locked._replace(repository=asked.repository))
                elif is_same_url(line.url, package.url):
                    return line.url
            return package.url

        def without_tokens(file: File) -> File:
            return file._replace(url=self.without_tokens(file.url))

        found = (
            package._replace(
                url=self.hiding_secrets(restore_url(package)), files=tuple(map(without_tokens, package.files))
            )
            for package in lock.packages
        )
        return replace(lock, packages=tuple(found))

    def without_tokens(self, url: str, of_torch_index: Iterable[str] = ()) -> str:
        """Put back, in a file's URL, the variables that the path of an index has."""
        if url.startswith("file:"):
            return url
        for name in (*self._index_variables, *of_torch_index):
            value = os.environ.get(name, "")
            if len(value) >= 8 and "://" not in value:
                url = url.replace(f"/{value}/", f"/${{{name}}}/")
        return url

    @cached_property
    def _index_variables(self) -> list[str]:
        return [name for line in self.lines if line.options for name in variables.names(line.text)]

    @cached_property
    def _ties(self) -> dict[str, tuple[str, str]]:
        """The option that ties a package to an index, by the package's name."""
        asked = (line for line in self.lines if not line.constraint)
        return {
            line.name: option for line in asked for option in line.options if option[0] in (INDEX, FLAT_INDEX)
        }

    def _tying_project(self) -> str:
        """Write a pyproject.toml, as only there can a package be tied to an index."""
        by_url = {line.name for line in self.lines if line.url}  # they need only the index's login
        names = [name for name in self._ties if name not in by_url]
        indexes = [
            {"name": _index_name(url), "url": without_credentials(url), "explicit": True}
            | ({"format": "flat"} if kind == FLAT_INDEX else {})
            for kind, url in set(self._ties.values())
        ]
        sources = {name: {"index": _index_name(self._ties[name][1])} for name in names}
        project = {"name": "citasks-request", "version": "0", "dependencies": names}
        return files.toml_pairs({"project": project, "tool": {"uv": {"sources": sources, "index": indexes}}})

    @cached_property
    def _secrets(self) -> dict[str, str]:
        return _secrets_in(self.lines)


def uv_input(line: RequirementLine) -> str:
    """Write a line as uv reads it, without its options."""
    has_extras = line.extras and (not line.constraint or line.role is Role.OVERRIDE)
    extras = f"[{','.join(line.extras)}]" if has_extras else ""
    marker = f" ; {line.marker}" if line.marker else ""
    if not line.url:
        return line.name + extras + line.specifier + marker
    if line.editable and line.url.startswith("file:"):  # uv has no editable checkouts of a repository
        return f"-e {line.url}{extras}{marker}"
    return f"{line.name}{extras} @ {line.url}{marker}" if line.name else line.url + extras + marker


def _with_hashes(line: RequirementLine) -> str:
    hashes = dict.fromkeys(line.values("--hash"))
    return uv_input(line) + "".join(f" --hash={digest}" for digest in hashes)


def _secrets_in(lines: Iterable[RequirementLine]) -> dict[str, str]:
    """Name a variable for each piece of a URL that may be secret, which uv then expands.

    A name is the same in every run, so that a saved lock outlives a token.
    """
    found = {}
    for line in lines:
        if not line.url or line.url.startswith("file:"):
            continue
        variables.require(line.url)
        masking.add_credentials(line.url)
        bare = without_credentials(line.url)
        values = (os.environ.get(name, "") for name in variables.names(line.text))
        in_path = [value for value in values if len(value) >= 8 and value in bare]
        secrets = [*CREDENTIALS.findall(line.url), *re.findall(r"\?([^#]{8,})", line.url), *in_path]
        for number, secret in enumerate(secrets):
            found[f"CITASKS_SECRET_{files.digest(bare, number).upper()}"] = secret
    return found


def _index_name(url: str) -> str:
    return f"index{files.digest(without_credentials(url))}"
