"""Keeps the wheels that were built from folders. It patches one where it can, and builds where it must."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

from citasks import cache, console, files
from citasks.environment import clean_copy
from citasks.environment.sources import Sources
from citasks.environment.wheel_inputs import Inputs, watch_build
from citasks.environment.wheel_metadata import Wheel, read_wheel
from citasks.environment.wheel_patch import write_patched
from citasks.temporary import temporary_folder

Build = Callable[[Path, Path], None]  # builds a wheel from the first folder into the second

OTHER_BUILDS = 3  # that one folder and key keep, so that going back to another branch costs nothing
OTHER_PATCHED = 1


def wheel_of(sources: Sources, key: str, build: Build, held: ExitStack) -> Wheel:
    """Return the wheel of these sources. `key` stands for all else that decides it."""
    key, script = files.digest(key), files.digest(sources.build_script, clean_copy.commit(sources))
    family = f"{key}-{files.digest(sources.root)[:8]}"
    candidates = cache.stamped("wheels", f"{key}-*-built-{script}-*")  # another checkout's serves too
    name = next((each.path.name for each in candidates if _patches(each, sources) is not None), "")
    name = (
        name or f"{family}-built-{script}-{files.digest(sources.names, *map(sources.state, sources.names))}"
    )
    with cache.open_entry("wheels", name, held) as entry:
        patches, wheel = _patches(entry, sources), _intact(entry)
        if patches is None or wheel is None:
            entry.clear()
            patches, wheel = {}, _build_into(entry, build, sources)
            cache.keep_newest("wheels", f"{family}-built-", OTHER_BUILDS, besides=entry)
    return _patched(wheel, patches, sources, family, held) if patches else wheel


def _patches(entry: cache.Entry, sources: Sources) -> dict[str, str] | None:
    with suppress(KeyError, TypeError, AttributeError):  # the stamp is missing or damaged
        return Inputs(**entry.read()["inputs"]).patches_for(sources)
    return None


def _intact(entry: cache.Entry) -> Wheel | None:
    """Return the entry's wheel, unless it is damaged. It is read whole only if its size or time differ."""
    stamp = entry.read()
    with suppress(KeyError, TypeError, OSError):
        path = entry.path / stamp["file"]
        if stamp["signature"] != files.signature(path):
            if stamp["sha256"] != files.sha256_of(path):
                return None
            entry.write({**stamp, "signature": files.signature(path)})
        return read_wheel(path, stamp["origin"])
    return None


def _stamp(entry: cache.Entry, wheel: Wheel, **facts: object) -> None:
    file = {"file": wheel.path.name, "signature": files.signature(wheel.path)}
    entry.write({**file, "fingerprint": wheel.fingerprint, "origin": wheel.origin, **facts})


def _build_into(entry: cache.Entry, build: Build, sources: Sources) -> Wheel:
    for name in sources.names:
        sources.state(name)  # as it is before the copy
    with temporary_folder() as folder:
        copy, git_index = clean_copy.make(sources, folder)
        was_edited = sources.were_edited(sources.names)

        def build_copy() -> Path:
            build(copy, folder / "out")
            return next((folder / "out").glob("*.whl"))

        console.say("building the wheel")
        inputs = watch_build(sources, copy, git_index, build_copy)
        shutil.move(folder / "out", entry.path)
    path = next(entry.path.glob("*.whl"))
    wheel = read_wheel(path)
    console.say(f"built {path.name}")
    if not was_edited:  # otherwise it is not what its stamp would say, and serves only this run
        _stamp(entry, wheel, sha256=files.sha256_of(path), inputs=asdict(inputs))
    return wheel


def _patched(
    built: Wheel, patches: Mapping[str, str], sources: Sources, family: str, held: ExitStack
) -> Wheel:
    fingerprint = files.digest(
        built.origin, {member: sources.state(name) for member, name in patches.items()}
    )
    with cache.open_entry("wheels", f"{family}-patched-{fingerprint}", held) as entry:
        if wheel := _intact(entry):
            return wheel
        entry.clear()
        entry.path.mkdir()
        path, contents = entry.path / built.path.name, {}
        for member, name in patches.items():
            with suppress(FileNotFoundError):
                contents[member] = (sources.root / name).read_bytes()
        write_patched(built.path, contents, path)
        cache.keep_newest("wheels", f"{family}-patched-", OTHER_PATCHED, besides=entry)
        if sources.were_edited(patches.values()):
            return read_wheel(path, built.origin)
        wheel = read_wheel(path, built.origin)
        _stamp(entry, wheel)  # with no hash, as patching again is quicker than taking one
        return wheel
