"""A Hub on loopback with one model, which speaks as much of the protocol as huggingface_hub needs."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

MODEL = "acme/tiny"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # each one's files
        self.refs = {}
        self.requests = []
        self.refusals = 0  # how many further requests get a 429
        self.cuts_transfers = False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def push(self, weights, *refs):
        commit = hashlib.sha1(weights.encode()).hexdigest()
        self.commits[commit] = {"config.json": b"{}", "weights.bin": weights.encode(), "other/big.h5": b"big"}
        self.refs |= dict.fromkeys(["main", commit, *refs], commit)
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if MODEL not in path:
            return self._answer(404, b"")
        hub.requests.append(self)
        if hub.refusals:
            hub.refusals -= 1
            return self._answer(429, b"", {"Retry-After": "0"})
        action, revision, *name = path.partition(f"{MODEL}/")[2].split("/")
        if revision not in hub.refs:
            return self._answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        commit = hub.refs[revision]
        files = hub.commits[commit]
        if action == "resolve":
            content = files["/".join(name)]
            headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
            return self._answer(200, content, headers, is_cut=hub.cuts_transfers and name == ["weights.bin"])
        listing = [
            {"type": "file", "path": name, "rfilename": name, "size": len(content), "oid": commit}
            for name, content in files.items()
        ]
        answer = listing if action == "tree" else {"id": MODEL, "sha": commit, "siblings": listing}
        return self._answer(200, json.dumps(answer).encode())

    def do_HEAD(self):
        self.do_GET()

    def _answer(self, status, body, headers=None, *, is_cut=False):
        self.send_response(status)
        if is_cut and self.command == "GET":
            body = body[:2]  # as from a proxy that gives no length, so that only the size can tell
        else:
            self.send_header("Content-Length", len(body))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *arguments):
        pass
