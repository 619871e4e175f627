"""Each engine's own argument parser reads what we render. No engine is started."""

import copy
import json
import os
import subprocess

import pytest

from testbed import engines
from tests.support.manifests import EVERY_FIELD
from textgen_crds.manifest import parse
from textgen_runtime.config.resolve import resolve
from textgen_runtime.engines import launcher_for
from textgen_runtime.engines.failures import explain_exit

pytestmark = pytest.mark.engine

# Each defines `parser`, and the names of the parsers of `tools` and of `reasoning`.
PARSERS = {
    "vllm": """
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = FlexibleArgumentParser()
ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
tools, reasoning = ToolParserManager.list_registered(), ReasoningParserManager.list_registered()
""",
    "sglang": """
import argparse
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.server_args import ServerArgs
parser = argparse.ArgumentParser()
ServerArgs.add_cli_args(parser)
tools, reasoning = list(FunctionCallParser.ToolCallParserEnum), list(ReasoningParser.DetectorMap)
""",
}
REPORT = """
import json, sys
settings = vars(parser.parse_args(sys.argv[1:]))
print(json.dumps({"settings": settings, "tools": tools, "reasoning": reasoning}, default=repr), flush=True)
parser.parse_args([*sys.argv[1:], "--no-such-flag"])
"""
BOTH = {"host": "127.0.0.1", "port": 8001, "dtype": "float16", "quantization": "awq", "chat_template": "/t.jinja"}
BOTH |= {"enable_lora": True, "max_lora_rank": 16}
EXPECTED = {
    "vllm": {
        "model_tag": "/weights",
        "served_model_name": ["qwen-7b"],
        "max_model_len": 8192,
        "gpu_memory_utilization": 0.85,
        "enforce_eager": True,
        "cpu_offload_gb": 1.5,
        "tensor_parallel_size": 2,
        "pipeline_parallel_size": 2,
        "enable_auto_tool_choice": True,
        "shutdown_timeout": 5,
    },
    "sglang": {
        "model_path": "/weights",
        "served_model_name": "qwen-7b",
        "context_length": 8192,
        "mem_fraction_static": 0.85,
        "disable_decode_cuda_graph": True,
        "cpu_offload_gb": 2,
        "tp_size": 2,
        "pp_size": 2,
        "grammar_backend": "xgrammar",
        "enable_metrics": True,
    },
}


@pytest.fixture(scope="module", params=PARSERS)
def parsed(request):
    name = request.param
    document = copy.deepcopy(EVERY_FIELD)
    document["spec"]["engine"] |= {"name": name, "extraArgs": []}
    document["spec"]["adapters"] = []
    python = str(engines.python_for(name))
    command = resolve(parse(document)).engine.command(
        python=python, weights="/weights", port=8001, chat_template="/t.jinja"
    )
    result = subprocess.run(
        [python, "-c", PARSERS[name] + REPORT, *command.argv[command.argv.index("-m") + 2 :]],
        env={**os.environ, **engines.ENVIRONMENT[name]},
        capture_output=True,
        text=True,
    )
    reports = [line for line in result.stdout.splitlines() if line.startswith('{"settings"')]
    assert reports, result.stderr
    return name, json.loads(reports[0]), result


def test_every_setting_arrives(parsed):
    name, report, _ = parsed
    expected = (
        BOTH | EXPECTED[name] | {"trust_remote_code": True, "tool_call_parser": "hermes", "reasoning_parser": "qwen3"}
    )
    assert {key: report["settings"][key] for key in expected} == expected


def test_the_engine_knows_each_formats_parsers(parsed):
    name, report, _ = parsed
    launcher = launcher_for(name)
    for kind, table in (("tools", launcher.tool_parsers), ("reasoning", launcher.reasoning_parsers)):
        assert {getattr(parser, "name", parser) for parser in table.values()} <= set(report[kind])


def test_a_bad_flag_is_recognized_in_the_engines_own_words(parsed):
    _, _, result = parsed
    failure = explain_exit(result.returncode, result.stderr)
    assert failure.reason == "BadEngineFlag"
    assert "--no-such-flag" in failure.message
