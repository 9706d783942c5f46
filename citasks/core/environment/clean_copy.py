"""Copies the sources for a build, inside a clone of their repository if the build asks git."""

import os
import re
from dataclasses import replace
from pathlib import Path

from citasks.core.base.git import git
from citasks.core.environment.sources import Sources
from citasks.core.requirements.lines import RequirementLine

# A copy lies this deep, so that a path such as ../../lib, which a build makes absolute, can be traced back.
DEPTH, FILLER = 12, "s"
FOLDER = "citasks-copy"

_USES_GIT = re.compile(
    r"(setuptools|flit).scm|hatch.vcs|versioneer|versioningit|(dynamic|git).versioning|dunamai|GIT_EXECUTABLE"
    r"|[\"'](git[\"' ]|scm[\"']|pbr\b)"
)


def commit(sources: Sources) -> str:
    """Describe the commit and the files that are staged as new, for a build that asks git."""
    return _ask_git(sources, "describe", "--tags", "--long", "--always") + "\0".join(_staged_as_new(sources))


def make(sources: Sources, top: Path) -> Path:
    """Return the copy, which is in `top`."""
    root = sources.root.resolve()
    repository = _ask_git(sources, "rev-parse", "--show-toplevel").strip()
    up = "../" * len(root.relative_to(repository).parts) if repository else ""
    levels = max(name.count("../") for name in (up, *sources.names))
    copy = top.joinpath(*[FILLER] * (DEPTH - levels), *root.parts[len(root.parts) - levels :])
    if not repository:
        sources.copy_to(copy)
        return copy
    clone = Path(os.path.normpath(copy / up))
    clone.parent.mkdir(parents=True, exist_ok=True)
    git(top, "clone", "--quiet", "--shared", "--no-checkout", repository, clone)
    sources.copy_to(copy)
    git(clone, "reset", "--quiet")
    left_out_or_linked = git(clone, "diff", "--name-only", "-z", "--diff-filter=DT")
    git(clone, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=left_out_or_linked)
    git(clone, "add", "--update")
    new_files = "".join(f"{name}\0" for name in _staged_as_new(sources))
    git(copy, "update-index", "--add", "-z", "--stdin", stdin=new_files)
    return copy


def out_of_the_copy(line: RequirementLine, root: Path) -> RequirementLine:
    """Point a requirement in a wheel's metadata from the copy to the folder `root` that it was made of."""
    found = re.search(
        rf"/{FOLDER}((?:/{FILLER}(?![^/])){{,{DEPTH}}})(.*)",
        line.local_path.as_posix() if line.local_path else "",
    )
    if not found:
        return line
    up = "../" * (DEPTH - found[1].count("/"))
    return replace(line, url=(root / up / found[2].lstrip("/")).resolve().as_uri())


def _staged_as_new(sources: Sources) -> list[str]:
    options = ("--cached", "--name-only", "--relative", "--no-renames", "--diff-filter=A", "-z")
    return sorted(set(_ask_git(sources, "diff", *options).split("\0")).intersection(sources.names))


def _ask_git(sources: Sources, *arguments: str) -> str:
    return git(sources.root, *arguments) if _USES_GIT.search(sources.build_script) else ""
