"""Understands the commands that install: those of pip, uv, Poetry and the systems' package managers."""

import re
from collections.abc import Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from citasks.core.base import torch_releases
from citasks.core.base.version import release_numbers
from citasks.core.environment.indexes import PYTORCH_HOST
from citasks.parts.adopt.workflows.documents import Unreadable, as_list, read_text
from citasks.parts.adopt.workflows.expressions import is_unknown
from citasks.parts.adopt.workflows.model import PYTHON_VERSION, Run
from citasks.parts.adopt.workflows.shell import Call

Options = list[tuple[str, str]]  # a word that is no option has an empty name

SYSTEM_MANAGERS = {"apt": "apt", "apt-get": "apt", "brew": "brew", "choco": "choco"}
REPLACED_TOOLS = ("pip", "uv", "wheel", "virtualenv", "poetry", "tox", "tox-uv", "codecov", "coveralls")
INDEXES = ("-i", "--index-url", "--extra-index-url", "--index", "-f", "--find-links")
LISTS = {
    "--extra": "extras",
    "--extras": "extras",
    "-E": "extras",
    "--group": "groups",
    "--only-group": "groups",
}
FILE_KEYS = {"-c": "pin", "--constraint": "pin", "--excludes": "drop"}  # for the lines of a written file
IDLE_WITH_VALUE = (
    "-P",
    "--upgrade-package",
    "--progress-bar",
    "--upgrade-strategy",
    "--index-strategy",
    "--timeout",
    "--retries",
    "--cache-dir",
)
WITH_VALUE = (
    *INDEXES,
    *LISTS,
    *FILE_KEYS,
    *IDLE_WITH_VALUE,
    *("-r", "--requirement", "-e", "--editable", "-p", "--python", "--with", "--from"),
    *("--resolution", "--exclude-newer", "--torch-backend", "--no-group"),
)
VARIABLES = {  # that stand for an option
    **dict.fromkeys(
        ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"), "--index"
    ),
    "PIP_FIND_LINKS": "--find-links",
    "PIP_CONSTRAINT": "--constraint",
    "UV_PYTHON": "--python",
    "UV_RESOLUTION": "--resolution",
    "UV_EXCLUDE_NEWER": "--exclude-newer",
    "UV_TORCH_BACKEND": "--torch-backend",
}
IDLE_VARIABLES = re.compile(
    r"\w*(CACHE|TIMEOUT|RETRIES|PROGRESS|SYSTEM|LINK_MODE|VERSION|STRATEGY|LOCKED|FROZEN|SYNC)\w*"
)
BUILD = r"/(?:(cpu|rocm[\d.]+)|cu(\d+)(\d))\b"
UPGRADES = {"-U", "--upgrade", "-P", "--upgrade-package"}
IDLE = re.compile(
    r"-[Uqvn]+|--(upgrade|quiet|verbose|system|user|no-cache(-dir)?|(force-)?reinstall|prefer-binary|locked|frozen"
    r"|no-progress|no-interaction|no-ansi|break-system-packages|active|dev|no-dev|no-default-groups|no-sync"
    r"|no-project|isolated|no-index|no-root|no-editable|exact|inexact|)"
)


def split_options(words: Sequence[str], *, until_command: bool = False) -> tuple[Options, list[str]]:
    options: Options = []
    rest = list(words)
    while rest and (rest[0].startswith("-") or not until_command):
        word = rest.pop(0)
        name, _, value = word.partition("=")
        if not word.startswith("-"):
            options.append(("", word))
        else:
            options.append((name, rest.pop(0) if word in WITH_VALUE and rest else value))
    return options, rest


def adds_alone(words: Sequence[str]) -> bool:
    """Whether pip is to add packages of the index without their dependencies, for which there is no key."""
    names = [word for word in words if word != "--no-deps"]
    return names != list(words) and all(re.fullmatch(r"[A-Za-z][\w.=<>-]*", name) for name in names)


def take_written_list(run: Run, call: Call) -> None:
    """Take a file of requirements that the job writes itself."""
    match call.words:
        case ["touch", path]:
            text = ""
        case ["echo", "-e", text] | ["printf", text]:
            path, text = call.output, text.replace("\\n", "\n")
        case ["echo", text]:
            path = call.output
        case _:
            raise Unreadable
    if run.locate(call.folder, path) in run.written or _is_in_repository(run, run.locate(call.folder, path)):
        raise Unreadable
    run.written[run.locate(call.folder, path)] = [line for line in text.splitlines() if line]


