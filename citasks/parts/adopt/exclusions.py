"""Keeps our files from the tools that no mark of ours can reach: pre-commit, sdist backends and coverage."""

import json
import re
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from citasks.core.base import host
from citasks.core.base.files import parse_toml, read_toml, toml_pairs
from citasks.parts.adopt.edits import Edits
from citasks.parts.adopt.survey import Metadata

PRE_COMMIT = ".pre-commit-config.yaml"
TOML_FORMATTERS = r"(?m)^[ -]*id: *(pyproject-fmt|taplo(?:-format)?|toml-sort(?:-fix)?|pretty-format-toml)\s"
# A top-level `exclude` up to the end of its pattern, in the two spellings that can safely be extended.
ONE_LINE = re.compile(
    r"""(?m)^exclude: +(?:(['"])|(?=[\w^(.]))[^#\r\n]+?(?=(?(1)\1) *(?: #.*)?\r?$)(?!.*\n +[^\s#])"""
)
VERBOSE_BLOCK = re.compile(r"(?m)^exclude: +[|>]-?\r?\n( +)\(\?x\).*(?:\s*\n\1.*)*(?<!\r)")
# These backends pack whatever git does not ignore, unless that table has an `exclude`.
SDIST_TABLES = {
    "hatchling": "tool.hatch.build.targets.sdist",
    "scikit_build_core": "tool.scikit-build.sdist",
    "maturin": "tool.maturin",
}
MAY_MATCH_OURS = r"/?(\*|requirements|\.github)"  # the start of a pattern in hatch's `include`
IN_SDIST = "Your source distribution (sdist) would hold citasks' files."


def keep_out_of_tools(edits: Edits, metadata: Metadata) -> None:
    # Both forms are named, so that a move between them needs no second edit.
    forms = ("citasks/", "citasks.py")
    shared = ("pyproject.toml", "setup.cfg", ".gitignore")
    ours = [*forms, *(name for name in edits.created if name not in forms + shared)]
    _exclude_in_pre_commit(edits, ours, gains_table="citasks" not in metadata.table("tool"))
    ours = [name for name in ours if (edits.root / name).resolve().is_relative_to(edits.root)]
    _exclude_from_sdist(edits, metadata, ours)
    _omit_from_coverage(edits, ours)


def _exclude_in_pre_commit(edits: Edits, ours: list[str], *, gains_table: bool) -> None:
    """Extend the top-level `exclude`. The file is at git's root, which may be above the project."""
    folders = (edits.root, *edits.root.parents)
    top = next((folder for folder in folders if (folder / ".git").exists()), edits.root)
    name = host.relative_path(top / PRE_COMMIT, edits.root)
    text = edits.read(name)
    if not text:
        return
    formatter = re.search(TOML_FORMATTERS, text)
    if gains_table and formatter:
        command = f"pre-commit run {formatter[1]} --files pyproject.toml"
        edits.ask("Your hook has its own layout for [tool.citasks]. Apply it before you commit:", command)
    paths = [
        host.relative_path(edits.root / path, top) + ("/" if path.endswith("/") else "$") for path in ours
    ]
    if paths[0] in text:
        return
    # Without backslashes, the pattern reads the same in each of YAML's kinds of quotes.
    pattern = "^(" + "|".join(re.sub(r"[^\w/$-]", r"[\g<0>]", path) for path in paths) + ")"
    one_line, verbose = ONE_LINE.search(text), VERBOSE_BLOCK.search(text)
    is_plain = re.search(r"(?m)^repos:", text) and not re.search(r"(?m)^(\W?exclude\W|\.\.\.)", text)
    if is_plain:
        edits.append(name, f"exclude: {pattern}\n", "an exclusion")
    elif one_line:
        edits.replace(name, {one_line[0]: f"{one_line[0]}|{pattern}"}, "extend `exclude`")
    elif verbose and not (verbose[0].split()[1].startswith(">") and "#" in verbose[0]):
        edits.replace(name, {verbose[0]: f"{verbose[0]}\n{verbose[1]}|{pattern}"}, "extend `exclude`")
    else:
        edits.ask(
            f"Your hooks would check citasks' files. In {name}, add to the top-level `exclude`:", pattern
        )


def _exclude_from_sdist(edits: Edits, metadata: Metadata, ours: list[str]) -> None:
    backend = (metadata.table("build-system", "build-backend") or "setuptools").partition(".")[0]
    if backend in ("setuptools", "pbr") and metadata.is_buildable:
        _exclude_in_manifest(edits, ours)
    elif backend in SDIST_TABLES:
        _exclude_in_table(edits, metadata, SDIST_TABLES[backend], ours)
    elif backend == "mesonpy" and "citasks" not in edits.read(".gitattributes"):
        lines = "\n".join(f"/{name.rstrip('/')} export-ignore" for name in ours)
        edits.ask(f"{IN_SDIST} In .gitattributes, add these lines, which `git archive` obeys too:", lines)


