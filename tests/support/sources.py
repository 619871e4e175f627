"""Servers for modelscope:// and s3://, with the hub stand-in's controls, so that one fault test serves every source."""

import hashlib
import http.client
import logging
import re
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import botocore.session
import pytest

from testbed.hub import Hub, _Handler

SCHEMES = ["hf", "modelscope", "s3"]
every_source = pytest.mark.parametrize("scheme", SCHEMES)


class ModelScopeHub(Hub):
    """The two routes that a download uses. Like the real hub, it names only the commit that last changed each file."""

    def __init__(self, host="127.0.0.1"):
        super().__init__(host)
        self.RequestHandlerClass = _ModelScopeHandler
        self.listings, self.cap = {}, 3000
        self.keeps_history = False
        """Whether it serves commits too, as the hub does and a mirror may not."""

    def add(self, repo, folder, *, revision="master", token=None):
        super().add(repo, folder, revision=revision, token=token)
        commit = self.repos[repo].revisions[revision]
        before = {(each["Path"], each["Sha256"]): each for each in self.listings.get((repo, revision), [])}
        change = {"Revision": commit.sha, "CommittedDate": len(self.listings)}
        listed = (_listed(entry, folder) | change for entry in commit.tree("", recursive=True))
        files = [before.get((each["Path"], each["Sha256"]), each) for each in listed]
        self.listings[repo, revision] = self.listings[repo, commit.sha] = files


def _listed(entry, folder):
    if entry["type"] == "directory":
        return {"Path": entry["path"], "Type": "tree", "Size": 0, "Sha256": ""}
    sha256 = hashlib.sha256((folder / entry["path"]).read_bytes()).hexdigest()
    return {"Path": entry["path"], "Type": "blob", "Size": entry["size"], "Sha256": sha256}


class _ModelScopeHandler(_Handler):
    def _answer(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        route = re.fullmatch("/api/v1/models/(?P<repo>[^/]+/[^/]+)/repo(?P<list>/files)?", url.path)
        if self.server.outage:
            return self._refuse(self.server.outage)
        repo = route and self.server.repos.get(route["repo"])
        if not repo or query["Revision"] not in repo.revisions:
            return self._refuse(404)
        if re.fullmatch("[0-9a-f]{40}", query["Revision"]) and not self.server.keeps_history:
            return self._refuse(404)
        if repo.token and self.headers["Cookie"] != f"m_session_id={repo.token}":
            return self._refuse(403)
        if route["list"]:
            files = self.server.listings[route["repo"], query["Revision"]]
            below = f"{query['Root']}/" if "Root" in query else ""
            files = [each for each in files if each["Path"].startswith(below)]
            files = [each for each in files if query["Recursive"] == "True" or "/" not in each["Path"][len(below) :]]
            return self._send_json({"Code": 200, "Success": True, "Data": {"Files": files[: self.server.cap]}})
        file = repo.revisions[query["Revision"]].files.get(query["FilePath"])
        return self._send_file(file, {}) if file else self._refuse(404)

    def _refuse(self, status):
        self._send_json({"Code": status, "Success": False, "Message": "refused"}, status)


class Moto:
    """moto's S3 server, and a client to fill it."""

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.s3 = self.client("s3")

    def client(self, service):
        keys = {"aws_access_key_id": "admin", "aws_secret_access_key": "admin"}
        return botocore.session.Session().create_client(service, "us-east-1", endpoint_url=self.endpoint, **keys)


@contextmanager
def moto_server(host="127.0.0.1"):
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(host, 0, verbose=False)
    server.start()
    try:
        yield Moto(f"http://{host}:{server.get_host_and_port()[1]}")
    finally:
        server.stop()


class FaultyS3(Hub):
    """Passes each request on to moto, unchanged. Only the outage and the flow of bytes are its own."""

    def __init__(self, moto):
        from moto.s3.models import s3_backends

        super().__init__()
        self.RequestHandlerClass = _RelayHandler
        self.moto = moto
        s3_backends.reset()

    def add(self, repo, folder):
        bucket, _, prefix = repo.partition("/")
        self.moto.s3.create_bucket(Bucket=bucket)
        self.moto.s3.put_object(Bucket=bucket, Key=f"{prefix}/")  # as a console marks a folder
        for path in folder.rglob("*"):
            if path.is_file():
                self.moto.s3.put_object(
                    Bucket=bucket, Key=f"{prefix}/{path.relative_to(folder)}", Body=path.read_bytes()
                )


class _RelayHandler(_Handler):
    def _answer(self):
        if self.server.outage:
            self._send_head(self.server.outage, 0, {})
            return
        connection = http.client.HTTPConnection(urlsplit(self.server.moto.endpoint).netloc)
        connection.request(self.command, self.path, headers=dict(self.headers))
        response = connection.getresponse()
        body = memoryview(response.read())
        self.send_response_only(response.status)
        for header in response.getheaders():
            self.send_header(*header)
        self.end_headers()
        is_file = response.status < 300 and not re.search("list-type|[?&]versions", self.path)
        while body and (granted := self.server.flow.take(min(2**16, len(body))) if is_file else len(body)):
            self.wfile.write(body[:granted])
            body = body[granted:]