def take_system_packages(run: Run, manager: str, words: Sequence[str]) -> None:
    names = [word for word in words if not word.startswith("-")]
    plain = [name for name in names if re.fullmatch(r"[A-Za-z][\w.+@-]*", name)]
    run.system_packages.setdefault(SYSTEM_MANAGERS[manager], []).extend(plain)
    if plain != names or "-t" in words:
        raise Unreadable


def take_python(run: Run, given: str) -> None:
    version = given.removeprefix("python")
    if PYTHON_VERSION.fullmatch(version):
        run.axes["python"] = version
    elif version not in ("", "3") and "venv" not in version:
        raise Unreadable


def take_sync(run: Run, call: Call, options: Options, lock: str) -> None:
    """Take `uv sync`, `uv run` or `poetry install`, which install the project with its usual groups."""
    metadata = run.repository.metadata
    folder = run.locate(call.folder)
    if folder.startswith(("..", "/")) or (
        folder != "." and _is_in_repository(run, f"{folder}/pyproject.toml")
    ):
        raise Unreadable
    run.installs_project = True
    given = {name for name, _ in options}
    if _is_in_repository(run, lock):
        if given & UPGRADES:
            raise Unreadable
        run.settings["lock"] = lock
    usual = metadata.table("tool", "uv").get("default-groups", ["dev"])
    if lock == "poetry.lock":
        tables = metadata.table("tool", "poetry", "group")
        usual = [name for name in metadata.groups if not tables.get(name, {}).get("optional")]
        options = [("--group" if name == "--with" else name, value) for name, value in options]
    if not given & {"--no-dev", "--no-default-groups", "--only-group"}:
        run.add("groups", *(name for name in metadata.groups if usual == "all" or name in as_list(usual)))
    take_pip(run, call, [(name, value) for name, value in options if name != "--no-group"])
    run.lists["groups"] = [
        name for name in run.lists.get("groups", ()) if ("--no-group", name) not in options
    ]


def take_pip(run: Run, call: Call, options: Options) -> None:
    """Take all that can be taken, and then refuse the call if there was more."""
    metadata = run.repository.metadata
    options = [
        *options,
        *((name, call.env[variable]) for variable, name in VARIABLES.items() if variable in call.env),
    ]
    indexes = [value for name, value in options if name in INDEXES]
    if is_unknown(options):
        raise Unreadable
    variables = [name for name in call.env if name.startswith(("PIP_", "UV_")) and name not in VARIABLES]
    run.gaps += [f"its installation reads {name}" for name in variables if not IDLE_VARIABLES.fullmatch(name)]
    is_whole = True
    named = []
    for name, value in options:
        if name in ("", "-e", "--editable", "--with", "--from"):
            named.append(_take_requirement(run, call, value))
        elif name in LISTS:
            run.add(LISTS[name], *re.split("[, ]+", value))
        elif name in FILE_KEYS and run.locate(call.folder, value) in run.written:
            run.add(FILE_KEYS[name], *run.written.pop(run.locate(call.folder, value)))
        elif name in ("-r", "--requirement") and value == "pyproject.toml":
            named.append(_take_requirement(run, call, "."))
        elif name in ("-r", "--requirement"):
            run.add("requirements", _locate_file(run, call, value))
        elif name in ("-c", "--constraint"):
            run.install[value] = f"-c {_locate_file(run, call, value)}"
        elif name == "--all-extras":
            run.add("extras", *metadata.extras)
        elif name == "--all-groups":
            run.add("groups", *metadata.groups)
        elif name in ("-p", "--python"):
            take_python(run, value)
        elif name == "--resolution":
            run.settings |= {"resolve": "oldest"} if value.startswith("lowest") else {}
        elif name == "--exclude-newer":
            run.settings["as-of"] = value
        elif name == "--no-build-isolation":
            run.settings["build-isolation"] = False
        elif name == "--torch-backend":
            indexes += [f"{PYTORCH_HOST}/whl/{value}"]
        elif name == "--pre":
            run.install |= {} if PYTORCH_HOST in "".join(indexes) else {name: name}
        elif name == "--no-deps":  # for the project itself, its dependencies are there already
            is_whole &= all(text.startswith(".") for key, text in options if key in ("", "-e", "-r"))
        elif not (IDLE.fullmatch(name) or name in (*INDEXES, *IDLE_WITH_VALUE)):
            is_whole = False
    for index in indexes:
        is_find_links = ("-f", index) in options or ("--find-links", index) in options
        if PYTORCH_HOST in index and is_find_links and not re.search(BUILD, index):
            continue  # a page for all builds, of which only a pin chooses one
        if PYTORCH_HOST in index:
            _take_torch_index(run, index, takes_nightly="torch" in named or ("--pre", "") in options)
        else:
            run.install[index] = f"{'--find-links' if is_find_links else '--extra-index-url'} {index}"
    if not is_whole:
        raise Unreadable


