"""Finds a project's package among its folders, and its place in a repository that holds several."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

from citasks.parts.adopt.edits import read_if_there

PLACES = ("src", ".", "lib", "python")
NOT_PACKAGES = (
    r"(ci)?tasks|tests?|testing|docs?|.*examples?|scripts|tools|benchmarks?|noxfile|setup|conftest"
    r"|versioneer|hubconf|build|dist|venv|third_?party|node_modules"
)
DEEPEST_NAMESPACE = 3


def find_package(root: Path, name: str, places: Sequence[str]) -> str:
    """Return the import name that is closest to the project's name, such as `acme.core` for acme-core."""
    wanted = re.sub(r"[-.]", "_", name or root.name).lower()
    folders = [root / place for place in (*places, *PLACES)]
    packages = [package for folder in folders for package in _packages_in(folder)]
    modules = [path.stem for folder in folders for path in sorted(folder.glob("*.py"))]
    modules = list(filter(_may_be_package, modules))
    without_init = [
        dotted
        for dotted in (wanted, wanted.replace("_", ".", 1), wanted.replace("_", "."))
        if _may_be_package(dotted.split(".")[0])
        and any(any(folder.joinpath(*dotted.split(".")).glob("*.py")) for folder in folders)
    ]
    candidates = (*packages, *without_init, *modules)
    exact = [candidate for candidate in candidates if candidate.replace(".", "_").lower() == wanted]
    likely = [package for package in packages if "." not in package or package.split(".")[0] in wanted]
    stems = [package for package in likely if wanted.startswith(f"{package}_")]  # acme of acme_torch
    best = exact or stems or get_close_matches(wanted, likely or packages or modules, n=1, cutoff=0)
    return best[0] if best else ""


def _packages_in(folder: Path, depth: int = 1) -> Iterator[str]:
    for path in sorted(folder.glob("*/")):
        if not path.is_dir() or not _may_be_package(path.name) or is_project(path):
            continue
        init = path / "__init__.py"
        if init.is_file() and not re.search(r"extend_path|declare_namespace", read_if_there(init)):
            yield path.name
        elif depth < DEEPEST_NAMESPACE and path.name not in PLACES:
            inner = [f"{path.name}.{package}" for package in _packages_in(path, depth + 1)]
            yield from inner or ([path.name] if init.is_file() else [])


def _may_be_package(name: str) -> bool:
    return name.isidentifier() and not re.fullmatch(NOT_PACKAGES, name)


def package_imports(root: Path, package: str, places: Sequence[str]) -> set[str]:
    homes = [root.joinpath(place, *package.split(".")) for place in {*places, *PLACES} if package]
    files = (file for home in homes for file in (home.with_suffix(".py"), *home.rglob("*.py")))
    return imports_in(map(read_if_there, (root / "setup.py", *files)))


def imports_in(sources: Iterable[str]) -> set[str]:
    """Name the top-level modules that are imported unconditionally."""
    form = r"(?m)^(?:import (\w+)[\w.]*(?: as \w+)? *(?:#|\r?$)|from (\w+)[\w.]* import )"
    return {"".join(names) for text in sources for names in re.findall(form, text)}


def is_project(folder: Path) -> bool:
    declares = re.search(
        r"^\[(project|tool\.poetry)\]", read_if_there(folder / "pyproject.toml"), re.MULTILINE
    )
    has_setup = (folder / "setup.py").is_file()
    return bool(declares or has_setup) and not (folder / "__init__.py").exists()


def projects_in(root: Path) -> list[Path]:
    """List the projects in the subfolders, down to the third level."""
    found: list[Path] = []
    level = [root]
    for _ in range(3):
        below = (path for folder in level for path in sorted(folder.glob("[!.]*/")) if path.is_dir())
        level = [path for path in below if not re.fullmatch(NOT_PACKAGES, path.name)]
        found += filter(is_project, level)
        level = [path for path in level if path not in found]
    return found
