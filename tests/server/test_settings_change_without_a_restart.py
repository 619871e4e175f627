import pytest

from tests.support.background import until
from tests.support.front import error_of
from tests.support.script import Gate, Say


def with_preset(**fields):
    return {"generation": {"presets": [{"name": "a", **fields}]}}


def test_presets_and_defaults_come_and_go(engine, front):
    assert error_of(front.chat(preset="a")) == (400, "unknown_preset")
    front.reconfigure({"generation": {"defaults": {"topP": 0.5}, "presets": [{"name": "a", "seed": 7}]}})
    assert front.chat(preset="a").status_code == 200
    assert engine.requests[-1].items() >= {"top_p": 0.5, "seed": 7}.items()
    front.reconfigure({})
    assert error_of(front.chat(preset="a")) == (400, "unknown_preset")


def test_more_places_are_handed_out_at_once_and_fewer_cut_no_one(engine, serve):
    front = serve(live={"limits": {"maxConcurrency": 1}})
    gate = Gate()
    engine.default = lambda body: Say(gate, "Hi")
    clients = [front.begin_chat() for _ in range(4)]
    front.until_status(inFlight=1, queued=3)
    front.reconfigure({"limits": {"maxConcurrency": 3}})
    until(lambda: gate.waiting == 3)
    front.reconfigure({"limits": {"maxConcurrency": 1, "maxQueue": 0}})
    assert error_of(front.chat()) == (429, "overloaded")
    gate.open()
    assert [client.reply().status_code for client in clients] == [200] * 4


@pytest.mark.parametrize(
    ("broken", "named"),
    [
        ('{"generation": ', "Invalid JSON"),
        ({"version": 2}, "version"),
        (with_preset(systemPrompt="private words", temperature=9), "generation.presets.0.temperature"),
        (with_preset(constraint={"regex": "(a"}), "the constraint of preset a"),
    ],
    ids=["not JSON", "a newer format", "out of range", "a malformed constraint"],
)
def test_a_broken_config_is_reported_and_the_last_good_one_kept(engine, serve, broken, named):
    front = serve(live=with_preset(seed=7))
    good = front.status()["configDigest"]
    status = front.until_status(rejectedDigest=front.write_live(broken))
    assert (status["state"], status["configDigest"]) == ("Ready", good)
    assert named in status["rejection"]
    assert "private" not in status["rejection"]
    front.chat(preset="a")
    assert engine.requests[-1]["seed"] == 7

    front.write_live(with_preset(seed=7))
    front.until_status(configDigest=good, rejectedDigest=None, rejection=None)


def test_a_config_that_vanishes_is_kept_too(serve):
    front = serve(live=with_preset(seed=7))
    front.live_file.unlink()
    until(lambda: front.status()["rejection"])
    assert front.chat(preset="a").status_code == 200


def test_with_no_good_config_yet_it_takes_no_traffic(serve):
    front = serve(state="Failed", live=with_preset(constraint={"regex": "(a"}))
    assert front.status()["problem"]["reason"] == "ConfigRejected"
    assert error_of(front.chat()) == (503, "not_ready")
    front.reconfigure({})
    front.until_status(state="Ready")
