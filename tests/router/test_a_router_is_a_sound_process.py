"""The router as a pod runs it: its signals, its log and its memory."""

import contextlib
import select
import signal
import subprocess
import sys

import pytest

from tests.support.background import PATIENCE_SECONDS, until
from tests.support.front import deltas, error_of, request_bytes
from tests.support.script import Forever, Say
from tests.support.secret import Secret
from textgen_runtime.protocol.router import command


def test_it_finishes_its_requests_on_sigterm_and_logs_no_prompt_or_key(site, tmp_path):
    (secret := Secret(tmp_path / "secret")).write(team="key-of-ours")
    router, key = site.router_process(secret.folder), {"x-api-key": "key-of-ours"}
    private = {"messages": [{"role": "user", "content": "private words"}], "stream": True}
    assert router.chat({"x-api-key": "key-of-none"}, **private).status_code == 401
    assert router.chat(key, model="private name").status_code == 404
    assert router.api.get("/private?private", headers=key).status_code == 404
    held = router.connect().send(request_bytes(private, "x-api-key: key-of-ours"))
    router.until_status(held=1)
    metrics = router.admin.get("/metrics").text

    router.process.send_signal(signal.SIGTERM)
    until(lambda: router.admin.get("/readyz").status_code == 503)
    site.pod()
    assert "".join(deltas(held.reply())) == "Hello there."
    assert router.process.wait(PATIENCE_SECONDS) == 0
    requests = [(line["status"], line["key"]) for line in router.log() if line["message"] == "request"]
    assert requests == [(401, ""), (404, "team"), (404, "team"), (200, "team")]
    assert not [word for word in ("private", "key-of") if word in str(router.log()) + metrics]


@pytest.mark.matrix
def test_it_does_not_start_on_a_config_that_it_cannot_use(tmp_path):
    (config := tmp_path / "router.json").write_text('{"policy": "random"}')
    ended = subprocess.run([sys.executable, *command(str(config), None)[1:]], capture_output=True, text=True)
    assert (ended.returncode, "policy" in ended.stderr, "Traceback" in ended.stderr) == (1, True, False)


@pytest.mark.matrix
def test_large_bodies_that_wait_take_bounded_memory_and_leave_room_for_small_ones(site):
    router = site.router_process()
    large = request_bytes({"messages": [{"role": "user", "content": "x" * 8_000_000}]})
    with router.cost() as cost:
        senders = [router.connect() for _ in range(60)]
        for each in senders:
            with contextlib.suppress(ConnectionError):
                each.send(large)
        refused = lambda: [each for each in senders if select.select([each.socket], [], [], 0)[0]]  # noqa: E731
        until(lambda: router.status()["held"] + len(refused()) == len(senders))
    assert cost["megabytes"] < 200  # of 480 that were sent
    assert {error_of(each.reply()) for each in refused()} == {(429, "overloaded")}
    held = router.status()["held"]
    router.begin_chat()
    router.until_status(held=held + 1)
    for each in senders:
        each.close()
    until(lambda: router.metric("textgen_router_memory_held_bytes") < 2**20)


@pytest.mark.matrix
def test_clients_that_do_not_read_take_bounded_memory_and_hold_up_no_other(site):
    pod, router = site.pod(), site.router_process()
    pod.engine.default = lambda body: Say(Forever(("x" * 20_000,))) if body.get("max_tokens") == 999 else Say("Quick")
    with router.cost() as cost:
        for _ in range(50):
            router.begin_chat(stream=True, max_tokens=999)
        until(lambda: router.metric("textgen_router_memory_held_bytes") > 50 * 2**19)
        assert router.chat().status_code == 200
    assert cost["megabytes"] < 50 * 0.5
