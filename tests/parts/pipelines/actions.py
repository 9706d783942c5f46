"""Stands in for GitHub's actions under act, which has no network here. Usage: actions.py NAME

The inputs are JSON in INPUTS. Artifacts and caches are folders in STORE.
"""

import fnmatch
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

STORE = Path(os.environ.get("STORE", ""))
INPUTS = {
    "actions/checkout": ["fetch-depth", "submodules", "persist-credentials"],
    "actions/cache/restore": ["path", "key", "restore-keys", "enableCrossOsArchive"],
    "actions/cache/save": ["path", "key"],
    "actions/upload-artifact": ["name", "path", "if-no-files-found", "overwrite", "include-hidden-files"],
    "actions/download-artifact": ["pattern", "path"],
    "codecov/codecov-action": ["files", "disable_search", "token"],
}


def checkout(given):
    assert given["persist-credentials"] == "false", "the tests could read the token"
    origin, commit = f"file://{os.environ['ORIGIN']}", os.environ["GITHUB_SHA"]
    extent = ["+refs/heads/*:refs/remotes/origin/*"] if given["fetch-depth"] == "0" else ["--depth=1"]
    for command in (["init", "-q"], ["fetch", "-q", origin, commit, *extent], ["checkout", "-q", commit]):
        subprocess.run(["git", *command], check=True)


def restore(given):
    """Keys are prefixes, and the newest match counts."""
    newest_first = sorted((STORE / "caches").glob("*"), key=os.path.getmtime, reverse=True)
    prefixes = filter(None, [given["key"], given["restore-keys"]])
    found = next(
        (entry for prefix in prefixes for entry in newest_first if entry.name.startswith(prefix)), None
    )
    for number, path in enumerate(given["path"].splitlines() if found else ()):
        if (found / str(number)).exists():
            shutil.copytree(found / str(number), Path(path).expanduser(), dirs_exist_ok=True)


def save(given):
    for number, path in enumerate(given["path"].splitlines()):
        target = STORE / "caches" / given["key"] / str(number)
        if Path(path).expanduser().is_dir() and not target.exists():
            shutil.copytree(Path(path).expanduser(), target)


def upload(given):
    source, target = Path(given["path"]), STORE / "artifacts" / given["name"]
    assert given["overwrite"] == "true" or not target.exists()
    shutil.rmtree(target, ignore_errors=True)
    if source.is_dir() and not fnmatch.fnmatch(given["name"], os.environ.get("LOST", "")):
        hidden = None if given["include-hidden-files"] == "true" else shutil.ignore_patterns(".*")
        shutil.copytree(source, target, ignore=hidden)
    elif source.is_file():
        target.mkdir(parents=True)
        shutil.copy(source, target)


def download(given):
    """A single artifact gets no folder of its own."""
    found = list((STORE / "artifacts").glob(given["pattern"]))
    for artifact in found:
        shutil.copytree(artifact, Path(given["path"], artifact.name if found[1:] else ""), dirs_exist_ok=True)


def codecov(given):
    shutil.copy(given["files"], STORE / f"codecov-{given['token']}")


if __name__ == "__main__":
    os.chdir(os.environ["GITHUB_WORKSPACE"])
    act = dict(zip(INPUTS, [checkout, restore, save, upload, download, codecov], strict=True))[sys.argv[1]]
    act({name: str(value) for name, value in json.loads(os.environ["INPUTS"]).items()})
