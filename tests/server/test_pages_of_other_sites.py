import json

import pytest

from tests.support.front import CHAT, HELLO, error_of
from tests.support.secret import Secret
from textgen_runtime.server import front as front_module
from textgen_runtime.server import origins

APP = {"origin": "https://app.example"}
PREFLIGHT = {"access-control-request-method": "POST", "access-control-request-headers": "x-api-key,x-stainless-os"}
REFUSED = (403, "origin_not_allowed")


def test_a_listed_page_may_ask_first_and_read_every_kind_of_reply(serve, tmp_path):
    (secret := Secret(tmp_path / "keys")).write(alice="a")
    front = serve(keys=secret.folder, live={"corsOrigins": ["https://App.example:443/"]})
    asked = front.api.options(CHAT, headers=APP | PREFLIGHT)
    assert asked.is_success
    assert asked.headers["access-control-allow-headers"] == "x-api-key,x-stainless-os"
    keyed = APP | {"x-api-key": "a"}
    replies = [front.chat(keyed), front.chat(keyed, stream=True), front.chat(keyed, temperature=9), front.chat(APP)]
    assert [reply.status_code for reply in replies] == [200, 200, 400, 401]
    for reply in (asked, *replies):
        assert reply.headers["access-control-allow-origin"] == APP["origin"]
        assert "origin" in reply.headers["vary"]
    assert "x-request-id" in replies[0].headers["access-control-expose-headers"]


@pytest.mark.parametrize(
    "origin", ["https://other.example", "http://app.example", "https://app.example.org", "null", "http://localhost:1"]
)
def test_on_loopback_any_other_page_is_refused(engine, serve, origin):
    front = serve(live={"corsOrigins": [APP["origin"]]})
    headers = {"origin": origin, "content-type": "text/plain"}
    posted = front.api.post(CHAT, content=json.dumps({"messages": HELLO}), headers=headers)
    for reply in (posted, front.api.options(CHAT, headers=headers | PREFLIGHT)):
        assert error_of(reply) == REFUSED
        assert "service.corsOrigins" in reply.text
        assert "access-control-allow-origin" not in reply.headers
    assert not engine.requests


def test_a_site_whose_name_resolves_to_loopback_is_refused(front):
    rebound = {"host": f"other.example:{front.port}"}
    assert error_of(front.chat(rebound | {"origin": f"http://{rebound['host']}"})) == REFUSED
    assert error_of(front.api.get("/v1/models", headers=rebound)) == REFUSED
    assert front.admin.get("/status", headers=rebound).status_code == 403
    for host in (
        "localhost:8000",
        "[::1]:8000",
        "127.0.0.2",
        "localhost.",
        "laptop.local:8000",
        "host.docker.internal:8000",
    ):
        assert front.chat({"host": host}).status_code == 200
    front.reconfigure({"corsOrigins": ["https://proxy.example"]})
    assert front.chat({"host": "proxy.example"}).status_code == 200


def test_origins_change_with_no_restart(front):
    for listed, status in (([APP["origin"]], 200), ([], 403), (["*"], 200)):
        front.reconfigure({"corsOrigins": listed})
        assert front.chat(APP).status_code == status


def test_through_a_forwarded_port_a_pod_refuses_other_pages_and_a_sidecar_may_name_any_host(serve, monkeypatch):
    monkeypatch.setattr(front_module, "is_loopback", lambda host: False)
    front = serve()
    assert error_of(front.chat(APP)) == error_of(front.chat(APP | {"host": "app.example"})) == REFUSED
    assert front.chat({"host": "smol.default"}).status_code == 200


def test_in_a_pod_a_proxy_may_pass_any_origin_on_and_the_page_gets_no_leave_to_read(serve, monkeypatch):
    monkeypatch.setattr(front_module, "is_loopback", lambda host: False)
    monkeypatch.setattr(origins, "is_loopback", lambda host: False)
    front = serve()
    reply = front.chat(APP | {"host": "smol.default"})
    assert (reply.status_code, reply.headers.get("access-control-allow-origin")) == (200, None)
    assert error_of(front.api.options(CHAT, headers=APP | PREFLIGHT)) == REFUSED
