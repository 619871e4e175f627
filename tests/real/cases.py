"""Which engines a test that asks for `served` runs on.

A start takes longer than most tests, so `make test` starts each engine once, with its tool and reasoning parsers.
`make test-all` starts it again without them.
"""

import pytest

from testbed import engines

# MindFormers is too slow on a CPU for most tests, and its parsers are the Transformers worker's own code.
USUAL = (*engines.VERSIONS, "transformers")
_NEEDS = ("engine", "parsers")


def on(*names, matrix=()):
    """Parametrizes a test for these engines, and for those in `matrix` under `make test-all` only."""
    always = [_case(name, parsers=name in USUAL) for name in names]
    rest = [name for name in names if name in USUAL] + [name for name in matrix if name not in names]
    return pytest.mark.parametrize(_NEEDS, always + [_case(name, marks=pytest.mark.matrix) for name in rest])


def with_parsers(*names, matrix=()):
    """As `on`, for a test that needs the parsers."""
    rest = [_case(name, parsers=True, marks=pytest.mark.matrix) for name in matrix if name not in names]
    return pytest.mark.parametrize(_NEEDS, [_case(name, parsers=True) for name in names] + rest)


def _case(engine, *, parsers=False, marks=()):
    return pytest.param(engine, parsers, id=f"{engine}+parsers" if parsers else engine, marks=marks)


def sample(cases, *always):
    """Named cases for `parametrize`, of which `make test` runs only those given."""
    assert set(always) <= set(cases)
    return [
        pytest.param(case, id=name, marks=() if name in always else pytest.mark.matrix) for name, case in cases.items()
    ]


each_engine = on(*USUAL)
# For what the front does alike on every engine.
one_engine = on("vllm", matrix=USUAL)
