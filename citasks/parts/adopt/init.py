"""The steps of `citasks init`, and the small files that it writes beside the vendored folder."""

import re
from pathlib import Path

from citasks.core.base import console, host
from citasks.core.base.errors import UsageError
from citasks.core.base.git import git, repository_of, top_of
from citasks.parts.adopt import marks, pinning, vendoring
from citasks.parts.adopt.draft import write_draft
from citasks.parts.adopt.edits import Edits
from citasks.parts.adopt.exclusions import keep_out_of_tools
from citasks.parts.adopt.pipelines import check_provider, write_pipeline
from citasks.parts.adopt.survey import read_metadata, survey
from citasks.parts.adopt.wheel_exclusion import keep_out_of_wheel

NOXFILE = """\
import sys
from pathlib import Path

# --doctest-modules imports this file too.
if "pytest" not in sys.modules:
    if sys.hexversion < 0x030A0000:
        sys.exit("citasks needs nox on Python 3.10 or later. `python3 -m citasks nox` brings both.")
    sys.path.insert(0, str(Path(__file__).parent))
    from citasks.sessions import register

    register(Path(__file__).parent)
"""
TASKS = """\
import sys
from pathlib import Path

# --doctest-modules imports this file too.
if "pytest" not in sys.modules:
    from citasks.tasks import namespace

    ns = namespace(Path(__file__).parent, globals())
"""


def adopt(
    root: Path,
    *,
    provider: str,
    upgrade: bool,
    force: bool,
    dry_run: bool,
    spec: str = "",
    one_file: bool = False,
) -> None:
    check_provider(provider)
    edits = Edits(root, dry_run)
    metadata = read_metadata(root)
    found = survey(root, metadata)
    if found.is_only_a_parent and not upgrade:
        console.say(
            f"To do: This folder has no package and no tests. Run init in: {', '.join(found.children)}"
        )
        return
    provide_citasks(edits, spec, one_file=one_file, upgrade=upgrade, force=force)
    write_fronts(edits)
    ignore_outputs(edits)
    keep_out_of_wheel(edits, metadata, found.package)
    next_step = "Now run:\n  python3 -m citasks nox"
    is_configured = "citasks" in metadata.table("tool")
    verdicts = ""
    if is_configured:
        edits.tell("keep [tool.citasks] as it is")
    else:
        draft = write_draft(edits, metadata, found)
        next_step += draft.arguments
        verdicts = draft.verdicts
        provider = provider or draft.provider
    pipeline_step = write_pipeline(edits, provider) if provider else ""
    keep_out_of_tools(edits, metadata)
    ask_to_add_ignored(edits)
    if is_configured and provider:
        next_step = ('Deal with each "To do" above. ' if edits.left_to_do else "") + pipeline_step
    for request in edits.left_to_do:
        console.say(f"\nTo do: {request}".rstrip())
    if verdicts:
        console.say(f"\nYour workflows' jobs:\n{verdicts}")
    console.say("\nNothing was changed." if dry_run else f"\n{next_step}")


def provide_citasks(edits: Edits, spec: str, *, one_file: bool, upgrade: bool, force: bool) -> None:
    """Vendor citasks as a folder or a wheel, or pin it to `spec`. An upgrade takes the other form away."""
    if spec and one_file:
        raise UsageError("--one-file packs this citasks, and --from names another.", "Give one of them.")
    root = edits.root
    requirements = requirements_file(edits)
    is_vendored = vendoring.is_vendored(root)
    is_pinned = pinning.is_pinned(root)
    if (is_vendored or is_pinned) and not upgrade:
        if spec or (one_file and not any((root / "citasks").glob("*.whl"))):
            raise UsageError("This project has citasks already.", "Add --upgrade to replace it with the pin.")
        if is_vendored and not (root / requirements).exists():
            write_requirements(edits, requirements, "")
        return
    if not (spec or one_file):
        vendoring.refuse_self_upgrade(root)
    if is_vendored and not force:
        vendoring.refuse_local_edits(root)
    if is_pinned and not force:
        pinning.refuse_local_edits(edits, requirements)
    if spec:
        write_requirements(edits, requirements, pinning.pin(edits, spec))
    elif one_file:
        write_requirements(edits, requirements, pinning.pin_own_wheel(edits))
    else:
        vendoring.vendor(edits)
        pinning.unpin(edits)
        write_requirements(edits, requirements, "")


def write_fronts(edits: Edits) -> None:
    for name, text, sign in (
        ("noxfile.py", NOXFILE, "citasks.sessions"),
        ("tasks.py", TASKS, "citasks.tasks"),
    ):
        if name == "tasks.py" and (edits.root / "tasks").is_dir():
            edits.tell(
                "leave out tasks.py, which would clash with tasks/; `python3 -m citasks TASK` needs none"
            )
        elif not (edits.root / name).exists():
            edits.create(name, marks.unlinted(marks.unmeasured(text)))
        elif sign not in edits.read(name):
            edits.ask(f"Your {name} was kept. To have ours beside your own, add at its end:", text)


def requirements_file(edits: Edits) -> str:
    usual, hidden = "requirements/citasks.txt", ".citasks-requirements.txt"
    # Some setup.py files turn every file in requirements/ into an extra of the wheel.
    setup_py = edits.read("setup.py")
    lists_folder = "requirements" in setup_py.lower() and re.search(r"(glob|listdir|iterdir)\(", setup_py)
    fitting = hidden if lists_folder or (edits.root / "requirements").is_file() else usual
    return next((name for name in (usual, hidden) if (edits.root / name).exists()), fitting)


def write_requirements(edits: Edits, name: str, pins: str) -> None:
    """Write the pins, or else include the vendored list. The user's own lines in the file stay."""
    wanted = pins or f"-r {'../' * name.count('/')}citasks/resources/tested-versions.txt\n"
    ours = [line for line in edits.read(name).splitlines(keepends=True) if re.search(pinning.OUR_LINE, line)]
    if not (edits.root / name).exists():
        why = "# For running nox and invoke by hand. `python3 -m citasks` needs nothing installed."
        edits.create(name, f"{why}\n{wanted}")
    elif ours and "".join(ours).split() != wanted.split():
        edits.replace(name, {**dict.fromkeys(ours, ""), ours[0]: wanted}, "update citasks' dependencies")


def ignore_outputs(edits: Edits) -> None:
    ignored = {line.strip().strip("/") for line in edits.read(".gitignore").splitlines()}
    outputs = ("test-reports", ".nox", "__pycache__", "*.egg-info")  # --editable makes the last
    missing = [f"{name}/" for name in outputs if name not in ignored]
    if missing:
        edits.append(".gitignore", "\n".join(missing) + "\n", ", ".join(missing))


def ask_to_add_ignored(edits: Edits) -> None:
    """Name the new files that a rule such as `*.txt` would keep out of the commit, and so out of CI."""
    if top_of(edits.root) != repository_of(edits.root).resolve():
        return
    # With the index, git would pass over an upgraded folder, though it ignores the new files in it.
    found = git(edits.root, "check-ignore", "--no-index", "-z", "--stdin", stdin="\0".join(edits.created))
    if ignored := found.split("\0")[:-1]:
        bytecode = [":!*.pyc"] if "citasks/" in ignored else []
        edits.ask(
            "Git ignores some of the new files. Add them to your commit with:",
            host.spell_command(["git", "add", "--force", *ignored, *bytecode]),
        )
