"""Finds a project's package, tests and requirements in its files. None of the project's code is run."""

import configparser
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from citasks.core.base import host
from citasks.core.base.errors import CitasksError
from citasks.core.base.files import read_toml
from citasks.core.base.git import repository_of
from citasks.core.requirements import poetry, pyproject, uv_settings
from citasks.core.requirements.lines import RequirementLine, parse
from citasks.core.requirements.reading import read_file
from citasks.parts.adopt import discovery, layout
from citasks.parts.adopt.edits import read_if_there
from citasks.parts.adopt.setup_py import setup_arguments

FOR_TESTS = (  # a row counts only if no earlier row is found
    ("test", "tests", "testing"),
    ("unittest", "unittests", "unit-tests", "pytest"),
    ("devel", "dev", "develop", "development"),
)
FOR_RUNNING = ("base", "runtime", "requirements")
FILE_NAMES = (
    "{}.txt",
    "requirements/{}.txt",
    "requirements/_{}.txt",
    "requirements/requirements?{}.txt",
    "requirements?{}.txt",
    "{}?requirements.txt",
    "{}/requirements.txt",
)


@dataclass(frozen=True)
class Metadata:
    pyproject: Mapping[str, Any]
    setup_cfg: Mapping[str, Mapping[str, str]]
    setup_py: Mapping[str, Any] | None  # the arguments of `setup`; None for one that cannot be worked out

    def table(self, *keys: str) -> Any:
        found: Any = self.pyproject
        for key in keys:
            found = found.get(key, {}) if isinstance(found, Mapping) else {}
        return found

    def option(self, name: str) -> Any:
        """Look up a setuptools option from setup.py or setup.cfg."""
        return (self.setup_py or {}).get(name) or self.setup_cfg.get("options", {}).get(name)

    @property
    def is_buildable(self) -> bool:
        switches = (self.table("tool", "uv", "package"), self.table("tool", "poetry", "package-mode"))
        is_bare_workspace = self.table("tool", "uv", "workspace") and not self.table("build-system")
        return (
            bool(self.name or self.setup_py is not None) and False not in switches and not is_bare_workspace
        )

    @property
    def name(self) -> str:
        declared = self.table("project", "name") or self.table("tool", "poetry", "name")
        return str(declared or self.option("name") or self.setup_cfg.get("metadata", {}).get("name", ""))

    @property
    def requires_python(self) -> str:
        bounds = poetry.specifier(str(self.table("tool", "poetry", "dependencies", "python") or "*"))
        return str(self.table("project", "requires-python") or self.option("python_requires") or bounds)

    @property
    def dependencies(self) -> list[str]:
        files = self.table("tool", "setuptools", "dynamic", "dependencies", "file")
        included = [f"-r {name}" for name in _as_lines(files)]
        return [
            *self.table("project", "dependencies"),
            *_as_lines(self.option("install_requires")),
            *included,
        ]

    @property
    def extras(self) -> dict[str, list[str]]:
        computed = (self.setup_py or {}).get("extras_require")
        in_files = self.table("tool", "setuptools", "dynamic", "optional-dependencies")
        declared = {
            **self.setup_cfg.get("options.extras_require", {}),
            **(computed if isinstance(computed, dict) else {}),
            **{
                name: [f"-r {file}" for file in _as_lines(table.get("file"))]
                for name, table in in_files.items()
            },
            **self.table("tool", "poetry", "extras"),
            **self.table("project", "optional-dependencies"),
        }
        return {name: _as_lines(lines) for name, lines in declared.items() if isinstance(name, str)}

    @property
    def groups(self) -> list[str]:
        of_uv = ["dev"] if self.table("tool", "uv", "dev-dependencies") else []  # its older spelling
        return [*self.table("dependency-groups"), *poetry.group_names(self.table("tool", "poetry")), *of_uv]

    @property
    def places(self) -> list[str]:
        """The folders in which the build looks for packages, as far as it names any."""
        setuptools, tool = self.table("tool", "setuptools"), partial(self.table, "tool")
        folders = setuptools.get("package-dir") or (self.setup_py or {}).get("package_dir") or {}
        return [
            *_as_lines(isinstance(folders, dict) and folders.get("")),
            *_as_lines(tool("setuptools", "packages", "find", "where")),
            *_as_lines(self.setup_cfg.get("options.packages.find", {}).get("where")),
            *_as_lines(tool("maturin", "python-source")),
            *(package.get("from", ".") for package in tool("poetry", "packages")),
            *(
                str(Path(package).parent)
                for package in tool("hatch", "build", "targets", "wheel", "packages")
            ),
        ]


