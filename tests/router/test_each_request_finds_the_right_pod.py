import pytest

from testbed.lora import write_adapter
from tests.support import background
from tests.support.background import until
from tests.support.front import error_of
from tests.support.lora import pin
from tests.support.script import Gate, Say
from textgen_runtime.protocol.adapters import Delivery
from textgen_runtime.router import discovery, pod, pods
from textgen_runtime.server import adapter_keeper
from textgen_runtime.weights.adapter_fetcher import post


def talk(number, turns=1):
    earlier = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}] * (turns - 1)
    return [{"role": "user", "content": f"Question {number}"}, *earlier]


def served(*among):
    return [len(each.engine.requests) for each in among]


def test_two_routers_send_a_conversation_to_the_same_pod(site):
    both, routers = (site.pod(), site.pod()), (site.router(), site.router())
    for number in range(32):  # The pods' port is hashed, so one run in 2**31 sends them all to the same.
        before = served(*both)
        for turns in (1, 2):
            routers[turns - 1].chat(messages=talk(number, turns)).raise_for_status()
        assert sorted(now - then for now, then in zip(served(*both), before, strict=True)) == [0, 2]
    assert all(served(*both))


def test_least_load_passes_over_a_busy_pod(site):
    both, router = (site.pod(), site.pod()), site.router(policy="leastLoad")
    gate = Gate()
    for each in both:
        each.engine.default = lambda body: Say(gate, "Slow") if body.get("max_tokens") == 7 else Say("Quick")
    router.begin_chat(max_tokens=7)
    until(lambda: gate.waiting)
    for _ in range(4):
        router.chat().raise_for_status()
    assert sorted(served(*both)) == [1, 4]


def test_a_request_for_an_adapter_goes_to_a_pod_that_has_warmed_it(site, tmp_path, monkeypatch):
    monkeypatch.setattr(adapter_keeper, "POLL_SECONDS", 0.02)
    sql, board = pin("sql"), tmp_path / "board"
    board.mkdir()
    post(board, sql.id, Delivery(folder=str(write_adapter(board / sql.id, hidden=8, scripted={"says": "SELECT"}))))
    live = {"adapters": [sql.model_dump(mode="json")], "generation": {"presets": [{"name": "query", "adapter": "sql"}]}}
    without, warm = site.pod(), site.pod(adapters_dir=str(board), live=live)
    router = site.router(adapters=["sql"], presets=["query"], presetAdapters={"query": "sql"})
    for number, model in enumerate(["sql", "smol@query", "sql@query"] * 3):
        assert "SELECT" in router.chat(model=model, messages=talk(number)).text
    assert (served(without, warm), router.metric("textgen_router_retries_total")) == ([0, 9], 0)
    assert error_of(router.chat(model="other")) == (404, "model_not_found")


def test_a_canary_under_another_name_gets_no_request_that_it_would_refuse(site):
    stable, canary = site.pod(), site.pod(site.CANARY_HOST, served_name="new")
    router = site.router(canary=site.side(site.CANARY_HOST, weight=50, servedName="new"))
    for model, counts in (("smol", [8, 0]), ("new", [8, 8])):
        assert {router.chat(model=model, messages=talk(number)).status_code for number in range(8)} == {200}
        assert served(stable, canary) == counts


def test_a_request_whose_pod_dies_is_tried_on_another_once(site):
    alive, router = [site.pod(), site.pod(), site.pod()], site.router()
    for each in alive:
        each.engine.script(Say(Gate()))
    request = router.begin_chat()
    for _ in range(2):
        alive.remove(chosen := until(lambda: next((each for each in alive if each.engine.requests), None)))
        chosen.kill()
    assert error_of(request.reply()) == (502, "engine_error")
    assert (served(*alive), router.metric("textgen_router_retries_total")) == ([0], 1)


def test_a_pod_whose_engine_has_gone_unnoticed_fails_no_request(site, monkeypatch):
    monkeypatch.setattr(pods, "_PERIOD_SECONDS", 60)
    broken, _, router = site.pod(), site.pod(), site.router(policy="leastLoad")
    broken.engine.kill()
    broken.until_status(state="Starting")
    assert [router.chat().status_code for _ in range(4)] == [200] * 4
    assert router.metric("textgen_router_retries_total") == 1


def test_a_full_pod_leaves_a_request_to_another_but_a_spent_key_does_not(site):
    limits = {"maxConcurrency": 1, "maxQueue": 0, "perKey": {"tokensPerMinute": 1}}
    both, router = [site.pod(live={"limits": limits}) for _ in range(2)], site.router()
    gate = Gate()
    for each in both:
        each.engine.script(Say(gate, "Done"))
    requests = [router.begin_chat(), router.begin_chat()]
    until(lambda: gate.waiting == 2)
    gate.open()
    assert [each.reply().status_code for each in requests] == [200, 200]
    assert error_of(router.chat()) == (429, "rate_limit_exceeded")
    assert router.metric("textgen_router_retries_total") == 1


