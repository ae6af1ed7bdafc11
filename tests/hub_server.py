"""A model hub on loopback. It answers the three requests that the hub's client makes for a snapshot."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

API = re.compile(r"/api/models/(?P<name>.+?)(?:/(?P<what>tree|revision)/(?P<revision>\w+))?")
FILE = re.compile(r"/(?P<name>.+?)/resolve/(?P<revision>\w+)/(?P<file>.+)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.revisions, self.withheld, self.requests = f"http://127.0.0.1:{self.server_port}", {}, set(), 0

    def upload(self, name, folder):
        """Make the folder's files the model's main branch, and return their commit."""
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.*")}
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[name, "main"] = self.revisions[name, commit] = commit, files
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        path = unquote(urlparse(self.path).path)
        asked = (API.fullmatch(path) or FILE.fullmatch(path) or API.match("/api/models/none")).groupdict()
        commit, files = self.server.revisions.get((asked["name"], asked["revision"] or "main"), (None, None))
        if not commit:
            return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if (file := asked.get("file")) in self.server.withheld:
            return self.reply(400, b"{}", {})
        if file:
            return self.reply(200, files[file], {"X-Repo-Commit": commit, "ETag": f'"{blob(files[file])}"'})
        tree = [{"type": "file", "path": name, "size": len(data), "oid": blob(data)} for name, data in files.items()]
        about = {"id": asked["name"], "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return self.reply(200, json.dumps(tree if asked["what"] == "tree" else about).encode(), {})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def blob(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
