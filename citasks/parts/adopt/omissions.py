"""Words a to-do for each thing that `init` saw in a project and did not carry into the draft."""

import json
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from citasks.core.base.git import git
from citasks.core.config.model import Axes
from citasks.parts.adopt.edits import Edits, read_if_there
from citasks.parts.adopt.markers import GPU, Marker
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


def note(
    edits: Edits,
    metadata: Metadata,
    found: Survey,
    apart: Sequence[Marker],
    cell: Axes,
    locked: Collection[str],
) -> None:
    for what, lines in (
        *_package(metadata, found),
        *_requirements(edits.root, metadata, found, locked),
        *_other_tools(edits.root, metadata),
        *_data(found),
        *_idle_suites(edits.root, apart, cell),
    ):
        edits.ask(what, lines)


def _package(metadata: Metadata, found: Survey) -> Iterator[ToDo]:
    if metadata.is_buildable and not found.package:
        yield (
            "No package was found, so no wheel is built or tested. Give its import name:",
            'package = "NAME"',
        )
    if found.children:
        yield (
            f"These are projects of their own. To test one, run init in it: {_some(found.children, 20)}.",
            "",
        )


def _unlisted_imports(root: Path, found: Survey, asked: Collection[str]) -> set[str]:
    """Name the packages that tests import and nothing asks for.

    Whatever the package itself imports is taken to come with its dependencies, if it has any.
    """
    local = {part.removesuffix(".py") for path in found.tests.sources for part in Path(path).parts}
    local |= {path.stem for pattern in ("*", "src/*") for path in root.glob(pattern)}
    installed = found.package_imports if found.has_dependencies else set()
    modules = found.test_imports - installed - local - sys.stdlib_module_names
    names = {str(canonicalize_name(DISTRIBUTIONS.get(module, module))) for module in modules}
    return {name for name in names if not any(f"-{name}-" in f"-{each}-" for each in asked)}


def _requirements(root: Path, metadata: Metadata, found: Survey, locked: Collection[str]) -> Iterator[ToDo]:
    asked = {*ALWAYS_THERE, canonicalize_name(metadata.name), *(line.name for line in found.lines)}
    asked.update(found.chosen.get("install", ()))
    missing = _unlisted_imports(root, found, asked)
    rows = []
    # Of the others, one is named only for an import that nothing before it brings.
    for key, name in sorted(found.others, key=lambda each: ("test" not in each[1], len(found.others[each]))):
        lines = found.others[key, name]
        new = {line.name for line in lines} - asked
        is_for_tests = re.search(r"(?<!doc)test|^(all|full)$", name) and (new or not lines)
        if is_for_tests or (new & missing and not re.search(r"doc|lint|typing|example|bench", name)):
            brings = _some(sorted(new & missing) + sorted(new - missing))
            rows.append(f"{key}: {json.dumps(name)}" + (brings and f" has {brings}"))
            missing -= new
    if rows:
        yield "Some tests may need these too. Add each that you want to its key:", "\n".join(sorted(rows))
    if unlisted := sorted(missing - set(locked)):
        what = "Tests import these, and no requirement names them. Add those that no dependency brings:"
        yield what, f"install = {json.dumps(unlisted)}"
    computed = (metadata.setup_py or {}).get("extras_require", {})
    if not isinstance(computed, dict) or "**" in computed:
        yield (
            "setup.py makes extras whose names only a run would tell. If tests need one, add:",
            'extras = ["NAME"]',
        )


def _other_tools(root: Path, metadata: Metadata) -> Iterator[ToDo]:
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


def _data(found: Survey) -> Iterator[ToDo]:
    block = '[tool.citasks.data.NAME]\nurl = "{}"\ninto = "FOLDER"'
    archive = r"(?:wget|curl)\b.*?(https?://[^\s\"'$]+\.(?:zip|tar|tar\.gz|tgz))(?![\w.])"
    urls = {url: path for path, text in found.tests.scripts.items() for url in re.findall(archive, text)}
    for url, path in urls.items():
        yield f"{path} downloads an archive. If tests read it, add:", block.format(url)
    if files := [path for path, text in found.tests.sources.items() if re.search(DOWNLOADS, text)]:
        what = f"Tests seem to download models or data, in {_some(files, 3)}."
        yield f"{what} Give their jobs the network, or declare the files in [tool.citasks.data].", ""


def _idle_suites(root: Path, apart: Sequence[Marker], cell: Axes) -> Iterator[ToDo]:
    for_gpus = [marker.suite for marker in apart if marker.needs == GPU]
    has_kernels = cell.torch and git(root, "ls-files", "*.cu")
    if for_gpus or has_kernels:
        idle = f"runs the suite {_some(for_gpus)}" if for_gpus else "builds your CUDA sources"
        axes = f'python = ["{cell.python}"]\n' + (cell.torch and f'torch = ["{cell.torch}"]\n')
        suites = json.dumps(["standard", *for_gpus])
        block = f'[[tool.citasks.matrix]]\n{axes}variant = "gpu"\nonly-suites = {suites}'
        yield f"No cell {idle}. For a job with a GPU, add:", block
    for marker in apart:
        if marker.needs not in ("", GPU):
            what = f"No cell runs the suite {marker.suite}, which needs {marker.needs}."
            yield f"{what} Add it to `only-suites` where a job has that.", ""


def _some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
