"""Says whether the network may be used, and which bundle serves in its place."""

import os
from pathlib import Path

from citasks.core.base.errors import CitasksError, UsageError

MANIFEST = "bundle.json"


class NoNetwork(CitasksError):
    """A server cannot be reached. What the cache holds may still serve."""


def is_off() -> bool:
    is_asked = os.environ.get("CITASKS_OFFLINE", "").lower() not in ("", "0", "false", "no", "off")
    return is_asked or bool(os.environ.get("CITASKS_BUNDLE"))


def bundle() -> Path | None:
    """Return the folder that CITASKS_BUNDLE names."""
    named = os.environ.get("CITASKS_BUNDLE")
    if not named:
        return None
    folder = Path(named).expanduser().absolute()
    if not (folder / MANIFEST).is_file():
        raise UsageError(
            f"CITASKS_BUNDLE names {folder}, which has no {MANIFEST}.",
            "Name the folder into which the bundle was written, and copy all of it.",
        )
    return folder


def advice() -> str:
    """Word the next step for something that is missing while the network is off."""
    if os.environ.get("CITASKS_BUNDLE"):
        return "Make the bundle again from this checkout, on a host like this one that has a network."
    return (
        "Run `python3 -m citasks nox --install-only` once with a network, "
        "or unset CITASKS_OFFLINE, or bring a bundle."
    )
