"""Finds a project's package, tests and requirements in its files. None of the project's code is run."""

import ast
import configparser
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from citasks.adopt.edits import read_if_there
from citasks.errors import CitasksError
from citasks.files import read_toml
from citasks.requirements.lines import RequirementLine, parse
from citasks.requirements.reading import read_file

NOT_PACKAGES = r"(ci)?tasks|tests?|testing|docs?|.*examples?|scripts|tools|benchmarks?|noxfile|setup|conftest"
FOR_TESTS = (
    ("test", "tests", "testing"),
    ("devel", "dev", "development"),
)  # the second only without the first
FOR_RUNNING = ("base", "runtime", "requirements")
TEST_FILES = ("test_*.py", "*_test.py", "*_tests.py", "test*.py")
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
    setup_py: Mapping[str, Any] | None  # the arguments of `setup`; None for one that is no literal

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
        return (
            bool(self.name or self.setup_py is not None) and self.table("tool", "uv", "package") is not False
        )

    @property
    def name(self) -> str:
        declared = self.table("project", "name") or self.table("tool", "poetry", "name")
        return str(declared or self.option("name") or self.setup_cfg.get("metadata", {}).get("name", ""))

    @property
    def requires_python(self) -> str:
        poetry = str(self.table("tool", "poetry", "dependencies", "python") or "").replace("^", ">=")
        return str(self.table("project", "requires-python") or self.option("python_requires") or poetry)

    @property
    def dependencies(self) -> list[str]:
        poetry = self.table("tool", "poetry", "dependencies")
        return [
            *self.table("project", "dependencies"),
            *_lines(self.option("install_requires")),
            *(
                f"{name}{bound}".replace("^", ">=")
                for name, bound in poetry.items()
                if isinstance(bound, str)
            ),
        ]

    @property
    def extras(self) -> dict[str, list[str]]:
        declared = {
            **self.setup_cfg.get("options.extras_require", {}),
            **((self.setup_py or {}).get("extras_require") or {}),
            **self.table("project", "optional-dependencies"),
        }
        return {name: _lines(lines) for name, lines in declared.items()}

    @property
    def groups(self) -> dict[str, list[str]]:
        return {name: _lines(lines) for name, lines in self.table("dependency-groups").items()}


def read_metadata(root: Path) -> Metadata:
    setup_cfg = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):  # the build will say what is wrong with it
        setup_cfg.read_string(read_if_there(root / "setup.cfg"))
    return Metadata(
        read_toml(root / "pyproject.toml") if (root / "pyproject.toml").is_file() else {},
        {name: dict(section) for name, section in setup_cfg.items()},
        _setup_arguments(read_if_there(root / "setup.py")) if (root / "setup.py").is_file() else None,
    )


def _setup_arguments(source: str) -> dict[str, Any]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return {}
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    names = {ast.unparse(node.targets[0]): node.value for node in assignments}
    calls = (
        node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup")
    )
    return {word.arg or "**": _literal(word.value, names) for call in calls for word in call.keywords}


def _literal(node: ast.expr, names: Mapping[str, ast.expr]) -> Any:
    node = names.get(node.id, node) if isinstance(node, ast.Name) else node
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {key.value: _literal(value, names) for key, value in pairs if isinstance(key, ast.Constant)}
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return None


def _lines(value: object) -> list[str]:
    if isinstance(value, str):
        return [line.strip() for line in value.splitlines() if line.strip()]
    return [line for line in value if isinstance(line, str)] if isinstance(value, list | tuple) else []


@dataclass(frozen=True)
class Survey:
    package: str
    tests: tuple[str, ...]
    requirements: tuple[str, ...]
    extras: tuple[str, ...]
    groups: tuple[str, ...]
    install: tuple[str, ...]
    lines: tuple[RequirementLine, ...]  # all that those ask for, as far as it can be read


