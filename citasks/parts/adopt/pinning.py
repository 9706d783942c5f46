"""`init --from` and `--one-file`: writes a citasks.py that unpacks one exact version of citasks."""

import hashlib
import json
import re
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from citasks.adopt import stub
from citasks.core.base import files, host, network
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.git import git
from citasks.parts.adopt import marks, own_wheel, vendoring
from citasks.parts.adopt.edits import Edits, read_if_there

FILE = "citasks.py"
SEAL = "# Tells local edits from what init wrote: "
PIN = "  # tested with citasks"
OUR_LINE = rf"^-r (\.\./)?citasks/resources/tested-versions\.txt|{PIN}"
SOURCES = ("adopt/stub.py", "resources/dependencies.txt", "resources/tested-versions.txt")
FORMS = "Give a wheel's path or URL, citasks==VERSION, or git+URL with an optional @REFERENCE."


def is_pinned(root: Path) -> bool:
    if (root / FILE).exists() and "citasks-pinned-" not in read_if_there(root / FILE):
        raise CitasksError(f"{root / FILE} exists and is not a pin of citasks.", "Move it away.")
    return (root / FILE).exists()


def pin(edits: Edits, spec: str) -> str:
    """Write citasks.py, and return the lines for the requirements file. Both come from the pinned version."""
    with tempfile.TemporaryDirectory() as folder:
        spec = _spell_exactly(edits, spec, Path(folder))
        try:
            archive = stub.download(spec, edits.root, Path(folder))
            with zipfile.ZipFile(archive) as package:
                contents = {name: package.read(f"citasks/{name}") for name in SOURCES}
        except (KeyError, zipfile.BadZipFile):
            raise UsageError(f"{spec} holds no version of citasks that can be pinned.", FORMS) from None
        except stub.FAILURES as error:
            raise CitasksError(f"Cannot get {spec}: {error}") from None
        sha256 = "" if spec.startswith("git+") else files.sha256_of(archive)
    has_folder = vendoring.is_vendored(edits.root) or any((edits.root / "citasks").glob("*.whl"))
    pins = _write_pin(edits, spec, sha256, contents)
    if has_folder:
        edits.tell("remove citasks/")
    if not edits.dry_run:
        vendoring.remove(edits.root)
    return pins


def pin_own_wheel(edits: Edits) -> str:
    """Vendor this citasks as one wheel and pin that. Return the lines for the requirements file."""
    contents = vendoring.read_own_files()
    wheel = own_wheel.pack(contents)
    vendoring.vendor_wheel(edits, wheel)
    return _write_pin(edits, f"./citasks/{own_wheel.NAME}", hashlib.sha256(wheel).hexdigest(), contents)


def _write_pin(edits: Edits, spec: str, sha256: str, contents: Mapping[str, bytes]) -> str:
    source, wanted, tested = (contents[name].decode().replace("\r\n", "\n") for name in SOURCES)
    source = source.replace('SPEC = ""\nSHA256 = ""', f'SPEC = {json.dumps(spec)}\nSHA256 = "{sha256}"')
    source = marks.unlinted(marks.unmeasured(source))
    names = re.findall(r"(?m)^[\w-]+", wanted)
    pins = "".join(f"{line}{PIN}\n" for line in tested.splitlines() if line.partition("==")[0] in names)
    edits.tell(f"write {FILE}, which pins {spec}")
    edits.created.append(FILE)
    if not edits.dry_run:
        files.write_text(edits.root / FILE, f"{source}{SEAL}{_compute_seal(source, pins)}\n")
    return pins


def unpin(edits: Edits) -> None:
    if is_pinned(edits.root):
        edits.tell(f"remove {FILE}")
        if not edits.dry_run:
            (edits.root / FILE).unlink()


def refuse_local_edits(edits: Edits, requirements: str) -> None:
    source, _, seal = edits.read(FILE).partition(SEAL)
    if seal.strip() != _compute_seal(source, edits.read(requirements)):
        raise CitasksError(
            f"{FILE}, or one of citasks' pins in {requirements}, was edited.",
            "Keep your changes elsewhere, then upgrade with --force.",
        )


def _compute_seal(source: str, requirements: str) -> str:
    return files.digest(source.splitlines(), [line for line in requirements.splitlines() if PIN in line])


def _spell_exactly(edits: Edits, spec: str, scratch: Path) -> str:
    """Spell `spec` so that it names the same files on any machine and any day."""
    spec = re.sub(r"^citasks\s*@\s*", "", spec.strip())
    address = urlsplit(spec)
    if address.password or address.query or (address.username and address.scheme != "git+ssh"):
        raise UsageError(
            "The URL holds a login or a query, which would be committed.",
            "Leave the login to git's credential helper, or to pip's index settings with citasks==VERSION.",
        )
    if address.scheme.startswith("git+"):
        return _pin_to_commit(spec.partition("#")[0], scratch / "references")
    if re.fullmatch(r"citasks==[\w.+!]+", spec) or address.scheme in ("http", "https"):
        return spec
    wheel = Path(host.path_in_url(spec) if address.scheme == "file" else spec).expanduser().resolve()
    if not wheel.is_file():
        raise UsageError(f"--from got {spec!r}, which is no file, URL or exact version.", FORMS)
    if wheel.is_relative_to(edits.root / "citasks"):
        raise UsageError(
            "--from got a file in citasks/, which a pin replaces.", "Move it elsewhere, or use --one-file."
        )
    if not wheel.is_relative_to(edits.root) or git(edits.root, "check-ignore", wheel):
        edits.ask(
            "Git will not bring the wheel to other machines. Commit it in the project, and pin that:",
            f"python3 -m citasks init --upgrade --from wheels/{wheel.name}",
        )
    return f"./{wheel.relative_to(edits.root).as_posix()}" if wheel.is_relative_to(edits.root) else str(wheel)


def _pin_to_commit(spec: str, clone: Path) -> str:
    if network.is_off():
        raise UsageError("A git URL is pinned with a network.", "Unset CITASKS_OFFLINE and CITASKS_BUNDLE.")
    reference = urlsplit(spec).path.partition("@")[2]
    url = spec.removeprefix("git+").removesuffix(f"@{reference}")
    git(clone.parent, "clone", "-q", "--bare", "--", url, clone, check=True)
    commit = git(
        clone.parent, f"--git-dir={clone}", "rev-parse", "--verify", f"{reference or 'HEAD'}^{{commit}}"
    )
    if not commit:
        raise UsageError(f"{url} has no branch, tag or commit {reference!r}.", FORMS)
    return f"git+{url}@{commit.strip()}"