def _locate_file(run: Run, call: Call, path: str) -> str:
    located = run.locate(call.folder, path)
    if not _is_in_repository(run, located):
        raise Unreadable  # the job makes it
    return located


def _is_in_repository(run: Run, located: str) -> bool:
    file = (run.repository.top / run.repository.folder / located).resolve()
    return file.exists() and file.is_relative_to(run.repository.top.resolve())


def _take_requirement(run: Run, call: Call, text: str) -> str:
    """Take a folder, a URL or a named requirement, and return the name of the last kind."""
    if re.fullmatch(r"(git\+)?https?://\S+", text):
        run.install[text] = text
        return ""
    if re.match(r"\.|[\w.-]*/", text):
        path, bracket, extras = text.partition("[")
        located = _locate_file(run, call, path)
        if located == ".":
            run.installs_project = True
            _take_extras(run, re.findall(r"[\w.-]+", extras))
        else:
            run.install[located] = f"./{located}{bracket}{extras}"
        return ""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise Unreadable from None
    name = canonicalize_name(requirement.name)
    exact = re.fullmatch(r"==(\d+\.\d+)(\.\d+|\.\*)?(?:\+(\w+))?", str(requirement.specifier))
    is_pinned = run.install.get(name, text) != text or (
        name == "torch" and run.axes.get("torch", "")[:1].isdigit()
    )
    if (name == "torch" and requirement.marker) or (
        is_pinned and text == name and UPGRADES & set(call.words)
    ):
        raise Unreadable
    if name == canonicalize_name(run.repository.metadata.name):
        if not requirement.url:
            raise Unreadable  # it tests a release, and not the checkout
        run.installs_project = True
        _take_extras(run, list(requirement.extras))
    elif name == "torch" and exact:
        run.axes["torch"] = exact[1] + (exact[2] or ".0").removesuffix(".*")
        if exact[3]:
            _take_torch_index(run, f"/{exact[3]}", takes_nightly=False)
    elif name not in REPLACED_TOOLS and (requirement.specifier or requirement.url or name not in run.install):
        run.install[name] = text
    return name


def _take_extras(run: Run, names: Sequence[str]) -> None:
    """pip passes over an extra that does not exist, while citasks refuses it."""
    declared = run.repository.metadata.table("project", "optional-dependencies")
    known = set(map(canonicalize_name, declared))
    run.add("extras", *(name for name in names if not known or canonicalize_name(name) in known))


def _take_torch_index(run: Run, url: str, *, takes_nightly: bool) -> None:
    build = re.search(BUILD, url)
    if not build or "/test/" in url or ("/nightly/" in url and not takes_nightly):
        raise Unreadable
    run.axes["cuda"] = build[1] or f"{build[2]}.{build[3]}"
    if "/nightly/" in url:
        run.axes["torch"] = "nightly"
    else:
        run.axes.setdefault("torch", "latest")


def check_latest_torch(run: Run) -> None:
    """A build needs a version of torch. `latest` is only right where nothing holds torch back."""
    repository = run.repository
    files = [f"{repository.folder}/{name}" for name in run.lists.get("requirements", ())]
    lines = [run.install.get("torch", ""), *(read_text(repository.top, name) for name in files)]
    text = "\n".join(map(str, [*lines, *repository.metadata.dependencies]))
    bounds = re.findall(
        r"(?:==|<=?|~=) *(\d+(?:\.\d+)*)", " ".join(re.findall(r"(?m)^torch\b[^-;#\n]*", text))
    )
    newest = release_numbers(torch_releases.releases()[-1].version)
    is_limited = any(release_numbers(bound) <= newest for bound in bounds)
    if is_limited and run.axes.get("torch") == "latest":
        del run.axes["torch"]
        run.gaps.append(
            "its torch comes from PyTorch's index, for which the cell needs a `torch` and a `cuda`"
        )
