import asyncio
import subprocess
import sys
from unittest import mock

import pytest

from textgen_runtime.constraints.pool import JobFailed, JobStarved, Pool
from textgen_runtime.constraints.service import Constraints
from textgen_runtime.constraints.tools import Tool, arguments_constraint, calls_constraint
from textgen_runtime.constraints.types import Busy, Constraint, ConstraintError, Kind
from textgen_runtime.lru import Lru

INTEGER = Constraint(Kind.SCHEMA, '{"type": "integer"}')
BROKEN = Constraint(Kind.SCHEMA, '{"type": "nope"}')


@pytest.fixture
async def constraints():
    constraints = Constraints(deadline=60)
    await constraints.start()
    yield constraints
    await constraints.close()


async def test_every_kind_is_lowered_and_checked(constraints):
    valid = {
        Constraint(Kind.CHOICE, '["正面", "负面"]'): "正面",
        Constraint(Kind.REGEX, r"\d+"): "12",
        Constraint(Kind.GRAMMAR, 'root ::= "a"+'): "aa",
        INTEGER: "1",
        arguments_constraint(Tool("f", None)): "{}",
        calls_constraint([Tool("f", None)], parallel=False): '[{"name": "f", "arguments": {}}]',
    }
    assert {constraint.kind for constraint in valid} == set(Kind)
    for constraint, answer in valid.items():
        assert "root ::=" in (await constraints.lower(constraint)).text
        assert await constraints.check(constraint, answer) is None
        assert await constraints.check(constraint, answer + "?")


async def test_requests_share_one_parse_even_if_the_first_leaves(constraints):
    first, *others = [asyncio.create_task(constraints.lower(INTEGER)) for _ in range(5)]
    await asyncio.sleep(0)
    first.cancel()
    assert len(set(map(id, await asyncio.gather(*others)))) == 1


async def test_a_parse_that_no_one_waits_for_is_dropped(constraints, monkeypatch):
    begun, dropped = asyncio.Event(), asyncio.Event()

    async def endless(*_, **__):
        begun.set()
        try:
            await asyncio.Event().wait()
        finally:
            dropped.set()

    with monkeypatch.context() as patch:
        patch.setattr(Pool, "run", endless)
        askers = [asyncio.create_task(constraints.lower(INTEGER)) for _ in range(2)]
        await begun.wait()
        for each in askers:
            each.cancel()
        await asyncio.wait_for(dropped.wait(), 30)
    assert "root ::=" in (await constraints.lower(INTEGER)).text


async def test_cached_results_and_refusals_need_no_worker(constraints):
    lowered = await constraints.lower(INTEGER)
    with pytest.raises(ConstraintError, match="nope"):
        await constraints.lower(BROKEN)
    await constraints.close()

    assert await constraints.lower(INTEGER) is lowered
    with pytest.raises(ConstraintError, match="nope"):
        await constraints.lower(BROKEN)
    assert "shutting down" in await constraints.check(INTEGER, "1")


async def test_a_listed_choice_passes_with_no_worker_and_nothing_else_does(constraints):
    choices = Constraint(Kind.CHOICE, '["yes", "no"]')
    await constraints.lower(choices)
    await constraints.close()

    assert await constraints.check(choices, "no") is None
    for answer in ("No", " no", "", "yes, no"):
        assert await constraints.check(choices, answer)


@pytest.mark.parametrize(
    ("failure", "error", "remedy"), [(JobFailed, ConstraintError, "smaller"), (JobStarved, Busy, "try again")]
)
async def test_out_of_time_nothing_passes(constraints, monkeypatch, failure, error, remedy):
    monkeypatch.setattr(Pool, "run", mock.AsyncMock(side_effect=failure("ran out of time")))
    with pytest.raises(error, match=remedy):
        await constraints.lower(INTEGER)
    if error is Busy:
        with pytest.raises(Busy, match=remedy):
            await constraints.check(INTEGER, "1")
    else:
        assert "could not be checked" in await constraints.check(INTEGER, "1")


def test_the_cache_is_bounded_by_size_and_keeps_what_is_used():
    cache = Lru(capacity=10)
    cache.add("a", 1, size=4)
    cache.add("b", 2, size=4)
    cache.get("a")
    cache.add("c", 3, size=4)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


def test_the_front_carries_no_parser():
    script = "import sys, textgen_runtime.constraints.service, textgen_runtime.constraints.tools; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"jsonschema_rs", "regex"} & set(modules)
