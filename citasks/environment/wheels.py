"""The project's wheel: built once from a clean copy of the sources, and read for what it requires."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from citasks import console, files
from citasks.config.model import Cell
from citasks.environment import entries
from citasks.environment.sources import TEST_FOLDERS, Sources
from citasks.errors import CitasksError, UsageError, did_you_mean
from citasks.git import git
from citasks.requirements.lines import RequirementLine, canonicalize_name, parse
from citasks.requirements.pyproject import build_requirements

COMPILER_VARIABLES = (
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"),
    *("CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"),
)
BACKEND_PREFIXES = ("CMAKE_", "SKBUILD_", "SETUPTOOLS_SCM_", "HATCH_BUILD_", "PDM_BUILD_", "PBR_")
_IMPORTS_TORCH = re.compile(rb"(^|[;:])\s*(from\s+|import\s+([\w. \t]+,\s*)*)torch\b", re.MULTILINE)
_USES_GIT = re.compile(
    r"(setuptools|flit).scm|hatch.vcs|versioneer|versioningit|(dynamic|git).versioning|dunamai|GIT_EXECUTABLE"
    r"|[\"'](git[\"' ]|scm[\"']|pbr\b)"
)


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str
    requires: tuple[RequirementLine, ...]
    extras: tuple[str, ...]
    members: Mapping[str, int]  # each file as it lies in site-packages, and its size
    valid_for: str = ""  # the fingerprint of the tests, if the wheel holds any

    @property
    def modules(self) -> set[str]:
        """The import name of each module and package."""
        code = (name for name in self.members if name.endswith((".py", ".pyc", ".so")))
        paths = (name.partition(".")[0].removesuffix("/__init__").split("/") for name in code)
        return {".".join(parts[:depth]) for parts in paths for depth in range(1, len(parts) + 1)}

    def has_tests(self, sizes: Mapping[str, int]) -> bool:
        """By path, or else by name and size, since a build may put them into any folder."""
        held = {(Path(name).name, size) for name, size in self.members.items()} - {("__init__.py", 0)}
        return any(name in self.members or (Path(name).name, size) in held for name, size in sizes.items())

    def dependencies(self, extras: Sequence[str], markers: Mapping[str, str]) -> list[RequirementLine]:
        """What the wheel needs with these extras, on the Python that `markers` describe."""
        from packaging.markers import Marker

        wanted, found = ["", *map(canonicalize_name, extras)], []
        for extra in wanted:  # it grows, where one extra asks for others
            if extra and extra not in self.extras:
                raise UsageError(
                    f"{self.path.name} has no extra {extra!r}.", did_you_mean(extra, self.extras)
                )
            for line in self.requires:
                if line.marker and not Marker(line.marker).evaluate({**markers, "extra": extra}):
                    continue
                if line.name == self.name:
                    wanted += [each for each in map(canonicalize_name, line.extras) if each not in wanted]
                else:
                    found.append(replace(line, text=line.text.partition(";")[0].strip(), marker=""))
        return list(dict.fromkeys(found))


def read(path: Path) -> Wheel:
    import zipfile
    from email.parser import BytesHeaderParser

    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {each.filename: each.file_size for each in archive.infolist()}
            member = next(name for name in sizes if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            metadata = BytesHeaderParser().parsebytes(archive.read(member))
    except (OSError, zipfile.BadZipFile, StopIteration):
        raise CitasksError(f"{path} is not a wheel.", "Build or download it again.") from None
    requires = (" ".join(str(each).split()) for each in metadata.get_all("Requires-Dist", []))
    return Wheel(
        path=path,
        name=canonicalize_name(metadata.get("Name", "")),
        requires=tuple(parse(each, path.name) for each in requires),
        extras=tuple(map(canonicalize_name, metadata.get_all("Provides-Extra", []))),
        members={re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", name): size for name, size in sizes.items()},
    )


def check_package(wheel: Wheel, cell: Cell) -> None:
    """Suites keep only `package` from being imported from the checkout, so it must be the wheel's."""
    package, modules = cell.settings.package, wheel.modules
    tops = sorted(name for name in modules if "." not in name and f"{name}/" not in TEST_FOLDERS)
    if package and package not in modules:
        raise UsageError(
            f"package = {package!r}, and {wheel.path.name} holds {', '.join(tops) or 'no module'}.",
            "Give the name that follows `import`, or correct the build's list of packages. "
            "[tool.citasks] belongs in the folder that the package is built from.",
        )
    for name in () if package else tops:
        if (cell.root / name / "__init__.py").is_file() or (cell.root / f"{name}.py").is_file():
            raise UsageError(
                f"Tests could import {name} from the checkout, in place of {wheel.path.name}.",
                f'Set package = "{name}" beside `wheel`.',
            )


