"""Packs citasks' files as a wheel, with no build tool. The same files give the same bytes on any machine."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping

from citasks.core.base.version import VERSION

NAME = f"citasks-{VERSION}-py3-none-any.whl"
INFO = f"citasks-{VERSION}.dist-info"
WHEEL = "Wheel-Version: 1.0\nGenerator: citasks\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
ENTRY_POINTS = "[console_scripts]\ncitasks = citasks.__main__:installed\n"
UNIX = 3  # zip's number for the system that wrote a member
PLAIN_FILE = 0o100644


def pack(contents: Mapping[str, bytes]) -> bytes:
    """Return the wheel of the files of the folder `citasks`.

    It is not compressed, as zlib's builds differ in their output. Git then also stores an upgrade as a delta.
    """
    members = {f"citasks/{name}": content for name, content in sorted(contents.items())}
    members[f"{INFO}/METADATA"] = _spell_metadata(contents["resources/dependencies.txt"].decode()).encode()
    members[f"{INFO}/WHEEL"] = WHEEL.encode()
    members[f"{INFO}/entry_points.txt"] = ENTRY_POINTS.encode()
    members[f"{INFO}/RECORD"] = _spell_record(members).encode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.create_system = UNIX
            member.external_attr = PLAIN_FILE << 16
            archive.writestr(member, content)
    return wheel.getvalue()


def _spell_metadata(dependencies: str) -> str:
    lines = ["Metadata-Version: 2.1", "Name: citasks", f"Version: {VERSION}", "Requires-Python: >=3.10"]
    lines += [f"Requires-Dist: {line}" for line in dependencies.splitlines() if line[:1].isalpha()]
    return "\n".join(lines) + "\n"


def _spell_record(members: Mapping[str, bytes]) -> str:
    rows = []
    for name, content in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        rows.append(f"{name},sha256={digest},{len(content)}\n")
    return "".join([*rows, f"{INFO}/RECORD,,\n"])