def read_metadata(root: Path) -> Metadata:
    setup_cfg = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):  # the build will say what is wrong with it
        setup_cfg.read_string(read_if_there(root / "setup.cfg"))
    return Metadata(
        read_toml(root / "pyproject.toml") if (root / "pyproject.toml").is_file() else {},
        {name: dict(section) for name, section in setup_cfg.items()},
        setup_arguments(read_if_there(root / "setup.py")) if (root / "setup.py").is_file() else None,
    )


def _as_lines(value: object) -> list[str]:
    if isinstance(value, str):
        return [line.strip() for line in value.splitlines() if line.strip()]
    return [line for line in value if isinstance(line, str)] if isinstance(value, list | tuple) else []


Lines = list[RequirementLine]


@dataclass(frozen=True)
class Survey:
    package: str
    tests: discovery.Tests
    chosen: Mapping[str, tuple[str, ...]]  # `requirements`, `extras`, `groups` and `install`
    dependencies: Lines  # of the project itself
    lines: Lines  # the dependencies and all that is chosen, as far as it can be read
    others: Mapping[tuple[str, str], Lines]  # the files, extras and groups not chosen, by key and name
    has_dependencies: bool  # requirements for tests do not count
    package_imports: set[str]
    test_imports: set[str]
    children: list[str]  # the subfolders that are projects of their own
    is_only_a_parent: bool


def survey(root: Path, metadata: Metadata) -> Survey:
    package = layout.find_package(root, metadata.name, metadata.places) if metadata.is_buildable else ""
    tests = discovery.find_tests(root, package)
    offers = _list_offers(root, metadata, package)
    for_running = [("requirements", name) for name in _find_requirement_files(root, FOR_RUNNING)[:1]]
    keys = [*for_running, *_choose_for_tests(root, offers)]
    dependencies = _parse_requirements(root, metadata.dependencies) + offers.pop(("groups", "main"), [])
    package_imports = layout.package_imports(root, package, metadata.places)
    asked = {line.name for line in (*dependencies, *(line for key in keys for line in offers.get(key, ())))}
    # Without what a conftest imports, no test runs at all.
    conftests = (tests.sources.get(str(Path(folder, "conftest.py")), "") for folder in (".", *tests.folders))
    for module in sorted(layout.imports_in(conftests) - package_imports - {"pytest", "torch"}):
        name = canonicalize_name(module)
        if name not in asked:
            keys += [key for key in _find_smallest_with(name, offers) if key not in keys]
    lines = [*dependencies, *(line for key in keys for line in offers.get(key, ()))]
    if not package:  # then no wheel brings the project's dependencies
        if metadata.table("project", "dependencies"):
            keys.append(("requirements", "pyproject.toml"))
        if "main" in metadata.groups:
            keys.append(("groups", "main"))
    plugins = [name for name in tests.plugins if name not in {line.name for line in lines}]
    keys += [("install", name) for name in (*_find_local_packages(root, package, lines), *plugins)]
    chosen = {key: tuple(name for kind, name in keys if kind == key) for key, _ in keys}
    others = {key: offered for key, offered in offers.items() if key not in keys}
    children = [child.relative_to(root).as_posix() for child in layout.projects_in(root)]
    is_empty = not (
        package or tests.folders or metadata.table("tool", "citasks") or any(root.glob("test*.py"))
    )
    return Survey(
        package=package,
        tests=tests,
        chosen=chosen,
        dependencies=dependencies,
        lines=lines,
        others=others,
        # A setup.py may compute dependencies that cannot be read from its text.
        has_dependencies=bool(
            dependencies or any(map(offers.get, for_running)) or metadata.setup_py is not None
        ),
        package_imports=package_imports,
        test_imports=layout.imports_in(tests.sources.values()),
        children=children,
        is_only_a_parent=is_empty and bool(children),
    )


