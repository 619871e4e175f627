import re
import shutil
import ssl
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
import trustme

from tests.support.sources import SCHEMES, every_source
from textgen_runtime.protocol.weights import store_folder
from textgen_runtime.weights import WeightsError, fetch, inspect
from textgen_runtime.weights.sources.rate_limits import seconds_to_wait

HALF = 2**19


@every_source
def test_a_broken_connection_resumes(hub, model, origin, store, contents):
    hub.flow.hold(after_bytes=HALF)
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(fetch, model, store)
        hub.flow.wait_until_held()
        hub.flow.cut()

    assert contents(fetching.result().folder) == contents(origin)
    assert hub.flow.bytes_served < 2**20 + 1000


@every_source
def test_a_stall_is_reported_and_costs_nothing_later(hub, model, origin, store, contents, monkeypatch, clock, settle):
    weights = fetch(model, store).folder / "model.safetensors"
    weights.unlink()  # With one file to fetch, it is known which one stalls.
    monkeypatch.setenv("TEXTGEN_STALL_SECONDS", "1")
    monkeypatch.setattr(clock, "sleep", lambda _: setattr(clock, "now", clock.now + 60))
    hub.flow.hold(after_bytes=HALF)

    with pytest.raises(WeightsError, match=r"no byte of model\.safetensors came for 1 s") as raised:
        fetch(model, store)

    assert (raised.value.failure.reason, raised.value.failure.permanent) == ("DownloadStalled", False)
    hub.flow.cut()
    settle()
    (partial,) = store.glob(".partial/*/model.safetensors")
    served, kept = hub.flow.bytes_served, partial.stat().st_size  # less than half, if the hub was late with a reply
    monkeypatch.delenv("TEXTGEN_STALL_SECONDS")
    assert contents(fetch(model, store).folder) == contents(origin)
    assert hub.flow.bytes_served - served == 2**20 - kept < 2**20


@every_source
def test_a_link_that_keeps_breaking_but_advances_is_not_given_up(model, origin, store, contents, via, relay, clock):
    limits = iter(range(2**17, 2**21, 2**17))

    def break_later_each_time(handler):
        status, headers, body = relay(handler)
        if len(body) == 2**20:
            clock.now += 60
            body = body[: next(limits)]
        return status, headers, body

    folder = fetch(via(break_later_each_time), store).folder

    assert contents(folder) == contents(origin)
    assert clock.now >= 8 * 60


@pytest.mark.parametrize("left", [bytes(HALF), bytes(2**20), bytes(2**21)], ids=["short", "full", "long"])
def test_a_wrong_partial_file_is_started_again(model, commit, origin, store, contents, left):
    partial = store / ".partial" / store_folder(model, commit)
    partial.mkdir(parents=True)
    (partial / "model.safetensors").write_bytes(left)
    progress = []

    assert contents(fetch(model, store, listener=progress.append).folder) == contents(origin)
    assert progress[-1].done_bytes == progress[-1].total_bytes


@every_source
def test_a_short_outage_is_ridden_out_as_long_as_the_hub_asks(commit, via, relay, clock):
    refusals = [(503, {}, b""), (429, {"Retry-After": "7"}, b"")]
    request = via(lambda handler: refusals.pop() if refusals else relay(handler))

    assert inspect(request).revision == commit
    assert 7 < clock.now < 8


@every_source
def test_a_first_request_that_takes_all_the_patience_is_tried_again(model, origin, store, contents, via, relay, clock):
    hangs = [True]

    def hang_once(handler):
        if handler.command == "GET" and "safetensors" in handler.path and hangs and hangs.pop():
            clock.now += 25
            return 200, {"Content-Length": str(2**20)}, b""
        return relay(handler)

    assert contents(fetch(via(hang_once), store).folder) == contents(origin)
    assert not hangs


