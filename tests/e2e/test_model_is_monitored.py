"""A real Prometheus, with the scrape jobs that the Prometheus Operator would make of the chart's PodMonitors."""

import json
import re
import socket
import subprocess

import httpx
import pytest
import yaml

from testbed import programs
from testbed.kube import condition, eventually
from tests.support.load import no_request_fails
from tests.support.manifests import CHECKOUT, manifest


def scrape_job(monitor, kubeconfig):
    def keep(label, value):
        return {
            "action": "keep",
            "source_labels": [f"__meta_kubernetes_pod_{re.sub(r'[./]', '_', label)}"],
            "regex": value,
        }

    selector, (endpoint,) = monitor["spec"]["selector"], monitor["spec"]["podMetricsEndpoints"]
    own = [
        {"source_labels": each["sourceLabels"], "target_label": each["targetLabel"], "action": each["action"]}
        | {"regex": each.get("regex", "(.*)")}
        for each in endpoint.get("relabelings", [])
    ]
    return {
        "job_name": monitor["metadata"]["name"],
        "honor_labels": endpoint.get("honorLabels", False),
        "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": str(kubeconfig)}],
        "relabel_configs": [
            *(keep(f"label_{key}", value) for key, value in selector.get("matchLabels", {}).items()),
            *(keep(f"label_{each['key']}", "|".join(each["values"])) for each in selector.get("matchExpressions", [])),
            keep("container_port_name", endpoint["port"]),
            {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
            *own,
        ],
    }


@pytest.fixture
def chart(test_cluster):
    values = "--set=monitoring.podMonitors=true,monitoring.alerts=true,monitoring.dashboard=true"
    command = test_cluster.target.helm("template", CHECKOUT / "charts/textgen-operator", values)
    objects = list(filter(None, yaml.safe_load_all(subprocess.check_output(command))))
    return lambda kind: [each for each in objects if each["kind"] == kind]


@pytest.fixture
def prometheus(test_cluster, operator, chart, tmp_path):
    """Gives the `data` of a route of its API, or `None` while it starts."""
    (rules,) = chart("PrometheusRule")
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules["spec"]))
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [scrape_job(monitor, test_cluster.target.kubeconfig) for monitor in chart("PodMonitor")],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def ask(route, **parameters):
        try:
            reply = httpx.get(f"http://{address}/api/v1/{route}", params=parameters, timeout=60, trust_env=False)
        except httpx.ConnectError:
            return None
        return None if reply.status_code == 503 else reply.raise_for_status().json()["data"]

    with subprocess.Popen([programs.prometheus(), f"--web.listen-address={address}"], cwd=tmp_path) as process:
        try:
            eventually(lambda: ask("rules"))
            yield ask
        finally:
            process.kill()


def dashboard_queries(chart, space, title=""):
    """Those of the panels whose title ends so, for the service `smol`."""
    (dashboard,) = (json.loads(each["data"]["textgen.json"]) for each in chart("ConfigMap"))
    variables = {"$namespace": space.name, "$service": "smol", "$__rate_interval": "1m"}
    return [
        re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
        for panel in dashboard["panels"]
        if panel["title"].endswith(title)
        for target in panel["targets"]
    ]


def test_every_panel_has_data_and_the_rules_see_a_failed_service(model, client, space, chart, prometheus):
    space.apply(manifest("broken", model={"uri": "hf://nobody/no-such-model"}))
    space.kubectl("apply", "--filename", CHECKOUT / "examples/gateway.yaml")
    queries = dashboard_queries(chart, model.space)

    def without_data():
        messages = [{"role": "user", "content": "Hi"}]
        list(client.chat.completions.create(model="smol", messages=messages, stream=True, max_tokens=4))
        results = {query: prometheus("query", query=query)["result"] for query in queries}
        return [query for query, series in results.items() if all(each["value"][1] == "NaN" for each in series)]

    assert len(queries) > 8
    eventually(without_data, lambda left: not left)
    eventually(lambda: prometheus("query", query='{__name__=~"vllm:generation_tokens.*"}')["result"])

    def alerts():
        return {
            (each["labels"]["alertname"], each["labels"].get("textgen_service"))
            for each in prometheus("alerts")["alerts"]
        }

    eventually(alerts, lambda now: ("TextGenServiceFailed", "broken") in now)
    eventually(alerts, lambda now: ("TextGenOperatorAbsent", None) not in now)
    scraped = 'textgen_router_requests_in_flight{textgen_gateway="models"}'
    eventually(lambda: prometheus("query", query=scraped)["result"])
    (group,) = prometheus("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    named = {name for rule in group["rules"] for name in re.findall(r"textgen_\w+(?=[{\[)])", rule["query"])}
    metrics = named - {"textgen_service", "textgen_gateway"}
    eventually(lambda: metrics - set(prometheus("label/__name__/values")), lambda unknown: not unknown)


@pytest.mark.matrix
def test_the_dashboard_sets_a_canary_beside_the_serving_revision(space, serve, chart, prometheus):
    serve(space, routing={"replicas": 1})
    space.serving_pods("smol", 1)
    changed = {"defaults": {"systemPrompt": "Be brief."}}
    serve(space, routing={"replicas": 1}, generation=changed, rollout={"canary": {"weight": 50}})
    space.wait_for("smol", "Canary")
    queries = dashboard_queries(chart, space, "by revision")

    def revisions(query):
        series = prometheus("query", query=query)["result"]
        return {each["metric"].get("textgen_revision") for each in series if each["value"][1] != "NaN"}

    assert len(queries) == 8
    with no_request_fails(space):
        eventually(lambda: [each for each in queries if not revisions(each) >= {"1", "2"}], [].__eq__)
    (rule,) = (each for each in prometheus("rules")["groups"][0]["rules"] if each["name"] == "TextGenCanaryFails")
    assert (rule["health"], rule["alerts"]) == ("ok", [])


def test_the_drain_of_the_only_pod_reads_as_an_outage_and_alerts(space, serve, drain, prometheus):
    def value(metric):
        series = prometheus("query", query=f'{metric}{{namespace="{space.name}"}}')["result"]
        return [each["value"][1] for each in series]

    serve(space)
    space.serving_pods("smol", 1)
    drain(space)
    status = space.wait_for("smol", "Unschedulable")
    assert (status["phase"], condition(status, "Available")["reason"]) == ("Failed", "Outage")
    assert "the service is down" in status["message"]
    assert "uncordon" in status["message"]
    assert " 0/1 " in space.kubectl("get", "tgs")
    space.wait_for_events("smol", "Outage")
    assert ("Warning", "Outage") in {(event["type"], event["reason"]) for event in space.events("smol")}

    alert = f'ALERTS{{alertname="TextGenServiceDown",namespace="{space.name}"}}'
    eventually(lambda: prometheus("query", query=alert)["result"])
    assert (value("textgen_service_ready_replicas"), value("textgen_service_wanted_replicas")) == (["0"], ["1"])
