"""Words a to-do for each thing that `init` saw in a project and did not carry into the draft."""

import json
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from citasks.core.base.git import git
from citasks.core.config.axes import Axes
from citasks.parts.adopt.edits import Edits, read_if_there
from citasks.parts.adopt.survey import Metadata, Survey

ToDo = tuple[str, str]  # what to do, and the lines to add
DISTRIBUTIONS = {  # whose import name says too little
    "PIL": "pillow",
    "_pytest": "pytest",
    "attr": "attrs",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "hydra": "hydra-core",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
ALWAYS_THERE = ("pytest", "packaging", "torch", "typing-extensions")
OPTIONAL_IMPORT = r"""(?m)(?:importorskip\(\s*["']|^[ \t]+(?:import |from (?=\S+ import )))(\w+)"""
DOWNLOADS = (
    r"from_pretrained\(|_hub_download\(|snapshot_download\(|load_dataset\(|_from_url\(|hub\.load\("
    r"|urlretrieve\(|urlopen\(|requests\.get\(|download=True|pretrained=True"
)
OTHER_TOOLS = {  # a file, and the sign that it describes an environment
    "environment*.y*ml": "dependencies",
    "conda*.y*ml": "dependencies",
    "pixi.toml": "dependencies",
    "Pipfile": "packages",
    "pdm.lock": "package",
    "tox.ini": r"\[testenv",
    "tox.toml": "env",
    "hatch.toml": r"\[envs",
    "noxfile.py": r"session\.(install|run)",
}
OTHER_TABLES = ("tox", "pixi", "hatch.envs", "pdm.dev-dependencies")


def note(edits: Edits, metadata: Metadata, found: Survey, cell: Axes, locked: Collection[str]) -> None:
    """Note what a draft that follows no workflow leaves out."""
    for what, lines in (
        *_note_requirements(edits.root, metadata, found, locked),
        *_note_other_tools(edits.root, metadata),
        *_note_downloads(found),
        *_note_markers(found),
        *_note_builds(edits.root, cell),
    ):
        edits.ask(what, lines)


def note_package(edits: Edits, metadata: Metadata, found: Survey) -> None:
    if metadata.is_buildable and not found.package:
        what = "No package was found, so no wheel is built or tested. Give its import name:"
        edits.ask(what, 'package = "NAME"')
    if found.children:
        children = _join_first(found.children, 20)
        edits.ask(f"These are projects of their own. To test one, run init in it: {children}.", "")


def _find_unlisted_imports(root: Path, found: Survey, imports: set[str], asked: Collection[str]) -> set[str]:
    """Name the packages that tests import and nothing asks for.

    Whatever the package itself imports is taken to come with its dependencies, if it has any.
    """
    local = {segment.removesuffix(".py") for path in found.tests.sources for segment in Path(path).parts}
    local |= {path.stem for pattern in ("*", "src/*") for path in root.glob(pattern)}
    installed = found.package_imports if found.has_dependencies else set()
    modules = imports - installed - local - sys.stdlib_module_names
    names = {str(canonicalize_name(DISTRIBUTIONS.get(module, module))) for module in modules}
    return {name for name in names if not any(f"-{name}-" in f"-{listed}-" for listed in asked)}


def _note_requirements(
    root: Path, metadata: Metadata, found: Survey, locked: Collection[str]
) -> Iterator[ToDo]:
    asked = {*ALWAYS_THERE, canonicalize_name(metadata.name), *(line.name for line in found.lines)}
    asked.update(found.chosen.get("install", ()))
    # A bare URL brings a package that is most likely named as its repository is.
    asked.update(
        canonicalize_name(re.sub(r"(\.git)?([@#][^/]*)?$", "", line.url)).rpartition("/")[2]
        for line in found.lines
        if line.url
    )
    needed = _find_unlisted_imports(root, found, found.test_imports, asked)
    optional = {
        module for text in found.tests.sources.values() for module in re.findall(OPTIONAL_IMPORT, text)
    }
    missing = needed | _find_unlisted_imports(root, found, optional, asked)
    rows = []
    # An offer that is not for tests is named only for an import that no earlier offer brings.
    for key, name in sorted(
        found.others, key=lambda offer: ("test" not in offer[1], len(found.others[offer]))
    ):
        lines = found.others[key, name]
        new = {line.name for line in lines} - asked
        is_for_tests = re.search(r"(?<!doc)test|^(all|full)$", name) and (new or not lines)
        if is_for_tests or (new & missing and not re.search(r"doc|lint|typing|example|bench", name)):
            brings = _join_first(sorted(new & missing) + sorted(new - missing))
            row = f"{key}: {json.dumps(name)}"
            rows.append(f"{row} has {brings}" if brings else row)
            missing -= new
    if rows:
        yield "Some tests may need these too. Add each that you want to its key:", "\n".join(sorted(rows))
    if unlisted := sorted((missing & needed) - set(locked)):
        what = "Tests import these, and no requirement names them. Add those that no dependency brings:"
        yield what, f"install = {json.dumps(unlisted)}"
    computed = (metadata.setup_py or {}).get("extras_require", {})
    if not isinstance(computed, dict) or "**" in computed:
        yield (
            "setup.py makes extras whose names only a run would tell. If tests need one, add:",
            'extras = ["NAME"]',
        )


def _note_other_tools(root: Path, metadata: Metadata) -> Iterator[ToDo]:
    names = [
        file.name
        for pattern, sign in OTHER_TOOLS.items()
        for file in sorted(root.glob(pattern))
        if re.search(sign, read_if_there(file))
    ]
    names += [f"[tool.{name}]" for name in OTHER_TABLES if metadata.table("tool", *name.split("."))]
    if names:
        keys = "`install` or `conda-packages`, variables into `env`, and commands into suites"
        yield f"Nothing was taken from {', '.join(names)}. Packages that tests need go into {keys}.", ""


def _note_downloads(found: Survey) -> Iterator[ToDo]:
    files = [path for path, text in found.tests.sources.items() if re.search(DOWNLOADS, text)]
    if files:
        what = f"Tests seem to download models or data, in {_join_first(files, 3)}."
        yield f"{what} Give their jobs the network, or declare the files in [tool.citasks.data].", ""


def _note_markers(found: Survey) -> Iterator[ToDo]:
    if found.tests.markers:
        what = (
            "`standard` runs what a plain pytest runs, so it may leave out or skip tests with these markers:"
        )
        suite = '[tool.citasks.suites.NAME]\npytest = ["-m", "MARKER"]'
        yield (
            f"{what} {', '.join(found.tests.markers)}. To run such tests, add a suite with all they need:",
            suite,
        )


def _note_builds(root: Path, cell: Axes) -> Iterator[ToDo]:
    if cell.torch and git(root, "ls-files", "*.cu"):
        yield "Your CUDA sources need a machine with a toolkit. Name it in each profile:", 'runs-on = "LABEL"'
    elif cell.torch:
        what = "torch comes from the default index, with 7 GB for CUDA on Linux."
        yield f"{what} If jobs need no GPU and reach PyTorch's own index, add to each block:", 'cuda = "cpu"'


def _join_first(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