@pytest.mark.parametrize(
    ("scheme", "headers", "seconds"),
    [
        ("hf", {"RateLimit": '"api";r=0;t=25'}, 26),
        ("hf", {"RateLimit": '"pages";r=9;t=900, "resolvers";r=0;t=280'}, 281),
        *((scheme, {"Retry-After": "300"}, 300) for scheme in SCHEMES),
    ],
)
def test_a_rate_limit_is_waited_out(model, origin, store, contents, via, relay, clock, caplog, headers, seconds):
    def limit_the_weights(handler):
        is_limited = "safetensors" in handler.path and clock.now < 2 * seconds
        return (429, headers, b"") if is_limited else relay(handler)

    assert contents(fetch(via(limit_the_weights), store).folder) == contents(origin)
    assert 2 * seconds < clock.now < 2 * seconds + 1
    assert "as the server asks" in caplog.text


def test_retry_after_may_be_a_date():
    assert 3000 < seconds_to_wait(503, {"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert seconds_to_wait(503, {"retry-after": "soon", "ratelimit": '"api";r=0;t=25'}) == 0


@pytest.mark.parametrize(("seconds", "waits"), [(100, 5), (86400, 0)])
def test_a_limit_that_does_not_end_is_reported_with_its_time(via, clock, seconds, waits):
    with pytest.raises(WeightsError, match=f"HTTP 429: wait {seconds} s"):
        inspect(via(lambda _: (429, {"Retry-After": str(seconds)}, b"")))

    assert clock.now // seconds == waits


@every_source
def test_shards_download_side_by_side(hub, publish, store, wait_until):
    request = publish({"model.safetensors": None, **{f"model-{n}.safetensors": bytes(2**20) for n in range(3)}})
    hub.flow.hold(after_bytes=1000)
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(fetch, request, store)
        try:
            wait_until(lambda: len(set(re.findall(r"GET \S*(model-\d)", " ".join(hub.requests)))) == 3)
        finally:
            hub.flow.release()

    assert fetching.result().inspection.weight_bytes == 3 * 2**20


@every_source
def test_memory_does_not_grow_with_the_file(publish, store, via, relay):
    publish({"model.safetensors": bytes(8 * 2**20)})
    answers = {}  # Kept, since the servers run in this process and their memory would count.

    def as_before(handler):
        if (key := (handler.command, handler.path)) not in answers:
            answers[key] = relay(handler)
        return answers[key]

    request = via(as_before)
    shutil.rmtree(fetch(request, store).folder)
    tracemalloc.start()
    try:
        fetch(request, store)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 4 * 2**20


@every_source
def test_a_proxy_is_used(hub, model, origin, store, contents, server, relay, monkeypatch):
    asked = []
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{server(lambda h: asked.append(h.path) or relay(h))}")

    assert contents(fetch(model, store).folder) == contents(origin)
    assert len(asked) == len(hub.requests)


@every_source
def test_a_private_authority_fails_at_once_until_it_is_given(model, commit, via, relay, monkeypatch, tmp_path, clock):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    request = via(relay, tls)

    with pytest.raises(WeightsError, match="caBundleRef") as raised:
        inspect(request)
    assert (raised.value.failure.reason, clock.now) == ("UntrustedCertificate", 0)

    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    monkeypatch.setenv("TEXTGEN_CA_BUNDLE", str(tmp_path / "ca.crt"))
    assert inspect(request).revision == commit


def test_the_token_stays_with_the_hub_and_no_telemetry_goes_out(model, store, server, via, relay, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_sesame1234")
    at_hub, at_storage = [], []
    storage = server(lambda handler: at_storage.append(handler.headers) or relay(handler))

    def redirect_to_storage(handler):
        at_hub.append(handler.headers)
        status, headers, body = relay(handler)
        return status, {"Location": f"http://127.0.0.1:{storage}{headers['Location']}"} if status == 302 else {}, body

    fetch(via(redirect_to_storage), store)

    assert {headers["Authorization"] for headers in at_hub} == {"Bearer hf_sesame1234"}
    assert [headers["Authorization"] for headers in at_storage] == [None]
    products = {part.split("/")[0] for headers in at_hub for part in headers["User-Agent"].split("; ")}
    assert products == {"textgen", "hf_hub", "python"}
