"""Stands in for citasks: fetches the pinned version into the cache, once, and runs or imports that.

To change the pin, run `python3 -m citasks init --upgrade --from SPEC`. Any Python 3.6 can run this file.
"""

import hashlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

SPEC = ""
SHA256 = ""
BUNDLE = os.path.expanduser(os.getenv("CITASKS_BUNDLE", ""))
FAILURES = (OSError, subprocess.CalledProcessError)


def download(spec: str, root: Path, folder: Path) -> Path:
    archive, pip = folder / "citasks.zip", [sys.executable, "-m", "pip"]
    if not re.match(r"citasks==|git\+|https?://", spec):
        return root / spec
    if BUNDLE or os.getenv("CITASKS_OFFLINE", "").lower() not in ("", "0", "false", "no", "off"):
        raise OSError("the network is off, and neither the cache nor a bundle has it")
    if spec.startswith("git+"):
        url, _, commit = spec[4:].rpartition("@")
        subprocess.check_call(["git", "clone", "-q", "--bare", "--", url, folder / "git"])
        subprocess.check_call(["git", f"--git-dir={folder}/git", "archive", "-o", archive, commit, "citasks"])
    elif spec.startswith("citasks=="):
        settings = subprocess.check_output([*pip, "config", "list"])
        if not re.search(rb"\.(index-url=(?!.*//pypi\.org)|no-index=)", settings):
            raise OSError("it is not on the public index, so set PIP_INDEX_URL to the one that has it")
        options = ["-q", "--no-deps", "--only-binary=:all:", "--python-version=3.10"]
        subprocess.check_call([*pip, "download", *options, "-d", folder, spec], stdout=sys.stderr)
        return next(folder.glob("*.whl"))
    else:
        from urllib.request import urlopen

        archive.write_bytes(urlopen(spec, timeout=60).read())
    return archive


def provide() -> Path:
    name = "citasks-pinned-" + (SHA256 or SPEC.rpartition("@")[2])[:16]
    if sys.platform == "win32":
        caches, user = os.environ["LOCALAPPDATA"], 0
    else:
        caches = "~/Library/Caches" if sys.platform == "darwin" else os.getenv("XDG_CACHE_HOME") or "~/.cache"
        user = os.geteuid()
    cache = Path(os.getenv("CITASKS_CACHE") or f"{caches}/citasks", f"pinned-{user}").expanduser()
    for place in filter(None, [os.getenv("CITASKS_PINNED"), BUNDLE and BUNDLE + "/launcher", cache]):
        if Path(place, name, "citasks/__main__.py").is_file():
            return Path(place, name, "citasks").absolute()
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        archive = download(SPEC, Path(__file__).parent, Path(folder))
        if SHA256 and hashlib.sha256(archive.read_bytes()).hexdigest() != SHA256:
            raise OSError("its checksum is not the pinned one")
        shutil.unpack_archive(str(archive), Path(folder, name), "zip")
        with suppress(OSError):  # another run was faster
            Path(folder, name).rename(cache / name)
    return (cache / name / "citasks").absolute()


if __name__ in ("__main__", "citasks") and "pytest" not in sys.modules:
    try:
        __path__ = [str(provide())]  # makes this module the package
    except FAILURES as error:
        sys.exit(f"error: cannot get the pinned citasks, {SPEC}: {error}")
    if __name__ == "__main__":
        runpy.run_path(__path__[0] + "/__main__.py", run_name="__main__")
