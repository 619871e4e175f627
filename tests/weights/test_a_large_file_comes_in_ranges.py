import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.sources import every_source
from textgen_runtime.weights import WeightsError, fetch, transfer

RANGE = 2**16
WEIGHTS = random.Random(2).randbytes(20 * RANGE + 123)


@pytest.fixture(autouse=True)
def _small_ranges(monkeypatch):
    for name, size in (("_FIRST_RANGE", 1000), ("_RANGE", RANGE), ("_LONE_RANGE", 2 * RANGE)):
        monkeypatch.setattr(transfer, name, size)


@pytest.fixture
def large(publish):
    return publish({"model.safetensors": WEIGHTS})


@pytest.fixture
def ranged(large, via, relay):
    """The request for the model at a server where `answer(start, end)` may replace the reply to a range."""

    def ranged(answer):
        def serve(handler):
            if handler.command != "GET" or "safetensors" not in handler.path:
                return relay(handler)
            if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", handler.headers["Range"] or "")):
                return 400, {}, b"too large for one request"
            return answer(int(asked[1]), int(asked[2]) + 1) or part(int(asked[1]), int(asked[2]) + 1)

        return via(serve)

    return ranged


def part(start, end):
    return 206, {"Content-Range": f"bytes {start}-{end - 1}/{len(WEIGHTS)}"}, WEIGHTS[start:end]


def weights_of(request, store):
    return (fetch(request, store).folder / "model.safetensors").read_bytes()


def only_the_weights_lack(request, store):
    """No small file is then under way, with a connection that it has yet to hand over."""
    (fetch(request, store).folder / "model.safetensors").unlink()


@every_source
def test_ranges_are_bounded_and_eight_come_at_once(ranged, store):
    asked, together = [], None

    def answer(start, end):
        asked.append(end - start)
        if together and 0 < start <= 1000 + 7 * RANGE:
            together.wait(60)

    request = ranged(answer)
    only_the_weights_lack(request, store)
    asked.clear()
    together = threading.Barrier(8)

    assert weights_of(request, store) == WEIGHTS
    assert (sum(asked), max(asked), together.broken) == (len(WEIGHTS), RANGE, False)


def test_no_more_is_held_in_memory_than_a_range_for_each_connection(ranged, store, wait_until):
    asked, go_on = [], threading.Event()
    go_on.set()

    def answer(start, end):
        asked.append(start)
        if start == 1000:
            go_on.wait(60)
            asked.append("released")

    request = ranged(answer)
    only_the_weights_lack(request, store)
    asked.clear()
    go_on.clear()
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(weights_of, request, store)
        wait_until(lambda: len(asked) >= 9)
        go_on.set()

    assert fetching.result() == WEIGHTS
    assert asked.index("released") == 9


@pytest.mark.parametrize(
    "fault",
    [
        lambda start, end: (429, {"Retry-After": "60"}, b""),
        lambda start, end: (*part(start, end)[:2], WEIGHTS[start : start + 10]),
        lambda start, end: part(start + 1, end),
        lambda start, end: (200, {}, WEIGHTS),
    ],
    ids=["limited", "cut", "another range", "the whole file"],
)
def test_a_fault_in_every_later_range_is_mended(ranged, store, fault):
    seen = set()

    def answer(start, end):
        is_first = start > 0 and end not in seen
        seen.add(end)
        return fault(start, end) if is_first else None

    assert weights_of(ranged(answer), store) == WEIGHTS


def test_a_mirror_that_ignores_ranges_is_asked_once(ranged, store):
    asked = []

    assert weights_of(ranged(lambda start, end: asked.append(start) or (200, {}, WEIGHTS)), store) == WEIGHTS
    assert asked == [0]


def test_a_failed_download_goes_on_from_its_first_gap(ranged, store):
    asked, gap = [], 1000 + 5 * RANGE
    with pytest.raises(WeightsError, match="HTTP 503"):
        fetch(ranged(lambda start, end: (503, {}, b"") if start <= gap < end else None), store)
    (partial,) = store.glob(".partial/*/model.safetensors")
    kept = partial.stat().st_size

    assert weights_of(ranged(lambda start, end: asked.append(start)), store) == WEIGHTS
    assert gap - 2 * RANGE <= kept == min(asked) <= gap


@pytest.mark.parametrize("link_lasts", [True, False])
def test_ranges_go_straight_to_the_storage_while_its_link_holds(
    large, store, server, via, relay, monkeypatch, link_lasts
):
    monkeypatch.setenv("HF_TOKEN", "hf_sesame1234")
    links, tokens = [], set()

    def storage(handler):
        tokens.add(handler.headers["Authorization"])
        start, last = map(int, re.findall(r"\d+", handler.headers["Range"]))
        return part(start, last + 1) if link_lasts or handler.path == f"/{handler.headers['Range']}" else (403, {}, b"")

    port = server(storage)

    def hub(handler):
        if "safetensors" not in handler.path:
            return relay(handler)
        links.append(f"http://127.0.0.1:{port}/{handler.headers['Range']}")
        return 302, {"Location": f"http://127.0.0.1:{port}/{handler.headers['Range']}"}, b""

    assert weights_of(via(hub), store) == WEIGHTS
    assert (len(links) == 1, tokens) == (link_lasts, {None})
