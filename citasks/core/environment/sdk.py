"""Unpacks a vendor's SDK once, finds its wheels, and sources its scripts."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from citasks.core.base import cache, console, files, process
from citasks.core.base.errors import CitasksError
from citasks.core.config.settings import Sdk
from citasks.core.config.variables import require

# Inherited, it makes Poplar's script change nothing and still succeed.
GUARDS = ("POPLAR_SDK_ENABLED",)
SHELL_OWN = ("_", "SHLVL", "PWD", "OLDPWD", "SHELLOPTS")

# No `set -u`, which PopART's script does not survive. A script sees no arguments, and cannot change our list.
_SOURCE = """
set +eu
readonly -a citasks_scripts=("$@")
set --
for citasks_script in "${citasks_scripts[@]}"; do
    source "$citasks_script" >&2 || echo "ERROR: $citasks_script ended with status $?" >&2
    set +eu
done
command -p env -0
"""


def sdk_variables(root: Path, sdk: Sdk | None, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` as the SDK's scripts leave them."""
    with ExitStack() as held:
        return enabled(unpacked_folder(root, sdk, held), sdk, variables)


def unpacked_folder(root: Path, sdk: Sdk | None, held: ExitStack) -> Path:
    """Return the SDK's folder, unpacking its archive the first time."""
    if sdk is None:
        return root
    archive = files.one_match(root, require(sdk.archive, "sdk.archive"), "sdk.archive")
    if archive.is_dir():
        return archive
    status = archive.stat()
    with cache.open_entry("sdks", files.digest(archive, status.st_size, status.st_mtime_ns), held) as entry:
        names = entry.read().get("files")
        if names is None or not all(files.has_content(entry.path / name) for name in names):
            from citasks.core.archives.unpack import unpack

            entry.clear()
            console.say(f"unpacking {archive.name}")
            unpack(archive, entry.path / "sdk")
            filled = (path for path in entry.path.rglob("*") if path.is_file() and path.stat().st_size)
            entry.write({"files": [str(path.relative_to(entry.path)) for path in filled]})
    return entry.path / "sdk"


def enabled(folder: Path, sdk: Sdk | None, variables: Mapping[str, str]) -> dict[str, str]:
    if sdk is None or not sdk.source:
        return dict(variables)
    scripts = [_find_inside(folder, pattern, "sdk.source") for pattern in sdk.source]
    return sourced(scripts, {name: value for name, value in variables.items() if name not in GUARDS})


def wheels(folder: Path, sdk: Sdk | None) -> list[Path]:
    return [_find_inside(folder, pattern, "sdk.wheels") for pattern in sdk.wheels] if sdk else []


def sourced(scripts: Sequence[Path], variables: Mapping[str, str], *, strict: bool = True) -> dict[str, str]:
    """Return the variables after bash has sourced `scripts` in turn.

    If `strict`, none may report an error.
    """
    completed = process.run(
        ["bash", "-c", _SOURCE, "bash", *scripts], env=variables, timeout=300, check=False
    )
    refused = strict and any(line.startswith("ERROR:") for line in completed.stderr.splitlines())
    if not completed.ok or refused or not completed.stdout:  # stdout is the environment: never show it
        raise CitasksError(
            f"Sourcing {', '.join(map(str, scripts))} failed.\n{completed.stderr.strip()}".strip(),
            "Try it in bash. Each script must be listed once, and must neither fail nor call `exit`.",
        )
    after = dict(pair.split("=", 1) for pair in completed.stdout.split("\0") if "=" in pair)
    kept = {name: variables[name] for name in SHELL_OWN if name in variables}
    return {**{name: value for name, value in after.items() if name not in SHELL_OWN}, **kept}


def _find_inside(folder: Path, pattern: str, key: str) -> Path:
    """Find a file in the SDK.

    A glob may leave out the archive's top folder, whose name nobody can predict.
    """
    pattern = require(pattern, key)
    nested = not files.matching(folder, pattern) and files.matching(folder, f"*/{pattern}")
    return files.one_match(folder, f"*/{pattern}" if nested else pattern, key)
