"""The floods of `benchmarks.floods` at a tenth of the benchmark's size, against a front whose memory is capped."""

import signal
import sys

import pytest
import uvloop

from benchmarks import bystander, floods
from tests.support.background import PATIENCE_SECONDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")

# These take long, and each has a quicker test of its own.
SLOW = (floods.kept_alive_connections, floods.many_log_lines, floods.stop_string_on_every_line, floods.unread_replies)


@pytest.fixture(scope="module")
def engine():
    with bystander.engine() as running:
        yield running


@pytest.fixture(scope="module")
def front(engine):
    with bystander.front(engine) as running:
        yield running


@pytest.mark.parametrize(
    "flood", [pytest.param(each, marks=[pytest.mark.matrix] if each in SLOW else []) for each in floods.FLOODS]
)
def test_the_front_stays_within_its_memory_and_serves_a_bystander(front, flood):
    outcome = bystander.under(flood, 1, front)
    assert set(outcome.flooder) <= floods.FLOODS[flood]
    assert set(outcome.bystander) == {200}
    assert outcome.megabytes < bystander.MEGABYTES


@pytest.mark.matrix
def test_more_large_replies_than_there_are_places_stay_within_the_memory(front):
    outcome = bystander.under(floods.unread_replies, 10, front)
    assert (set(outcome.flooder), set(outcome.bystander)) == ({200, 429}, {200})
    assert outcome.megabytes < bystander.MEGABYTES


def test_a_front_whose_log_is_not_read_serves_on_and_stops_when_told(engine):
    with bystander.front(engine) as front:
        assert uvloop.run(floods.posts_from_another_site(front.port, 10)).total() == 1000  # 300 kB of lines
        front.process.send_signal(signal.SIGTERM)
        assert front.process.wait(PATIENCE_SECONDS) == 0
