import json
import ssl
import subprocess
from pathlib import Path

import huggingface_hub
import pytest
import trustme
from modelscope_hub import HubConfig

from tests.support.manifests import manifest
from tests.support.serve import TEXTGEN
from textgen_runtime.weights import WeightsError, inspect

LOGIN = "saved-sesame1234"


@pytest.mark.parametrize(("scheme", "variable"), [("hf", "HF_ENDPOINT"), ("modelscope", "MODELSCOPE_ENDPOINT")])
def test_a_manifests_endpoint_gets_it_only_if_the_user_names_that_server_too(model, via, relay, monkeypatch, variable):
    Path(huggingface_hub.constants.HF_TOKEN_PATH).write_text(LOGIN)
    HubConfig().save_token(LOGIN)
    seen = []
    request = via(lambda handler: seen.append(str(handler.headers)) or relay(handler))

    inspect(request)
    assert seen
    assert not any(LOGIN in headers for headers in seen)

    monkeypatch.setenv(variable, f"{request.endpoint}/")
    inspect(request)
    assert LOGIN in seen[-1]


def test_nor_does_a_manifests_env_choose_the_server_or_the_file(publish, server, relay, tmp_path):
    model = publish({"tokenizer.json": {}})
    (tmp_path / "hf-home").mkdir()
    for name in ("hf-home/token", "private"):
        (tmp_path / name).write_text(LOGIN)
    seen = []
    port = server(lambda handler: seen.append(str(handler.headers)) or relay(handler))
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_TOKEN_PATH": str(tmp_path / "private")}
    given = {"uri": model.uri, "env": [{"name": name, "value": value} for name, value in env.items()]}
    (file := tmp_path / "service.yaml").write_text(json.dumps(manifest(model=given)))
    done = subprocess.run([TEXTGEN, "fetch", file, "--cache-dir", tmp_path / "store"], capture_output=True, text=True)
    assert (done.returncode, "does not set HF_TOKEN_PATH" in done.stderr) == (0, True), done.stderr
    assert seen
    assert not any(LOGIN in headers for headers in seen)


@pytest.mark.parametrize("scheme", ["hf", "modelscope"])
def test_a_token_does_not_follow_a_redirect_out_of_tls(via, server, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca")
    monkeypatch.setenv("TEXTGEN_CA_BUNDLE", str(tmp_path / "ca"))
    for name in ("HF_TOKEN", "MODELSCOPE_API_TOKEN"):
        monkeypatch.setenv(name, LOGIN)
    seen = []
    plain = server(lambda handler: seen.append(str(handler.headers)) or (404, {}, b""))
    with pytest.raises(WeightsError):
        inspect(via(lambda handler: (302, {"Location": f"http://127.0.0.1:{plain}/x"}, b""), tls))
    assert seen
    assert not any(LOGIN in headers for headers in seen)
