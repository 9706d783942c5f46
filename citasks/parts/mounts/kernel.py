"""Makes SMB, NFS and bind mounts, which the kernel makes and only root may ask for."""

import os
import re
import shutil
from pathlib import Path

from citasks.core.base import masking, process
from citasks.core.base.errors import CitasksError
from citasks.parts.mounts.keys import Mount

AZURE_SMB = ("serverino", "nosharesock", "actimeo=30", "mfsymlinks")
AZURE_NFS = ("vers=4", "minorversion=1", "sec=sys")
NEXT_STEPS = {
    r"sudo:|start sudo": (
        'Run as root, or use via = "rclone". Or allow `mount`, `umount`, `mkdir` and '
        "`env PASSWD_FD=0 mount.cifs` through sudo without a password."
    ),
    r"error\(13\)": (
        "Check the user and the secret, and that the server admits this host over encrypted SMB. "
        "On Azure, check the storage firewall, and that key access is allowed."
    ),
    r"error\(2\)": "Check the share's name.",
    r"error\(11[1235]\)|suitable address": "Check that the server is up, and that TCP port 445 is open.",
    r"error\(19\)|not supported by|unknown filesystem": 'Load the driver, or for SMB use via = "rclone".',
    r"mount\.cifs": "Install cifs-utils, and check `source` and `options`.",
    r"-t nfs": "Install nfs-common, and check `source`, `options` and that the export admits this host.",
}


def can_mount_smb(mount: Mount) -> bool:
    def succeeds(*arguments: str) -> bool:
        return (
            bool(_find_program(arguments[0]))
            and process.run(arguments, timeout=mount.timeout, check=False).ok
        )

    helper = _find_program("mount.cifs")
    if not helper:
        return False
    is_loaded = "cifs" in Path("/proc/filesystems").read_text().split()
    if not is_loaded and not succeeds(_find_program("modprobe") or "modprobe", "--dry-run", "cifs"):
        return False
    return os.geteuid() == 0 or succeeds("sudo", "-n", "env", "PASSWD_FD=0", helper, "-V")


def command(mount: Mount, source: str, target: Path) -> list[str]:
    options = ["rw" if mount.writable else "ro", "nosuid", "nodev"]
    if mount.protocol == "bind":
        return _as_root("mount", "--bind", source, str(target), "-o", ",".join(options))
    if mount.port:
        options.append(f"port={mount.port}")
    is_azure = ".file.core." in source
    if mount.protocol == "nfs":
        options += [*(AZURE_NFS if is_azure else ()), *mount.options]
        return _as_root("mount", "-t", "nfs", source, str(target), "-o", ",".join(options))
    options += [f"uid={os.getuid()}", f"gid={os.getgid()}", *(AZURE_SMB if is_azure else ())]
    if mount.account:
        options.append(f"username={mount.account}")
    if not mount.secret_env and not re.search(r"\b(cred\w*|sec)=", ",".join(mount.options)):
        options.append("guest")  # or it would ask for a password
    # The password comes on standard input, which sudo passes on, unlike variables and other descriptors.
    helper = [_find_program("mount.cifs") or "mount.cifs", source, str(target)]
    start = ["env", "PASSWD_FD=0"] if mount.secret_env else []
    return _as_root(*start, *helper, "-o", ",".join([*options, *mount.options]))


def attach(mount: Mount, source: str, target: Path) -> None:
    secret = masking.read_secret(mount.secret_env) if mount.secret_env else ""
    try:
        target.mkdir(parents=True, exist_ok=True)
    except PermissionError:
        _run_mount_command(mount, _as_root("mkdir", "-p", str(target)))
    _run_mount_command(mount, command(mount, source, target), secret)


def detach(mount: Mount, target: Path, *, lazy: bool = False) -> None:
    next_step = f"End what is still using it: `fuser -vm {target}` lists that."
    options = ["-l"] if lazy else []
    process.run(_as_root("umount", *options, str(target)), timeout=mount.timeout, next_step=next_step)


def _run_mount_command(mount: Mount, arguments: list[str], secret: str = "") -> None:
    # mount.cifs would prefer PASSWD to the descriptor.
    env = {name: value for name, value in os.environ.items() if name not in ("PASSWD", mount.secret_env)}
    try:
        process.run(arguments, timeout=mount.timeout, env=env, stdin=secret)
    except CitasksError as error:
        fitting = (step for pattern, step in NEXT_STEPS.items() if re.search(pattern, error.cause))
        raise CitasksError(error.cause, next(fitting, "Check that this host allows mounts.")) from None


def _as_root(*arguments: str) -> list[str]:
    return list(arguments) if os.geteuid() == 0 else ["sudo", "-n", *arguments]


def _find_program(program: str) -> str | None:
    """Find a program, also in the sbin folders, which an ordinary user's PATH often lacks."""
    return shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
