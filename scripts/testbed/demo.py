"""From an empty cluster to guided answers, with the commands and the client that a user has. Runs in-cluster."""

import json
import shlex
import subprocess
import sys
import time

import jsonschema_rs
from openai import OpenAI

from testbed import cluster
from testbed.cache import CHECKOUT
from testbed.errors import SetupError
from testbed.shell import run

_NAME = "smol"
_READY_SECONDS = 900
_SENTIMENTS = ["正面", "负面", "中性"]
_CITY = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 30},
        "country": {"type": "string", "maxLength": 30},
        "is_capital": {"type": "boolean"},
    },
    "required": ["city", "country", "is_capital"],
    "additionalProperties": False,
}


def main() -> None:
    _show(
        *("helm", "upgrade", "--install", "textgen", "charts/textgen-operator"),
        *("--namespace", "textgen", "--create-namespace", "--values", str(cluster.chart_values()), "--wait"),
    )
    _show("kubectl", "apply", "-f", "examples/vllm-cpu.yaml")
    url = _follow_phases()
    _show("kubectl", "get", "textgenservices")
    with OpenAI(base_url=url.removesuffix("/v1") + "/v1", api_key="unused") as client:
        _stream(client, "Why is the sky blue? Answer in two sentences.")
        _choose(client, "这家餐厅的菜很好吃。这条评论是正面、负面还是中性？")
        _fill(client, "Describe Paris as JSON.")
    _heading("The cluster is still up")
    print(f"scripts/in-cluster kubectl describe tgs {_NAME}")
    print(f"scripts/in-cluster curl http://{_NAME}.default/v1/models")
    print("make cluster-down")


def _follow_phases() -> str:
    """Print each phase as the API server reports it, and return the service's URL once it is ready."""
    started, shown = time.monotonic(), None
    fields = r'{.status.phase}|{.status.url}|{.status.conditions[?(@.type=="Ready")].message}{"\n"}'
    watch = ["kubectl", "get", "tgs", _NAME, "--watch", f"--request-timeout={_READY_SECONDS}s", f"-ojsonpath={fields}"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stdout or ():
                if line.count("|") < 2:  # A message's later lines.
                    continue
                phase, url, message = line.rstrip().split("|", 2)
                if phase and phase != shown:
                    print(f"{time.monotonic() - started:5.0f} s  {phase:<10} {message}", flush=True)
                    shown = phase
                if phase == "Ready":
                    return url
                if phase == "Failed":
                    break
        finally:
            process.terminate()
    raise SetupError(f"{_NAME} did not become ready:\n{run('kubectl', 'describe', 'tgs', _NAME)}")


def _stream(client: OpenAI, question: str) -> None:
    _heading(f"A streamed answer from {client.base_url}: {question}")
    for chunk in client.chat.completions.create(
        model=_NAME, messages=[{"role": "user", "content": question}], temperature=0, max_tokens=120, stream=True
    ):
        print(*(choice.delta.content or "" for choice in chunk.choices), end="", flush=True)
    print()


def _choose(client: OpenAI, question: str) -> None:
    _heading(f"A choice among {'/'.join(_SENTIMENTS)}: {question}")
    answer = _ask(client, question, {"structured_outputs": {"choice": _SENTIMENTS}})
    if answer not in _SENTIMENTS:
        raise SetupError(f"{answer!r} is not one of the choices")


def _fill(client: OpenAI, question: str) -> None:
    _heading(f"An object that satisfies a JSON Schema: {question}")
    response_format = {"type": "json_schema", "json_schema": {"name": "city", "schema": _CITY}}
    jsonschema_rs.validate(_CITY, json.loads(_ask(client, question, {"response_format": response_format})))


def _ask(client: OpenAI, question: str, constraint: object) -> str:
    reply = client.chat.completions.create(
        model=_NAME, messages=[{"role": "user", "content": question}], temperature=0, extra_body=constraint
    )
    answer = reply.choices[0].message.content or ""
    print(answer)
    return answer


def _show(*command: str) -> None:
    _heading(f"$ {shlex.join(command)}")
    print(run(*command, cwd=CHECKOUT), end="", flush=True)


def _heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        sys.exit(f"demo: {error}")
