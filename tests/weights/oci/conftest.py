"""A real registry that wants a login. Faults and token servers are put in front of it."""

import http.client
import itertools
import json

import pytest

from testbed.registry import Registry
from tests.support.oci import Repository, basic
from textgen_runtime.protocol.weights import ModelRequest

_numbers = itertools.count()


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry"), private=True) as registry:
        yield registry


@pytest.fixture
def repository(registry):
    return Repository(registry, f"org/model-{next(_numbers)}")


@pytest.fixture(autouse=True)
def log_in(registry, tmp_path, monkeypatch):
    def log_in(config):
        (tmp_path / "docker/config.json").write_text(json.dumps(config))

    (tmp_path / "docker").mkdir()
    monkeypatch.delenv("REGISTRY_AUTH_FILE", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    log_in(json.loads(registry.docker_config))
    return log_in


@pytest.fixture
def model(repository):
    return ModelRequest(uri=f"oci://{repository.host}/{repository.name}:v1")


@pytest.fixture
def relay(registry):
    """Answers as the registry does to someone who has logged in."""

    def relay(handler):
        connection = http.client.HTTPConnection(registry.host)
        connection.request(
            handler.command, handler.path, headers={**handler.headers, "Authorization": f"Basic {basic()}"}
        )
        response = connection.getresponse()
        return response.status, dict(response.getheaders()), response.read()

    return relay


@pytest.fixture
def via(model, server):
    return lambda answer, tls=None: model.model_copy(
        update={"endpoint": f"{'https' if tls else 'http'}://127.0.0.1:{server(answer, tls)}"}
    )