def _list_offers(root: Path, metadata: Metadata, package: str) -> dict[tuple[str, str], Lines]:
    """List all that could be installed. What cannot be read has no lines."""
    extras = metadata.extras if package else metadata.table("project", "optional-dependencies")
    parsed = {name: _parse_requirements(root, _as_lines(texts)) for name, texts in extras.items()}

    def with_includes(extra: str) -> Lines:
        names = [extra]
        for name in names:  # it grows meanwhile
            for line in parsed[name]:
                if line.name == canonicalize_name(metadata.name):
                    names += [other for other in line.extras if other in parsed and other not in names]
        return [line for name in names for line in parsed[name]]

    groups = partial(pyproject.groups, root / "pyproject.toml")
    return {
        **{
            ("requirements", name): _parse_requirements(root, [f"-r {name}"])
            for name in _find_requirement_files(root, "*")
        },
        **{("extras", name): with_includes(name) for name in parsed},
        **{("groups", name): _read_if_possible(partial(groups, [name])) for name in metadata.groups},
    }


def _choose_for_tests(root: Path, offers: Mapping[tuple[str, str], Lines]) -> list[tuple[str, str]]:
    for names in FOR_TESTS:
        files = [("requirements", name) for name in _find_requirement_files(root, names)]
        keys = [(kind, name) for kind, name in offers if canonicalize_name(name) in names]
        # An extra that cannot be worked out is most likely read from those very files.
        found = [*files, *(key for key in keys if offers[key] or not files)]
        if found:
            return found
    return _find_smallest_with("pytest", offers)


def _find_smallest_with(name: str, offers: Mapping[tuple[str, str], Lines]) -> list[tuple[str, str]]:
    keys = (key for key in offers if "doc" not in key[1] and any(line.name == name for line in offers[key]))
    return sorted(keys, key=lambda key: len(offers[key]))[:1]


def _find_local_packages(root: Path, package: str, lines: Lines) -> list[str]:
    """Name the packages of the same repository that are to come from the checkout."""
    with suppress(CitasksError):
        uv = uv_settings.read(root)
        if uv.members:
            return [] if package else [name for name, folder in uv.members.items() if folder != root]
        top = repository_of(root)
        siblings = {
            pyproject.name_of(project): project
            for project in layout.projects_in(top)
            if not project.is_relative_to(root)
        }
        names = [line.name for line in lines if not line.url and line.name not in uv.sources]
        found = []
        for name in names:  # it grows meanwhile
            folder = siblings.pop(name, None) if name else None
            if folder:
                found.append(host.relative_path(folder, root))
                names += [line.name for line in pyproject.dependencies(folder / "pyproject.toml")]
        return found
    return []


def _find_requirement_files(root: Path, names: Iterable[str]) -> tuple[str, ...]:
    patterns = [form.format(name) for form in FILE_NAMES for name in names]
    found = (path.relative_to(root).as_posix() for pattern in patterns for path in sorted(root.glob(pattern)))
    return tuple(dict.fromkeys(name for name in found if "requirements" in name and "citasks" not in name))


def _parse_requirements(root: Path, texts: Iterable[str]) -> Lines:
    def read(text: str) -> Iterator[RequirementLine]:
        is_file = text.startswith("-r ")
        yield from read_file(root / text[3:], offline=True) if is_file else [parse(text, "the project")]

    return [line for text in texts for line in _read_if_possible(partial(read, text))]


def _read_if_possible(read: Callable[[], Iterable[RequirementLine]]) -> Lines:
    with suppress(CitasksError):  # the first run names the line
        return [line for line in read() if line.name or line.url]
    return []
