from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from testbed import engines, model
from tests.real.conftest import example
from tests.support.background import until
from tests.support.serve import Serve
from textgen_runtime.engines import dialect_for


def signs(url, names):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    return tuple(sample.value for family in families for sample in family.samples if sample.name in names)


@pytest.mark.matrix
def test_vllm_shows_that_it_works_while_it_reads_a_prompt_in_chunks(no_other_engine, tmp_path):
    manifest, dialect = example("vllm"), dialect_for("vllm")
    manifest["spec"] |= {"model": {"uri": model.folder().as_uri()}, "warmup": {"builtin": False}}
    manifest["spec"]["engine"] |= {"maxModelLen": 4096, "hangSeconds": 15}
    manifest["spec"]["engine"]["extraArgs"] += ["--max-num-batched-tokens=128", "--max-num-seqs=8"]
    with (
        Serve(tmp_path, manifest, "--engine-python", engines.python_for("vllm")) as served,
        ThreadPoolExecutor() as pool,
    ):
        served.ready()
        counted, seen = signs(served.engine_url, dialect.progress_metrics), set()
        reply = pool.submit(served.http.post, "/v1/completions", json={"prompt": " word" * 4000, "max_tokens": 1})

        def look():
            if signs(served.engine_url, dialect.progress_metrics) == counted:
                seen.add(signs(served.engine_url, dialect.activity_metrics))
            return reply.done()

        until(look, seconds=300)
        assert reply.result().status_code == 200
    assert len(seen) > 5
