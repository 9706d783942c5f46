"""Small wheels, a torch among them, and a package index on loopback that serves them."""

import base64
import datetime
import functools
import hashlib
import importlib.util
import io
import json
import py_compile
import re
import tempfile
import textwrap
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from urllib.parse import quote, unquote

from packaging.requirements import Requirement

TORCH = """
from torch import version
from torch.version import __version__

class Tensor:
    def numpy(self):
        import numpy
        if numpy.__version__ >= "2" and __version__ < "2.3":
            raise RuntimeError("Numpy is not available")

def zeros(size):
    return Tensor()

def ones(size, device):
    import os
    if "GPU_WORKS" not in os.environ:
        raise RuntimeError("CUDA error: no kernel image is available")
    return type("Sum", (), {"__add__": lambda self, other: self, "item": lambda self: 2})()

class _C:
    _cuda_getArchFlags = lambda: "sm_70 sm_80" if version.cuda else "gfx906 gfx908" if version.hip else None
"""

# A build backend that needs nothing from an index, and packs the folder `pkg`.
BACKEND = """
import os, pathlib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = "pkg-1.0-py3-none-any.whl"
    headers = pathlib.Path("METADATA").read_text() if os.path.exists("METADATA") else ""
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for file in pathlib.Path("pkg").rglob("*.*"):
            wheel.write(file)
        info = "pkg-1.0.dist-info/"
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: pkg\\nVersion: 1.0\\n" + headers)
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(info + "RECORD", "".join(each + ",,\\n" for each in wheel.namelist()))
    return name
"""
BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def wheel(folder, name, version, requires=(), files=None, tag="py3-none-any"):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    members = {
        f"{module}/__init__.py": f"__version__ = {version!r}\n",
        **(files or {}),
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    rows = (f"{member},,{len(textwrap.dedent(content).encode())}\n" for member, content in members.items())
    members[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, textwrap.dedent(content))
    return path


def nightly(release, days_ago=0):
    return f"{release}.dev{datetime.date.today() - datetime.timedelta(days_ago):%Y%m%d}"


def torch_files(version, cuda=None, hip=None):
    facts = f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = {hip!r}\n"
    return {"torch/__init__.py": TORCH, "torch/version.py": facts}


class Index:
    """Serves any number of indexes, each under a path of its own. `simple` is the default one."""

    def __init__(self, folder):
        self.folder = folder
        self.requests = []
        self.dates = {}
        self.unlisted = set()  # files that can be downloaded, and are on no page
        self.login = ""
        self.statuses = {}  # of paths that fail
        handler = type("Handler", (_Handler,), {"index": self})
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def url(self, path="simple"):
        return f"http://{self.host}/{path}"

    def add(self, name, version, *requires, at="simple", date="2020-01-01", **options):
        path = wheel(self.folder / at / name, name, version, requires, **options)
        self.dates[path.name] = date
        return path

    def add_torch(self, version, *requires, cuda=None, hip=None, **options):
        return self.add("torch", version, *requires, files=torch_files(version, cuda, hip), **options)


UNUSED = re.compile(r"\.pyc$|^\.\./|^pygments/lexers/(?!(__init__|_mapping|python|diff|special)\.py)")


def publish_installed(index, name):
    """Put an installed package on the index, with what it needs, so that a test needs no other index."""
    installed = metadata.distribution(name)
    path = index.add(name, installed.version)
    path.write_bytes(_repacked(name))
    for needed in map(Requirement, installed.requires or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            publish_installed(index, needed.name)


@functools.cache
def _repacked(name):
    """A wheel of an installed package. It has bytecode, or each new environment would compile it again."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel, tempfile.TemporaryDirectory() as scratch:
        for file in metadata.distribution(name).files:
            if UNUSED.search(str(file)):
                continue
            wheel.writestr(str(file), "" if file.name == "RECORD" else file.read_binary())
            if file.suffix == ".py":
                by_hash = py_compile.PycInvalidationMode.CHECKED_HASH
                compiled = py_compile.compile(
                    file.locate(), f"{scratch}/module.pyc", invalidation_mode=by_hash
                )
                wheel.write(compiled, importlib.util.cache_from_source(file))
    return content.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.index
        index.requests.append(self.path)
        path = index.folder / unquote(self.path.partition("?")[0]).strip("/")
        expected = "Basic " + base64.b64encode(index.login.encode()).decode()
        if index.login and self.path.startswith("/private") and self.headers["Authorization"] != expected:
            self._answer(401)
        elif self.path in index.statuses:
            self._answer(index.statuses[self.path])
        elif path.is_file():
            self._answer(200, path.read_bytes(), "application/octet-stream")
        elif not path.is_dir():
            self._answer(404)
        elif "json" in self.headers.get("Accept", ""):
            listed = [self._describe(file) for file in self._listed(path)]
            page = {"meta": {"api-version": "1.1"}, "name": path.name, "files": listed}
            self._answer(200, json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json")
        else:
            links = (f'<a href="{quote(file.name)}">{file.name}</a>' for file in self._listed(path))
            self._answer(200, "\n".join(links).encode())

    do_HEAD = do_GET

    def _listed(self, folder):
        return sorted(file for file in folder.iterdir() if file.name not in self.index.unlisted)

    def _describe(self, file):
        return {
            "filename": file.name,
            "url": quote(file.name),
            "hashes": {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()},
            "upload-time": f"{self.index.dates[file.name]}T12:00:00Z",
        }

    def _answer(self, status, body=b"", kind="text/html"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if self.path.endswith((".whl", ".tar.gz")) and status == 200:
            self.send_header("Cache-Control", "max-age=31536000, immutable, public")
        self.send_header("WWW-Authenticate", 'Basic realm="private"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
