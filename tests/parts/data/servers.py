"""Servers on loopback: a web server that misbehaves on request, Samba and Azurite."""

import base64
import hashlib
import hmac
import io
import os
import signal
import socket
import subprocess
import tarfile
import threading
import time
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import requests

from tests.parts.remote.services import free_port
from tests.workspace import wait_until


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members, compression=""):
    """A value is a file's bytes, or the attributes of another kind of member."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, value in members.items():
            entry = tarfile.TarInfo(name)
            content = value if isinstance(value, bytes) else b""
            entry.size = len(content)
            for attribute, setting in ({} if isinstance(value, bytes) else value).items():
                setattr(entry, attribute, setting)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        with suppress(ConnectionError):
            (self.server.script.pop(0) if self.server.script else Handler.serve)(self)

    def serve(self, stop_after=None, honour_if_range=True):
        body = self.server.body
        etag = self.server.etag_form and self.server.etag_form.format(hashlib.sha256(body).hexdigest())
        headers = {"ETag": etag} if etag else {}
        headers |= {"Content-Encoding": self.server.encoding} if self.server.encoding else {}
        if etag and self.headers["If-None-Match"] == etag:
            return self.answer(304, headers)
        start = 0
        if self.headers["Range"] and (self.headers["If-Range"] == etag or not honour_if_range):
            start = int(self.headers["Range"][len("bytes=") : -1])
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        if start >= len(body) > 0:
            return self.answer(416)
        headers["Content-Length"] = len(body) - start
        return self.answer(206 if start else 200, headers, body[start:][:stop_after])

    def answer(self, status, headers=None, body=b""):
        self.status = status
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        for start in range(0, len(body), 1 << 16):
            self.wfile.write(body[start : start + (1 << 16)])
            time.sleep(self.server.pause)

    def log_message(self, *arguments):
        pass


class Web(ThreadingHTTPServer):
    """Serves `body` at every path. Functions in `script` answer the next requests in its place."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.body, self.etag_form, self.pause = b"", '"{}"', 0
        self.script, self.requests, self.encoding = [], [], ""
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def statuses(self):
        return [request.status for request in self.requests]

    def stop(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *error):
        self.stop()


@contextmanager
def running(command, port, folder):
    def listens():
        assert server.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
    try:
        wait_until(listens)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.communicate()


@contextmanager
def samba(folder, password):
    """Shares `folder`/share as `data` with the user root. Yields the port."""
    port = free_port()
    places = (
        "private dir",
        "lock directory",
        "state directory",
        "cache directory",
        "pid directory",
        "ncalrpc dir",
    )
    lines = ["[global]", f"smb ports = {port}", "interfaces = 127.0.0.1", "bind interfaces only = yes"]
    lines += [
        "disable netbios = yes",
        "load printers = no",
        "disable spoolss = yes",
        f"log file = {folder}/smb.log",
    ]
    lines += [f"{place} = {folder}" for place in places]
    lines += ["[data]", f"path = {folder}/share", "read only = no"]
    (folder / "share").mkdir()
    (folder / "smb.conf").write_text("\n".join(lines) + "\n")
    add_user = ["pdbedit", "-s", "smb.conf", "-a", "-t", "-u", "root"]
    subprocess.run(
        add_user, cwd=folder, input=f"{password}\n" * 2, text=True, check=True, capture_output=True
    )
    with running(["smbd", "-s", f"{folder}/smb.conf", "--foreground", "--no-process-group"], port, folder):
        yield port


class Azurite:
    account = "citasks"
    key = base64.b64encode(b"the key of an account that exists only in these tests").decode()

    def __init__(self, port):
        self.container = f"http://127.0.0.1:{port}/{self.account}/data"

    def token(self, expiry="2999-01-01T00:00:00Z", permissions="rl"):
        """An account SAS, signed as Azure's REST reference says for this version."""
        fields = {"sp": permissions, "ss": "b", "srt": "sco", "st": "", "se": expiry, "sip": "", "spr": ""}
        fields["sv"] = "2019-12-12"
        signed = "\n".join([self.account, *fields.values(), ""])
        signature = base64.b64encode(hmac.digest(base64.b64decode(self.key), signed.encode(), "sha256"))
        return urlencode({**{name: value for name, value in fields.items() if value}, "sig": signature})

    def put(self, name, content):
        token = self.token(permissions="rwcl")
        requests.put(f"{self.container}?restype=container&{token}", timeout=60)
        headers = {"x-ms-blob-type": "BlockBlob"}
        requests.put(
            f"{self.container}/{name}?{token}", content, headers=headers, timeout=60
        ).raise_for_status()
        return f"{self.container}/{name}"


@contextmanager
def azurite(folder):
    port = free_port()
    command = ["env", f"AZURITE_ACCOUNTS={Azurite.account}:{Azurite.key}", "azurite-blob", "--silent"]
    command += [
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        str(port),
        "--disableTelemetry",
        "--inMemoryPersistence",
    ]
    with running(command, port, folder):
        yield Azurite(port)
