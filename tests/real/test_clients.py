"""The libraries that applications use, unmodified. Each program asserts what it got."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed import engines, pinned
from tests.real.cases import USUAL, on, one_engine

PROGRAMS = Path(__file__).parent / "programs"
QUIET = {**os.environ, **engines.ENVIRONMENT["sglang"], "LANGSMITH_TRACING": "false", "PYTHONHASHSEED": "0"}


def run(*command, cwd=None):
    done = subprocess.run(command, env=QUIET, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, (done.stdout + done.stderr)[-8000:]


@on("vllm")  # They see only the front, which is the same on every engine.
@pytest.mark.parametrize(
    "program", ["with_langchain", pytest.param("with_pydantic_ai", marks=pytest.mark.matrix), "with_instructor"]
)
def test_a_framework_returns_typed_objects(served, program):
    run(pinned.python("clients"), PROGRAMS / f"{program}.py", f"{served.url}/v1")


@one_engine
def test_anthropics_client_runs_a_tool_loop(served):
    run(sys.executable, PROGRAMS / "with_anthropic.py", served.url, "forced")


@on("sglang", matrix=USUAL)  # With its reasoning parser, vLLM constrains no such raw prompt.
def test_a_program_on_sglangs_own_client(served):
    run(engines.python_for("sglang"), PROGRAMS / "with_sglang.py", served.url)


@one_engine
def test_requests_generated_from_the_openapi_description_get_no_5xx(served, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(f'hooks = "{PROGRAMS / "short_replies.py"}"\n')
    options = ("--checks=not_a_server_error,response_schema_conformance,status_code_conformance", "--phases=fuzzing")
    limits = ("--max-examples=40", "--seed=1", "--request-timeout=120", "--suppress-health-check=all")
    run(
        pinned.python("clients").with_name("schemathesis"),
        "run",
        f"{served.url}/openapi.json",
        *options,
        *limits,
        cwd=tmp_path,
    )
