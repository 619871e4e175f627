"""A stand-in for the Hugging Face hub, which the test cluster cannot reach and which a test cannot make fail.

It answers as the hub does where the difference matters to a client: a missing repository is a 401 to
anyone without a token, a gated one lists its files but serves none, and large files come by redirect.

    with Hub() as hub:
        commit = hub.add("org/name", folder)
        hub.flow.hold(after_bytes=1 << 20)
        ...  # point the client at hub.endpoint
"""

import contextlib
import json
import re
import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import parse_qs, quote, unquote, urlsplit

from testbed.flow import Flow
from testbed.hub_repo import Commit, File
from testbed.node_network import authority

_REPO = r"(?P<repo>[^/]+/[^/]+)"
_ROUTES = {
    "info": re.compile(rf"/api/models/{_REPO}(/revision/(?P<revision>[^/]+))?"),
    "auth": re.compile(rf"/api/models/{_REPO}/auth-check"),
    "tree": re.compile(rf"/api/models/{_REPO}/tree/(?P<revision>[^/]+)(/(?P<name>.*))?"),
    "blob": re.compile(rf"/blobs/{_REPO}/(?P<revision>[0-9a-f]{{40}})/(?P<name>.+)"),
    "resolve": re.compile(rf"/{_REPO}/resolve/(?P<revision>[^/]+)/(?P<name>.+)"),
}
_CHUNK = 1 << 16


@dataclass
class _Repo:
    token: str | None = None
    revisions: dict[str, Commit] = field(default_factory=dict)


@dataclass
class _Refusal(Exception):
    status: int
    code: str
    message: str


class Hub(ThreadingHTTPServer):
    """Serves from a thread while it is open as a context manager. Port 0 takes a free port."""

    request_queue_size = 128

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.endpoint = f"http://{authority(host, self.server_address[1])}"
        self.flow = Flow()
        self.requests: list[str] = []
        """Each request so far, as "GET /path"."""
        self.outage: int | None = None
        """While set, every request is answered with this status."""
        self.repos: dict[str, _Repo] = {}

    def add(self, repo: str, folder: Path, *, revision: str = "main", token: str | None = None) -> str:
        """Publish a folder and return its commit. Again for one revision moves it. A token gates the repository."""
        commit = Commit.read(folder)
        entry = self.repos.setdefault(repo, _Repo())
        entry.token = token or entry.token
        entry.revisions |= {revision: commit, commit.sha: commit}
        return commit.sha

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), name="hub", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.flow.cut()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Hub

    def do_GET(self) -> None:
        self.server.requests.append(f"{self.command} {self.path}")
        with contextlib.suppress(ConnectionError):  # Tests kill clients in mid-download.
            try:
                self._answer()
            except _Refusal as refusal:
                headers = {"X-Error-Code": refusal.code, "X-Error-Message": refusal.message}
                self._send_json({"error": refusal.message}, refusal.status, headers)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """`Hub.requests` is the log."""

    def _answer(self) -> None:
        if status := self.server.outage:
            raise _Refusal(status, "", HTTPStatus(status).phrase)
        url = urlsplit(self.path)
        for route, pattern in _ROUTES.items():
            if match := pattern.fullmatch(url.path):
                parts = {key: unquote(value) for key, value in match.groupdict().items() if value}
                return self._serve(route, parts, parse_qs(url.query.lower()).get("recursive") == ["true"])
        raise _Refusal(404, "", "Sorry, we can't find the page you are looking for.")

    def _serve(self, route: str, parts: Mapping[str, str], recursive: bool) -> None:
        repo = self._repo(parts["repo"], needs_access=route in ("resolve", "auth"))
        commit = repo.revisions.get(parts.get("revision", "main"))
        if commit is None:
            raise _Refusal(404, "RevisionNotFound", "Invalid rev id")
        name = parts.get("name", "")
        if route in ("info", "auth"):
            siblings = [{"rfilename": name} for name in commit.files]
            gated = "manual" if repo.token else False
            self._send_json({"id": parts["repo"], "sha": commit.sha, "gated": gated, "siblings": siblings})
        elif route == "tree":
            self._send_json(commit.tree(name, recursive))
        elif (file := commit.files.get(name)) is None:
            raise _Refusal(404, "EntryNotFound", "Entry not found")
        elif route == "resolve" and file.lfs:
            location = f"{self.server.endpoint}/blobs/{parts['repo']}/{commit.sha}/{quote(name)}"
            linked = {"X-Linked-ETag": f'"{file.etag}"', "X-Linked-Size": str(file.size), "Location": location}
            self._send_head(302, 0, {"X-Repo-Commit": commit.sha, **linked})
        else:
            self._send_file(file, {"X-Repo-Commit": commit.sha, "ETag": f'"{file.etag}"', "Accept-Ranges": "bytes"})

    def _repo(self, name: str, needs_access: bool) -> _Repo:
        repo = self.server.repos.get(name)
        authorization = self.headers["Authorization"]
        if repo is None and authorization:
            raise _Refusal(404, "RepoNotFound", "Repository not found")
        if repo is None:
            # The hub sends no code here, but the client infers this one only from an https address.
            raise _Refusal(401, "RepoNotFound", "Invalid username or password.")
        if needs_access and repo.token and authorization != f"Bearer {repo.token}":
            raise _Refusal(403 if authorization else 401, "GatedRepo", f"Access to model {name} is restricted.")
        return repo

    def _send_file(self, file: File, headers: dict[str, str]) -> None:
        start, end, status = 0, file.size, 200
        if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
            start, end, status = int(asked[1]), min(int(asked[2] or end) + 1, end), 206
            if start >= end:
                return self._send_head(416, 0, {"Content-Range": f"bytes */{file.size}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{file.size}"
        self._send_head(status, end - start, headers)
        if self.command == "HEAD":
            return None
        with file.path.open("rb") as content:
            content.seek(start)
            while start < end and (granted := self.server.flow.take(min(_CHUNK, end - start))):
                self.wfile.write(content.read(granted))
                start += granted
        return None

    def _send_json(self, value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        body = json.dumps(value).encode()
        self._send_head(status, len(body), {"Content-Type": "application/json", **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)

    def _send_head(self, status: int, length: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(length)}.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
