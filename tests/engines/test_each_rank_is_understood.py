"""Each engine's own parser reads the command of every rank, for each vendor. No engine is started."""

import json
import os
import subprocess

import pytest

from testbed import engines
from tests.engines.test_command_lines_parse_in_real_engines import PARSERS
from tests.support.inspections import DEEPSEEK_V3, DEEPSEEK_V3_BYTES, inspected
from tests.support.manifests import resource
from textgen_crds.engine import Degrees
from textgen_runtime.config.resolve import resolve
from textgen_runtime.engines.accelerators import BUILDS
from textgen_runtime.engines.launch import Rank

pytestmark = [pytest.mark.engine, pytest.mark.matrix]

SPLITS = [
    ({}, Degrees(8, 2, 1)),
    ({"tensor": 16}, Degrees(16, 1, 1)),
    ({"data": 2, "expert": True}, Degrees(8, 1, 2, True)),
    ({"data": 16, "expert": True}, Degrees(1, 1, 16, True)),
]
READS_ALL = """
import json, sys
print("\\n" + json.dumps([vars(parser.parse_args(each)) for each in json.load(sys.stdin)], default=repr))
"""


def vllm_expects(degrees, rank):
    return {
        "tensor_parallel_size": degrees.tensor,
        "pipeline_parallel_size": degrees.pipeline,
        "data_parallel_size": degrees.data,
        "enable_expert_parallel": degrees.expert,
        "distributed_executor_backend": "mp",
        "master_addr": "10.0.0.10",
        "master_port": 29501,
        "headless": rank > 0,
        "api_server_count": 1 if degrees.data > 1 and rank == 0 else None,
    }


def sglang_expects(degrees, _):
    return {
        "tp_size": degrees.tensor * degrees.data,
        "pp_size": degrees.pipeline,
        "attn_dp_size": degrees.data,
        "ep_size": 16 if degrees.expert else 1,
        "dist_init_addr": "10.0.0.10:29501",
    }


def ranks_of(name):
    model = inspected(DEEPSEEK_V3_BYTES, **DEEPSEEK_V3)
    for kind, arch in (row[1:] for row in BUILDS if row[0] == name and row[1] != "cpu"):
        accelerator = {"type": kind, "count": 8, "nodes": 2} | ({"arch": arch} if arch else {})
        for parallelism, degrees in SPLITS:
            engine = {"name": name, "version": engines.VERSIONS[name], "parallelism": parallelism}
            launch = resolve(resource(accelerator=accelerator, engine=engine), model)
            argv = launch.engine.command(python="python", weights="/weights", port=8001).argv
            for index in range(2):
                rank = Rank(index=index, address=f"10.0.0.1{index}", interface="eth0", leader="10.0.0.10")
                own = launch.engine.launcher.for_rank(degrees, rank).argv
                yield degrees, index, [*argv[argv.index("-m") + 2 :], *own]


@pytest.mark.parametrize(("name", "expects"), [("vllm", vllm_expects), ("sglang", sglang_expects)])
def test_every_rank_gets_its_place(name, expects):
    ranks = list(ranks_of(name))
    done = subprocess.run(
        [engines.python_for(name), "-c", PARSERS[name] + READS_ALL],
        input=json.dumps([arguments for *_, arguments in ranks]),
        env={**os.environ, **engines.ENVIRONMENT[name]},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr[-2000:]
    for (degrees, rank, arguments), read in zip(ranks, json.loads(done.stdout.splitlines()[-1]), strict=True):
        expected = {"nnodes": 2, "node_rank": rank, "host": "127.0.0.1"} | expects(degrees, rank)
        assert {key: read[key] for key in expected} == expected, arguments
