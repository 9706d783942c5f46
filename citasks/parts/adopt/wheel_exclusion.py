"""Keeps the vendored folder out of the project's wheel.

citasks/ has no __init__.py, so `find_packages()` and the backends that go by name pass it over.
What is left is setuptools' search for namespace packages, which its automatic discovery also uses.
"""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch

from citasks.parts.adopt.edits import Edits
from citasks.parts.adopt.survey import Metadata

WHY = "# Keeps the vendored citasks/ out of the wheel.\n"
SWEPT_UP = "Your search for packages would put citasks/ into your wheel."
# Any of these switches automatic discovery off. `**` stands for arguments that we cannot read.
EXPLICIT = {"packages", "py_modules", "package_dir", "ext_modules", "**"}


def keep_out_of_wheel(edits: Edits, metadata: Metadata, package: str) -> None:
    backend = metadata.table("build-system", "build-backend") or "setuptools"
    if not package or not backend.startswith("setuptools"):
        return
    keys = [*(metadata.setup_py or {}), *metadata.setup_cfg.get("options", {})]
    keys += metadata.table("tool", "setuptools")
    package = package.partition(".")[0]  # of a namespace package, setuptools took the whole
    is_folder = (edits.root / package).is_dir()
    is_flat = not (edits.root / "src").is_dir() and (is_folder or (edits.root / f"{package}.py").exists())
    given = EXPLICIT.intersection(key.replace("-", "_") for key in keys)
    if metadata.table("project"):
        given.discard("ext_modules")  # beside that table, it leaves automatic discovery on
    folders = metadata.table("tool", "setuptools", "package-dir") or metadata.option("package_dir")
    if given == {"package_dir"} and folders in ({"": "."}, {"": "./"}, {"": ""}):
        edits.ask(
            f"{SWEPT_UP} In pyproject.toml, add:", '[tool.setuptools.packages.find]\nexclude = ["citasks*"]'
        )
    elif given:
        _exclude_in_pyproject(edits, metadata)
        _exclude_in_setup_cfg(edits, metadata)
        _exclude_in_setup_py(edits)
    elif is_flat:  # automatic discovery refuses a second top-level folder, so spell out what it has found
        name_package = _name_in_pyproject if metadata.table("project") else _name_in_setup_cfg
        name_package(edits, package, is_folder)


def _name_in_pyproject(edits: Edits, package: str, is_folder: bool) -> None:
    module = f'py-modules = ["{package}"]\n'
    if is_folder:
        search = f'[tool.setuptools.packages.find]\ninclude = ["{package}", "{package}.*"]\n'
        edits.append("pyproject.toml", WHY + search, "the name of your package")
    elif "[tool.setuptools]" in _read_headers(edits, "pyproject.toml"):
        edits.ask("setuptools would take citasks/ for your package. In [tool.setuptools], add:", module)
    else:
        edits.append("pyproject.toml", f"{WHY}[tool.setuptools]\n{module}", "the name of your module")


def _name_in_setup_cfg(edits: Edits, package: str, is_folder: bool) -> None:
    option = "packages = find_namespace:" if is_folder else f"py_modules = {package}"
    if "[options]" in _read_headers(edits, "setup.cfg"):  # a section cannot be opened twice
        edits.insert("setup.cfg", "[options]", option)
    else:
        edits.append("setup.cfg", f"[options]\n{option}\n", f"`{option}`")
    if is_folder:
        search = f"[options.packages.find]\ninclude = {package}, {package}.*\n"
        edits.append("setup.cfg", WHY + search, "the name of your package")


def _exclude_in_pyproject(edits: Edits, metadata: Metadata) -> None:
    header, line = "[tool.setuptools.packages.find]", 'exclude = ["citasks*"]\n'
    packages = metadata.table("tool", "setuptools", "packages")
    search = packages.get("find") if isinstance(packages, dict) else None
    if search is None or not search.get("namespaces", True) or not _reaches_us(search):
        return
    if _read_headers(edits, "pyproject.toml")[-1:] == [header] and "exclude" not in search:
        edits.append("pyproject.toml", WHY + line, "an exclusion")
    else:
        edits.ask(f"{SWEPT_UP} In {header}, exclude it:", line)


def _exclude_in_setup_cfg(edits: Edits, metadata: Metadata) -> None:
    header, line = "[options.packages.find]", "exclude = citasks*\n"
    if metadata.setup_cfg.get("options", {}).get("packages") != "find_namespace:":
        return
    search = metadata.setup_cfg.get("options.packages.find")
    if search is None:
        edits.append("setup.cfg", f"{WHY}{header}\n{line}", "an exclusion")
    elif _reaches_us({key: re.split(r"[\s,]+", value.strip()) for key, value in search.items()}):
        edits.ask(f"{SWEPT_UP} In setup.cfg's {header}, exclude it:", line)


def _exclude_in_setup_py(edits: Edits) -> None:
    call = re.search(r"find_namespace_packages\(([^)]*)\)", edits.read("setup.py"))
    if call and not re.search(r"citasks|include|where|^\s*['\"]\w", call[1]):
        edits.ask(f"{SWEPT_UP} In setup.py, exclude it:", 'find_namespace_packages(exclude=["citasks*"])')


def _reaches_us(search: Mapping[str, Sequence[str]]) -> bool:
    def matches(key: str, default: list[str]) -> bool:
        return any(fnmatch("citasks.core", pattern) for pattern in search.get(key, default))

    at_root = bool({".", "./", ""}.intersection(search.get("where", ["."])))
    return at_root and matches("include", ["*"]) and not matches("exclude", [])


def _read_headers(edits: Edits, name: str) -> list[str]:
    return re.findall(r"^\[.*?\]", edits.read(name), re.MULTILINE)
