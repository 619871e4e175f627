import asyncio

import aiohttp

from textgen_crds.scaling import Autoscaling
from textgen_operator.kube import names
from textgen_operator.kube.work_queue import Key
from textgen_operator.observe import pod_poller
from textgen_operator.observe.observed import Controls
from textgen_operator.observe.pods import Container, Pod

KEY = Key("team", "smol")
ROUTER = Pod(
    name="router",
    ip="127.0.0.1",
    ready=True,
    labels={names.COMPONENT_LABEL: names.ROUTER},
    containers={names.RUNTIME: Container(running=True)},
)


async def test_a_held_request_starts_a_reconcile_though_nothing_polls_quickly(site, monkeypatch):
    router, changed = site.router(sleeps=True), asyncio.Queue()
    monkeypatch.setattr(pod_poller, "_QUICK_PERIOD_SECONDS", 0.05)
    monkeypatch.setattr(pod_poller, "_PERIOD_SECONDS", 0.05)
    waits, trace = asyncio.Queue(), aiohttp.TraceConfig()
    trace.on_request_start.append(lambda _session, _context, sent: waits.put(sent.url.query.get("wait")))
    async with aiohttp.ClientSession(trace_configs=[trace]) as session:
        poller = pod_poller.PodPoller(session, changed.put_nowait, router.admin_port)
        await poller.answers(KEY, [ROUTER], Controls(autoscaling=Autoscaling(zero_after_seconds=3600)))
        assert not poller.demand(KEY).is_idle
        await poller.answers(KEY, [ROUTER], Controls(autoscaling=Autoscaling(zero_after_seconds=1)))
        while not poller.demand(KEY).is_idle:
            await changed.get()
        monkeypatch.setattr(pod_poller, "_PERIOD_SECONDS", 10)
        while await waits.get() != "10":
            pass

        with router.begin_chat():
            async with asyncio.timeout(8):
                await changed.get()
                while not poller.demand(KEY).is_holding:
                    await changed.get()
            assert not poller.demand(KEY).is_idle
        poller.close()


def test_a_router_says_for_how_long_it_has_found_no_pod(site):
    router = site.router()
    assert router.status()["secondsWithoutPods"] > 0
    pod = site.pod()
    had_pods_at = router.until_status(readyPods=1, secondsWithoutPods=0)["upSeconds"]
    pod.kill()
    status = router.until_status(readyPods=0)
    assert 0 < status["secondsWithoutPods"] < status["upSeconds"] - had_pods_at + 0.001