def test_another_services_pod_at_a_listed_address_gets_nothing(site):
    ours, router = site.pod(), site.router()
    ours.kill()
    theirs = site.pod(ours.address.host, service="other/smol")
    router.until_status(readyPods=0)
    request = router.begin_chat()
    router.until_status(held=1)
    new = site.pod()
    assert (request.reply().status_code, served(theirs, new)) == (200, [0, 1])


def test_a_pod_that_names_no_service_is_trusted_once_dns_cannot_be_stale(site, monkeypatch):
    router = site.router()
    silent, named = site.pod(service=None), site.pod()
    router.until_status(readyPods=1)
    for number in range(8):
        router.chat(messages=talk(number)).raise_for_status()
    assert served(silent, named) == [0, 8]
    monkeypatch.setattr(discovery, "STALE_SECONDS", 0.1)
    router.until_status(readyPods=2)


def test_a_pod_that_answers_is_kept_while_dns_may_be_stale_or_is_down(site, monkeypatch):
    first, _, router = site.pod(), site.pod(), site.router()

    def dns_gives(*addresses):
        lookups = []

        async def look_up(host):
            lookups.append(host)
            return addresses

        monkeypatch.setattr(discovery, "addresses", look_up)
        until(lambda: len(lookups) > 3 * len(site.HOSTS))
        return router.status()["readyPods"]

    assert dns_gives(first.address.host) == dns_gives(*site.HOSTS) == 2
    monkeypatch.setattr(discovery, "STALE_SECONDS", 0)
    assert dns_gives() == 2
    assert dns_gives(first.address.host) == 1


@pytest.mark.parametrize(
    ("search", "asked"),
    [
        ("search team.svc.lab.local svc.lab.local lab.local corp.example", "pods.team.svc.lab.local."),
        ("search corp.example", "pods.team.svc"),
    ],
)
def test_a_services_name_is_looked_up_only_in_the_cluster(tmp_path, monkeypatch, search, asked):
    (config := tmp_path / "resolv.conf").write_text(f"nameserver 10.96.0.10\n{search}\noptions ndots:5\n")
    monkeypatch.setattr(discovery, "_RESOLVER_CONFIG", config)
    assert [discovery._in_full(host) for host in ("pods.team.svc", "localhost")] == [asked, "localhost"]


def test_a_request_leaves_a_pod_that_has_fallen_silent(site, monkeypatch):
    lost, router = site.pod(), site.router()
    lost.engine.script(Say(Gate()))
    request = router.begin_chat()
    until(lambda: lost.engine.requests)
    site.pod()
    router.until_status(readyPods=2)
    monkeypatch.setattr(pod, "_LOST_SECONDS", 0)
    for server in (lost._front._api, lost._front._admin):  # as when a node is lost: the busy connection stays open
        background.begin(server.drain())
    assert request.reply().status_code == 200


class TestCanary:
    @pytest.fixture
    def sides(self, site):
        return site.pod(), site.pod(site.CANARY_HOST)

    @pytest.fixture
    def router(self, site, sides):
        # As with a Service that selects every pod, the stable side's hosts lead to the canary too.
        stable = site.side(*site.HOSTS, site.CANARY_HOST, revision=1)
        return site.router(stable=stable, canary=site.side(site.CANARY_HOST, revision=2, weight=50))

    def revisions(self, router, turns=1):
        replies = [router.chat(messages=talk(number, turns)) for number in range(12)]
        return [reply.raise_for_status().headers["x-textgen-revision"] for reply in replies]

    def test_a_conversation_stays_on_the_side_that_the_header_names(self, router, sides):
        first = self.revisions(router)
        assert served(*sides) == [first.count("1"), first.count("2")]
        assert set(first) == {"1", "2"}
        assert self.revisions(router, turns=3) == first
        until(lambda: router.metric("textgen_router_requests_total", revision="2") == 2 * first.count("2"))

    def test_one_that_is_gone_fails_no_request(self, router, sides):
        sides[1].kill()
        assert set(self.revisions(router)) == {"1"}

    def test_one_at_weight_0_gets_nothing_even_if_it_alone_is_ready(self, site, router, sides):
        router.change(canary=site.side(site.CANARY_HOST, revision=2, weight=0))
        sides[0].kill()
        router.begin_chat()
        router.until_status(held=1, readyCanaryPods=0)
        assert served(sides[1]) == [0]

    def test_one_that_leaves_the_config_finishes_its_requests(self, site, router, sides):
        router.change(canary=site.side(site.CANARY_HOST, revision=2, weight=100))
        sides[1].engine.script(Say(gate := Gate(), "Done"))
        request = router.begin_chat()
        until(lambda: gate.waiting)
        router.change(canary=None, stable=site.side(*site.HOSTS, revision=1), revisions={site.HOSTS[0]: 3})
        router.until_status(readyPods=1, readyCanaryPods=0)
        assert set(self.revisions(router)) == {"3"}
        gate.open()
        assert request.reply().headers["x-textgen-revision"] == "2"