def name_of(path: Path) -> str:
    return canonicalize_name(path.name.partition("-")[0])


def needs_torch_first(cell: Cell) -> bool:
    """Whether building needs the cell's own torch, as compiling an extension does."""
    settings, script = cell.settings, cell.root / "setup.py"
    if settings.build_isolation is not None:
        return not settings.build_isolation
    if not cell.torch or not settings.package or settings.wheel:
        return False
    if script.is_file() and _IMPORTS_TORCH.search(script.read_bytes()):
        return True
    return any(line.name == "torch" for line in build_requirements(cell.root / "pyproject.toml"))


def inputs(sources: Sources, variables: Mapping[str, str]) -> str:
    """A fingerprint of the sources, the variables that the build may read, and the commit if it asks git."""
    script = sources.build_script
    commit = git(sources.root, "describe", "--tags", "--long", "--always") if _USES_GIT.search(script) else ""
    return files.digest(sources.fingerprint, _read_by(script, variables), commit)


def _read_by(script: str, variables: Mapping[str, str]) -> dict[str, str]:
    """A script that names DS_BUILD_OPS may leave DS_BUILD_CPU_ADAM to a module that it imports."""
    named = {*re.findall(r"[\"'{]([A-Z][A-Z0-9_]+)[\"'}]", script)} - {"PATH"}
    families = [found[0] for name in named if (found := re.match(r"[^_]+_[^_]+_", name))]
    prefixes = (*BACKEND_PREFIXES, *families)
    named.update(COMPILER_VARIABLES)
    return {name: value for name, value in variables.items() if name in named or name.startswith(prefixes)}


@contextmanager
def built(sources: Sources, key: str, build: Callable[[Path, Path], None]) -> Iterator[Wheel]:
    """The wheel for `key`. If there is none, `build` gets a copy of the sources and a folder to put it in."""
    entry = files.cache_folder("wheels") / key

    def make() -> entries.Stamp:
        entries.remove(entry)
        tests = sources.tests_fingerprint
        with tempfile.TemporaryDirectory(prefix="citasks-build-") as folder:
            copy = _clean_copy(sources, Path(folder))
            was_edited = sources.were_edited()
            sizes = {name: (copy / name).stat().st_size for name in sources.tests if (copy / name).exists()}
            build(copy, Path(folder, "out"))
            shutil.move(Path(folder, "out"), entry)
        wheel = read(next(entry.glob("*.whl")))
        console.say(f"built {wheel.path.name}")
        valid_for = "this run" if was_edited else tests if wheel.has_tests(sizes) else ""
        return {"file": wheel.path.name, "valid_for": valid_for}

    def is_current(stamp: entries.Stamp) -> bool:
        return (entry / stamp["file"]).is_file() and is_valid(stamp["valid_for"], sources)

    with entries.provided(entry, make, is_current) as stamp:
        yield replace(read(entry / stamp["file"]), valid_for=stamp["valid_for"])


def is_valid(valid_for: str, sources: Sources | None) -> bool:
    """What the key does not cover: tests that are in the wheel, and an edit while the sources were copied."""
    return not valid_for or sources is None or valid_for == sources.tests_fingerprint


def _clean_copy(sources: Sources, folder: Path) -> Path:
    """A build that takes its version from git gets a clone of its own, which it cannot harm."""
    top = folder / "source"
    asks_git = _USES_GIT.search(sources.build_script)
    repository = git(sources.root, "rev-parse", "--show-toplevel").strip() if asks_git else ""
    if not repository:
        sources.copy_to(top)
        return top
    copy = top / sources.root.resolve().relative_to(repository)
    git(folder, "clone", "--quiet", "--shared", "--no-checkout", repository, top)
    sources.copy_to(copy)
    git(top, "reset", "--quiet")
    left_out = git(top, "ls-files", "--deleted", "-z")
    git(top, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=left_out)
    return copy
