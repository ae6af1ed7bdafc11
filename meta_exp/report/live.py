"""The dashboard as a local web page that follows its runs.

`/` is the page, `/content` has the parts that have changed, which the page asks for every second, and `/md`, `/tex` and
`/csv` are its exports. No request names a file, so nothing but the report can be served. Every request must carry the
token of the printed address, which keeps out the machine's other users, and other sites in the same browser.
"""

import secrets
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.report.collect import Found, Omission, Reader, find_folders
from meta_exp.report.model import build_model
from meta_exp.report.page import EXPORTS, Report, build_report
from meta_exp.report.wording import Names

LOOPBACK = "127.0.0.1"
KEPT_VERSIONS = 4  # A page whose version is older gets every part.


class LiveServer(ThreadingHTTPServer):
    def __init__(self, paths: Sequence[Path], port: int, names: Mapping[str, str] | None = None) -> None:
        """Port 0 takes any free port. The folders must exist, but needn't hold a run yet."""
        self.paths, self.token = paths, secrets.token_hex(24)
        self._names, self._reader = Names(names), Reader()
        self.reports: dict[str, Report] = {}  # by their versions, the newest first
        self._folders: list[Found] = []
        self._building = threading.Lock()
        find_folders(paths)  # refuses a path that isn't a folder, before the port is taken
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except OSError as error:
            raise UsageError(
                f"--port {port} can't be used ({error.strerror}). Name another, or leave it out to get a free one."
            ) from error

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.server_port}/?token={self.token}"

    def latest(self) -> tuple[str, Report]:
        """The report and its version. It is built again only when a run's files have changed."""
        with self._building:
            folders = find_folders(self.paths)
            if not self.reports or folders != self._folders:
                earlier = next(iter(self.reports.values()), None)
                model = build_model(
                    self.paths, self._reader.read(folders), self._names, earlier.model if earlier else None
                )
                if unused := name_some(map(repr, self._names.unused)):  # A run that has yet to start may use them.
                    notice = Omission(Path("--name"), f"Nothing is shown as {unused} so far, so it isn't renamed.")
                    model = replace(model, omissions=[*model.omissions, notice])
                report = build_report(model, earlier)
                self.reports = dict([(f'"{secrets.token_hex(8)}"', report), *self.reports.items()][:KEPT_VERSIONS])
                self._folders = folders
            return next(iter(self.reports.items()))

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a tab that closes in mid-answer is no fault
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: LiveServer

    def do_GET(self) -> None:
        route, _, query = self.path.partition("?")
        token = parse_qs(query).get("token", [""])[0]
        # Another site can point its own name at 127.0.0.1. Any port is fine, as an SSH tunnel may change it.
        is_local = self.headers.get("Host", "").rsplit(":", 1)[0] in (LOOPBACK, "localhost")
        if not (is_local and secrets.compare_digest(token.encode(), self.server.token.encode())):
            return self._answer(HTTPStatus.FORBIDDEN, "Open the address that meta-report printed, with its token.")
        if route[1:] not in ("", "content", *EXPORTS):
            return self._answer(HTTPStatus.NOT_FOUND, "There is no such page.")
        try:
            version, report = self.server.latest()
        except (UsageError, OSError) as error:  # a folder was moved or deleted
            return self._answer(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        if route == "/":
            return self._answer(HTTPStatus.OK, report.html(version), version, "text/html")
        if route != "/content":
            return self._answer(HTTPStatus.OK, report.export(route[1:]))
        if (known := self.headers.get("If-None-Match", "")) == version:
            return self._answer(HTTPStatus.NOT_MODIFIED, "", version)
        return self._answer(HTTPStatus.OK, report.changes(self.server.reports.get(known)), version, "application/json")

    def _answer(self, status: HTTPStatus, text: str, version: str | None = None, kind: str = "text/plain") -> None:
        body = text.encode(errors="backslashreplace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        if version:
            self.send_header("ETag", version)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each request would be a line every second."""
