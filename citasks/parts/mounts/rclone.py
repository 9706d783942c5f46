"""Mounts SMB, S3 and Azure blobs through rclone and FUSE, which need neither root nor a kernel driver."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from citasks.core.base import masking, process
from citasks.core.base.errors import CitasksError
from citasks.parts.data import tokens
from citasks.parts.mounts.keys import Mount

TYPE = "fuse.rclone"
REMOTE = "citasks"
INSTALL = "Install rclone (1.60 or newer) and fuse3."

Settings = dict[str, str]


def command(mount: Mount, source: str, target: Path) -> list[str]:
    """Spell the mount command. The source becomes the device's name, so that the mount table shows it."""
    access = [] if mount.writable else ["--read-only"]  # no write cache, which an unmount would strand
    daemon = ["--daemon", "--daemon-wait", f"{mount.timeout:g}s"]
    return [
        "rclone",
        "mount",
        _spell_remote(mount),
        str(target),
        "--devname",
        source,
        *access,
        *daemon,
        *_spell_flags(mount),
    ]


def attach(mount: Mount, source: str, target: Path) -> None:
    if not shutil.which("rclone"):
        also = ' For via = "kernel", install cifs-utils.' if mount.protocol == "smb" else ""
        raise CitasksError(f"The mount {mount.name} needs rclone, which is not on PATH.", INSTALL + also)
    secret = masking.read_secret(mount.secret_env) if mount.secret_env else ""
    settings = {"smb": _smb_settings, "s3": _s3_settings, "blob": _blob_settings}[mount.protocol](
        mount, secret
    )
    env = _daemon_variables(settings)
    # The daemon would hide why it cannot log in, so ask in the foreground first.
    listing = [
        "rclone",
        "lsd",
        _spell_remote(mount),
        "--retries",
        "1",
        "--low-level-retries",
        "1",
        *_spell_flags(mount),
    ]
    advice = f"{tokens.expiry(secret.lstrip('?'))} Check `source`, `user` and the secret.".strip()
    process.run(listing, timeout=mount.timeout, env=env, next_step=advice)
    target.mkdir(parents=True, exist_ok=True)
    process.run(
        command(mount, source, target),
        timeout=mount.timeout + 5,
        cwd=Path("/"),
        env=env,
        daemon=True,
        next_step="Install fuse3, and check that you may use /dev/fuse and write to the target.",
    )


def detach(mount: Mount, target: Path, *, lazy: bool = False) -> None:
    program = "fusermount3" if shutil.which("fusermount3") else "fusermount"
    next_step = f"End what is still using it: `fuser -vm {target}` lists that."
    process.run([program, "-uz" if lazy else "-u", target], timeout=mount.timeout, next_step=next_step)


def _smb_settings(mount: Mount, secret: str) -> Settings:
    domain, _, user = (mount.account or "guest").rpartition("\\")
    settings = {"type": "smb", "host": mount.source.split("/")[2], "user": user, "domain": domain}
    if secret:
        obscured = process.run(["rclone", "obscure", "-"], timeout=mount.timeout, stdin=secret).stdout.strip()
        masking.add_secret(obscured)  # it is easily reversed
        settings["pass"] = obscured
    return {**settings, "port": str(mount.port or "")}


def _s3_settings(mount: Mount, secret: str) -> Settings:
    server = {"provider": "Other", "endpoint": mount.endpoint} if mount.endpoint else {"provider": "AWS"}
    return {"type": "s3", **server, "access_key_id": mount.user or "", "secret_access_key": secret}


def _blob_settings(mount: Mount, secret: str) -> Settings:
    service, path = _split_blob_source(mount.source)
    if secret and "sig=" not in secret:
        raise CitasksError(
            f"The variable {mount.secret_env} holds no SAS token.",
            "Give one that may read and list the container. An account key does not serve.",
        )
    return {"type": "azureblob", "sas_url": f"{service}/{path.partition('/')[0]}?{secret.lstrip('?')}"}


def _split_blob_source(source: str) -> tuple[str, str]:
    """Split a source into the service's address and the path from the container on.

    After an IP address, the first segment of the path is the account, which belongs to the service.
    """
    address = urlsplit(source)
    service, path = f"{address.scheme}://{address.netloc}", unquote(address.path).strip("/")
    if re.fullmatch(r"[\d.]+", address.hostname or ""):
        account, _, path = path.partition("/")
        service += f"/{account}"
    return service, path


def _spell_remote(mount: Mount) -> str:
    if mount.protocol == "blob":
        return f"{REMOTE}:{_split_blob_source(mount.source)[1]}"
    server_and_path = mount.source.partition("//")[2].rstrip("/")
    return f"{REMOTE}:{server_and_path if mount.protocol == 's3' else server_and_path.partition('/')[2]}"


def _spell_flags(mount: Mount) -> list[str]:
    return ["--config", os.devnull, *mount.rclone_flags]


def _daemon_variables(settings: Settings) -> dict[str, str]:
    """Return the daemon's variables. It outlives us, so it gets none of the secrets that it does not need."""
    env = {name: value for name, value in os.environ.items() if value.strip() not in masking.secrets()}
    return env | {f"RCLONE_CONFIG_{REMOTE}_{key}".upper(): value for key, value in settings.items() if value}