def survey(root: Path, metadata: Metadata) -> Survey:
    package = _package(root, metadata)
    files: tuple[str, ...] = ()
    extras = groups = files
    for names in FOR_TESTS:
        if not (files or extras or groups):
            files = _requirement_files(root, names)
            extras = tuple(name for name in names if name in metadata.extras and package)
            # An extra that setup.py computes is most likely read from those very files.
            extras = tuple(name for name in extras if metadata.extras[name] or not files)
            groups = tuple(name for name in names if name in metadata.groups)
    files = (*_requirement_files(root, FOR_RUNNING)[:1], *files)
    texts = [*metadata.dependencies, *(line for name in extras for line in metadata.extras[name])]
    texts += [line for name in groups for line in metadata.groups[name]]
    install = (*_poetry_test_tools(metadata), *(() if package else metadata.table("project", "dependencies")))
    lines = (*_parsed(texts), *_read(root, files))
    return Survey(package, _tests(root, metadata, package), files, extras, groups, install, lines)


def _package(root: Path, metadata: Metadata) -> str:
    if not metadata.is_buildable:
        return ""
    wanted = re.sub(r"[-.]", "_", metadata.name or root.name).lower()
    places = [root / "src", root, root / "lib", root / "python"]
    packages = [path.parent.name for place in places for path in sorted(place.glob("*/__init__.py"))]
    packages += [wanted for place in places if any((place / wanted).glob("*.py"))]  # with no __init__.py
    modules = [path.stem for place in places for path in sorted(place.glob("*.py"))]
    packages, modules = ([name for name in names if _may_be_package(name)] for names in (packages, modules))
    exact = [name for name in (*packages, *modules) if name.lower() == wanted]
    return next(iter(exact or get_close_matches(wanted, packages or modules, n=1, cutoff=0)), "")


def _may_be_package(name: str) -> bool:
    return name.isidentifier() and not re.fullmatch(NOT_PACKAGES, name)


def _tests(root: Path, metadata: Metadata, package: str) -> tuple[str, ...]:
    """Choose pytest's arguments. There are none if `testpaths` is set, or if no folder stands out."""
    pytest_tables = (metadata.table("tool", "pytest", "ini_options"), metadata.table("tool", "pytest"))
    if any("testpaths" in table for table in (*pytest_tables, metadata.setup_cfg.get("tool:pytest", {}))):
        return ()
    folders = ["tests", "test", "testing", *([f"{package}/tests", f"src/{package}/tests"] if package else [])]
    folder = next((folder for folder in folders if (root / folder).is_dir()), "")
    if not folder:
        return ()
    # unittest finds files that pytest's default patterns do not.
    found = [pattern for pattern in TEST_FILES if any((root / folder).rglob(pattern))]
    return (folder, "-o", f"python_files={found[0]}") if found and found[0] in TEST_FILES[2:] else (folder,)


def _requirement_files(root: Path, names: Iterable[str]) -> tuple[str, ...]:
    patterns = [form.format(name) for form in FILE_NAMES for name in names]
    found = (path.relative_to(root).as_posix() for pattern in patterns for path in sorted(root.glob(pattern)))
    return tuple(name for name in found if "requirements" in name)


def _poetry_test_tools(metadata: Metadata) -> list[str]:
    """Name pytest's plugins in Poetry's groups. Those groups follow no standard, so the rest is left out."""
    groups = [group.get("dependencies", {}) for group in metadata.table("tool", "poetry", "group").values()]
    names = (
        name for group in (*groups, metadata.table("tool", "poetry", "dev-dependencies")) for name in group
    )
    return [name for name in names if name.startswith("pytest-") or name == "hypothesis"]


def _parsed(texts: Iterable[str]) -> Iterator[RequirementLine]:
    for text in texts:
        with suppress(CitasksError):
            yield parse(text, "metadata")


def _read(root: Path, names: Iterable[str]) -> Iterator[RequirementLine]:
    for name in names:
        with suppress(CitasksError):  # the first run names the line
            yield from read_file(root / name, offline=True)
