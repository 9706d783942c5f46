"""Writes the workflows, and tells a file that citasks wrote from one that somebody else did."""

import re
from pathlib import Path

from citasks.core.base import console, files, ownership
from citasks.core.base.errors import CitasksError
from citasks.core.config.model import Project
from citasks.parts.pipelines.workflow import Workflows

HEADER = "# `python3 -m citasks pipeline` writes this file from [tool.citasks].\n# Checksum: "
COMMAND = "python3 -m citasks pipeline"


def sign(text: str) -> str:
    return f"{HEADER}{_checksum(text)}\n{text}"


def is_current(path: Path, text: str) -> bool:
    return _checksum(_read(path)) == _checksum(text and sign(text))


def check_workflows(project: Project) -> None:
    workflows = Workflows.of(project.root)
    for name, text in workflows.spell(project).items():
        if not is_current(workflows.top / name, text):
            _refuse_if_not_ours(workflows.top, name)
            raise CitasksError(f"{name} is out of date.", f"Run `{COMMAND}`, and commit what it writes.")
    console.say(f"{workflows.main} is up to date.")


def write_workflows(project: Project, *, force: bool) -> None:
    workflows = Workflows.of(project.root)
    texts = workflows.spell(project)
    outdated = {name: text for name, text in texts.items() if not is_current(workflows.top / name, text)}
    for name in () if force else outdated:
        _refuse_if_not_ours(workflows.top, name)
    for name, text in outdated.items():
        path = workflows.top / name
        if not _is_ours(path):
            ownership.set_aside(path)
        if text:
            files.write_text(path, sign(text))
        else:
            path.unlink(missing_ok=True)
        console.say(f"{'Wrote' if text else 'Removed'} {name}.")
    if not outdated:
        console.say(f"{workflows.main} is up to date.")


def _refuse_if_not_ours(top: Path, name: str) -> None:
    if not _is_ours(top / name):
        raise CitasksError(
            f"{name} was edited, or was not written by `pipeline`.",
            f"Say in [tool.citasks] what you added to it. Then `{COMMAND} --force` replaces it.",
        )


def _is_ours(path: Path) -> bool:
    checksum, _, body = _read(path).removeprefix(HEADER).partition("\n")
    return not path.exists() or checksum == _checksum(body)


def _read(path: Path) -> str:
    return files.decode(path.read_bytes()).replace("\r\n", "\n") if path.is_file() else ""


def _checksum(text: str) -> str:
    """Pass over the actions' versions, which Dependabot and the like keep up to date."""
    return files.digest(re.sub(r"(?m)^( *(?:- )?uses: [\w./-]+)@.*", r"\1", text))
