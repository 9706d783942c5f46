"""Reads the kernel's table of mounts. That never touches a mount, so a dead server cannot block it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

MOUNTINFO = Path("/proc/self/mountinfo")


@dataclass(frozen=True)
class Mounted:
    id: str
    parent: str
    target: str
    type: str
    source: str
    writable: bool

    def __str__(self) -> str:
        return f"{self.source} ({self.type}, {'writable' if self.writable else 'read-only'})"


def at(target: Path) -> Mounted | None:
    return visible_at(target, os.fsdecode(MOUNTINFO.read_bytes())) if MOUNTINFO.exists() else None


def has_mount_in(folder: Path) -> bool:
    """Say whether something is mounted at or below `folder`, so that deleting it would empty the source."""
    if not MOUNTINFO.exists():  # this way misses a bind mount, which only Linux has
        return any(os.path.ismount(parent) for parent, _, _ in os.walk(folder))
    real_folder = folder.parent.resolve() / folder.name
    lines = os.fsdecode(MOUNTINFO.read_bytes()).split("\n")
    return any(Path(_parse(line).target).is_relative_to(real_folder) for line in lines if line)


def visible_at(target: Path, mountinfo: str) -> Mounted | None:
    """Find the topmost of the mounts that are stacked on `target`, which is the parent of no other."""
    stack = [
        mount for mount in map(_parse, filter(None, mountinfo.split("\n"))) if mount.target == str(target)
    ]
    covered = {mount.parent for mount in stack if mount.parent != mount.id}
    return next((mount for mount in reversed(stack) if mount.id not in covered), None)


def _parse(line: str) -> Mounted:
    fields = [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field) for field in line.split(" ")]
    kind, source, shared_options = fields[fields.index("-", 6) + 1 :][:3]
    writable = "ro" not in [*fields[5].split(","), *shared_options.split(",")]
    return Mounted(fields[0], fields[1], fields[4], kind, source, writable)
