"""Makes a symbolic link to a local folder, which is the one mount that needs no privilege."""

from pathlib import Path

from citasks.parts.mounts.keys import Mount


def command(mount: Mount, source: str, target: Path) -> list[str]:
    return ["ln", "-s", source, str(target)]


def attach(mount: Mount, source: str, target: Path) -> None:
    if target.is_dir():
        target.rmdir()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.symlink_to(source)


def detach(mount: Mount, target: Path, *, lazy: bool = False) -> None:
    target.unlink()
