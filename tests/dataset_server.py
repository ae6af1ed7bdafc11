"""A hub of data sets on loopback. It answers the requests that `datasets.load_dataset` makes for files at the top."""

import json
import re
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

from hub_server import Handler, blob

COMMIT = "1" * 40
ADDRESS = re.compile(r"(?:/api)?/datasets/(?P<name>[^/]+/[^/]+)(?:/(?P<what>[\w-]+)/[^/]+/?(?P<file>.*))?")


class DatasetHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), DatasetHandler)
        self.url, self.files = f"http://127.0.0.1:{self.server_port}", {}

    def upload(self, name, files):
        self.files[name] = files


class DatasetHandler(Handler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        asked = ADDRESS.fullmatch(unquote(urlparse(self.path).path))
        if not asked or (files := self.server.files.get(asked["name"])) is None:
            return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if asked["file"] and asked["file"] not in files:
            return self.reply(404, b"{}", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        if asked["what"] == "resolve":
            data = files[asked["file"]]
            return self.reply(200, data, {"X-Repo-Commit": COMMIT, "ETag": f'"{blob(data)}"'})
        names = parse_qs(body).get("paths", files)
        tree = [
            {"type": "file", "path": name, "size": len(files[name]), "oid": blob(files[name])}
            for name in names
            if name in files
        ]
        about = {"id": asked["name"], "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        return self.reply(200, json.dumps(tree if asked["what"] in ("tree", "paths-info") else about).encode(), {})

    do_HEAD = do_POST = do_GET
