"""Builds a folder's wheel from a new copy at a stable path, and keeps it for those who may share it."""

import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from citasks.core.base import cache, console, files
from citasks.core.environment import clean_copy
from citasks.core.environment.sources import Sources
from citasks.core.environment.wheel_metadata import Wheel, read_wheel

Build = Callable[[Path, Path, Path], None]  # is given the copy, a folder around it, and one for the wheel

OTHER_WHEELS = 3  # that one family keeps, so that with `reuse-wheel` another branch costs nothing


def wheel_of(sources: Sources, family: str, key: str, build: Build, held: ExitStack) -> Wheel:
    """Return the wheel of these sources. `key` stands for all else that decides it.

    The builds of one `family` take turns at one path, by which a compiler's cache knows their files.
    """
    name = f"{family}-{files.digest(key, sources.fingerprint, clean_copy.commit(sources))}"
    with cache.open_entry("wheels", name, held) as entry:
        stamp = entry.read()
        with suppress(KeyError, TypeError, OSError):
            if files.sha256_of(entry.path / stamp["file"]) == stamp["sha256"]:
                return read_wheel(entry.path / stamp["file"])
        entry.clear()
        with cache.open_entry("builds", family, doing=f"building {sources.root.name}") as place:
            place.clear()
            work = place.path / clean_copy.FOLDER
            (work / "out").mkdir(parents=True)
            copy = clean_copy.make(sources, work)
            was_edited = Sources(sources.root, sources.names).fingerprint != sources.fingerprint
            started = time.monotonic()
            try:
                build(copy, place.path, work / "out")
            except BaseException:
                place.clear()
                raise
            shutil.move(work / "out", entry.path)
        path = next(entry.path.glob("*.whl"))
        console.say(f"built {path.name} in {time.monotonic() - started:.1f} s")
        if not was_edited:  # otherwise it is not what its name says, and serves only this cell
            entry.write({"file": path.name, "sha256": files.sha256_of(path)})
        held.enter_context(ThreadPoolExecutor(1)).submit(_remove_leftovers, family, entry)
        return read_wheel(path)


def _remove_leftovers(family: str, newest: cache.Entry) -> None:
    """Remove the copy and old wheels. The run need not wait for that, and pruning makes up for a failure."""
    cache.remove("builds", family)
    cache.keep_newest("wheels", f"{family}-", OTHER_WHEELS, besides=newest)