def _exclude_in_manifest(edits: Edits, ours: list[str]) -> None:
    manifest = edits.read("MANIFEST.in")
    settings = "".join(map(edits.read, ("pyproject.toml", "setup.cfg", "setup.py")))
    goes_by_git = re.search(r"setuptools[-_]scm|use_scm_version|\bpbr\b|check-manifest", settings)
    samples = [
        *ours[1:],
        "citasks/a.py",
        *(f"citasks/a/a.{kind}" for kind in ["txt", "json", "yml", "js", "css", "html"]),
    ]
    if "citasks" not in manifest and (goes_by_git or any(_is_included(name, manifest) for name in samples)):
        names = " ".join([*ours[1:], *([] if manifest else ["MANIFEST.in"])])
        edits.append("MANIFEST.in", f"prune citasks\nexclude {names}\n", "an exclusion")


def _is_included(name: str, manifest: str) -> bool:
    for words in map(str.split, manifest.splitlines()):
        if len(words) < 2:
            continue
        command, first, *rest = words
        folder = "" if Path(first) == Path() else f"{Path(first)}/"
        patterns = {
            "include": [
                glob for glob in (first, *rest) if "**" in glob or glob.count("/") == name.count("/")
            ],
            "global-include": [f"*{glob}" for glob in (first, *rest)],
            "recursive-include": [f"{folder}*{glob}" for glob in rest],
            "graft": [f"{folder}*"],
        }
        if any(fnmatch(name, pattern) for pattern in patterns.get(command, [])):
            return True
    return False


def _exclude_in_table(edits: Edits, metadata: Metadata, table: str, ours: list[str]) -> None:
    """Add an `exclude` to the sdist's table. If the project has one already, show the line to write."""
    is_hatch = "hatch" in table
    name = "pyproject.toml"
    if is_hatch and "[build" in edits.read("hatch.toml"):  # it takes the place of [tool.hatch.build]
        name, table = "hatch.toml", table.removeprefix("tool.hatch.")
        metadata = replace(metadata, pyproject=read_toml(edits.root / name))
    of_sdist = metadata.table(*table.split("."))
    # hatch takes each key that the sdist's table lacks from the table for all targets.
    settings = {**metadata.table(*table.removesuffix(".targets.sdist").split(".")), **of_sdist}
    included = [glob for key in ("include", "only-include", "packages") for glob in settings.get(key, [])]
    is_narrow = is_hatch and included and not any(re.match(MAY_MATCH_OURS, glob) for glob in included)
    if is_narrow or "citasks" in str(settings.get("exclude")):
        return
    line = toml_pairs({"exclude": [*settings.get("exclude", ()), *(f"/{path}" for path in ours)]}).strip()
    header = f"[{table}]"
    text = edits.read(name)
    is_new_table = _is_toml(f"{text}\n{header}\n")
    may_edit = name == "pyproject.toml" and "exclude" not in settings
    if may_edit and header in text.splitlines():
        edits.insert(name, header, line)
    elif may_edit and is_new_table:
        edits.append(name, f"{header}\n{line}\n", "an exclusion")
    elif is_new_table:
        edits.ask(f"{IN_SDIST} At the end of {name}, add these lines:", f"{header}\n{line}")
    else:
        while "." in table and f"[{table}]" not in text:  # its keys are dotted ones of an outer table
            table, _, inner = table.rpartition(".")
            line = f"{inner}.{line}"
        verb = "replace `exclude` with" if "exclude" in of_sdist else "add"
        edits.ask(f"{IN_SDIST} In {name}, under [{table}], {verb} this line:", line)


def _is_toml(text: str) -> bool:
    try:
        parse_toml(text)
    except ValueError:
        return False
    return True


def _omit_from_coverage(edits: Edits, ours: list[str]) -> None:
    """Ask for an `omit` where the settings walk into the folder, or switch `pragma: no cover` off."""
    if "noxfile.py" not in ours:
        return
    for name in (".coveragerc", "setup.cfg", "tox.ini", "pyproject.toml"):
        text = edits.read(name)
        is_narrow = re.search(r"""(?m)^(run\.)?source(_pkgs)?\s*=[\s\["']*\w""", text)
        has_no_pragma = "exclude_lines" in text and not re.search("(?i)pragma", text)
        if not is_narrow and (has_no_pragma or re.search(r"(?i)include_namespace_packages\s*=\s*true", text)):
            patterns = ["citasks/*", *(path for path in ours if path.endswith(".py"))]
            line = json.dumps(patterns) if name.endswith(".toml") else ", ".join(patterns)
            edits.ask(
                f"coverage would count citasks' files. In {name}, omit them from the run:", f"omit = {line}"
            )
