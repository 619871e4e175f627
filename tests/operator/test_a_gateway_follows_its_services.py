import json
from dataclasses import replace

import pytest
import yaml

from tests.support.manifests import CHECKOUT, manifest
from tests.support.world import World
from textgen_crds.gateway import GatewayStatus
from textgen_crds.manifest import ManifestError, load
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind
from textgen_operator.kube.work_queue import Key
from textgen_operator.kube.writes import Refusal
from textgen_operator.observe.gateway import ObservedGateway
from textgen_operator.observe.gateway_observer import GatewayIndex
from textgen_operator.observe.pods import Container, Pod
from textgen_operator.plan.gateway import plan_gateway
from textgen_operator.status.gateway import report_gateway
from textgen_runtime.config.defaults import Defaults, NetworkPeers
from textgen_runtime.protocol.gateway import CONFIG_FILE
from textgen_runtime.protocol.pod import digest
from textgen_runtime.protocol.router import RouterStatus

EXAMPLE = CHECKOUT / "examples/gateway.yaml"
KEYS, EXPOSED = {"apiKeysSecretRef": {"name": "keys"}}, {"type": "LoadBalancer"}


class Gateway:
    """A gateway in a World, whose own service `smol` shares the namespace's objects with it."""

    def __init__(self, name="models", world=None, **spec):
        self.name, self.world, self.spec = name, world or World(), spec
        self.services, self.pods, self.events, self.status = {}, [], [], GatewayStatus()

    def add(self, name, served_name=None, *, labels=None, ready=True, **sections):
        """Also for a change, which leaves the service its age."""
        before = self.services.get(name, {}).get("metadata", {})
        created = before.get("creationTimestamp", f"2026-01-01T00:00:{len(self.services):02}Z")
        service = manifest(name, **sections)
        service["spec"]["model"] |= {"servedName": served_name} if served_name else {}
        service["metadata"] |= {"creationTimestamp": created, "generation": 1, "labels": labels or {}}
        holds = {"status": str(ready), "observedGeneration": 1}
        conditions = [{"type": each, **holds} for each in ("Ready", "Available")]
        service["status"] = {"url": f"http://{name}.team.svc/v1", "conditions": conditions}
        self.services[name] = service
        return service

    def reconcile(self):
        """Returns the kinds that were written."""
        world = self.world
        metadata = {"name": self.name, "namespace": "team", "uid": "g1", "generation": 1}
        status = self.status.model_dump(mode="json", exclude_none=True)
        document = Kind.TEXTGEN_GATEWAY.header | {"metadata": metadata, "spec": self.spec, "status": status}
        objects = [world.objects[ref] for ref in names.gateway_children(self.name) if ref in world.objects]
        observed = ObservedGateway.of(world.now, document, list(self.services.values()), objects, self.pods)
        planned = plan_gateway(observed, world.defaults)
        while refused := next((each for each in planned.writes if world.refuses(each.manifest)), None):
            observed = replace(observed, refusals=[*observed.refusals, Refusal(refused, "over quota")])
            planned = plan_gateway(observed, world.defaults)
        world.pods, own_pods = self.pods, world.pods
        for write in planned.writes:
            world._carry_out(write)
        self.pods, world.pods = world.pods, own_pods
        told = report_gateway(observed, planned)
        self.status = told.status
        self.events += [event["reason"] for event in told.events]
        return [write.ref.kind.title for write in planned.writes] + ["status"] * told.changed

    def settle(self):
        """Its pods run, and read the table."""
        self.reconcile()
        answer, running = RouterStatus(config_digest=digest(self.text)), {"runtime": Container(running=True)}
        self.pods = [Pod(name=f"pod-{n}", ready=True, answer=answer, containers=running) for n in range(2)]
        self.reconcile()
        return self

    def child(self, kind):
        return self.world.objects.get(names.gateway_child(self.name, kind))

    @property
    def text(self):
        return self.child(Kind.CONFIG_MAP)["data"][CONFIG_FILE]

    @property
    def table(self):
        return {each["name"]: each["models"] for each in json.loads(self.text)["services"]}

    @property
    def models(self):
        return [(each.name, each.service, each.state) for each in self.status.models]

    @property
    def state(self):
        holding = {each.type for each in self.status.conditions if each.status == "True"}
        reason = next(each.reason for each in self.status.conditions if each.type == "Ready")
        return self.status.phase, reason, *sorted(holding & {"Ready", "Reconciling", "Stalled"})


@pytest.fixture
def gateway():
    return Gateway()


def test_it_turns_ready_and_then_writes_nothing(gateway):
    gateway.add("chat", "org/chat", adapters=[{"name": "sql", "uri": "hf://org/sql"}])
    gateway.add("late", ready=False)["status"]["url"] = "http://late.team.svc:8080/v1"
    assert gateway.reconcile() == ["ConfigMap", "Service", "Deployment", "PodDisruptionBudget", "status"]
    assert gateway.state == ("Pending", "StartingPod", "Reconciling")
    assert gateway.settle().state == ("Ready", "Serving", "Ready")
    assert gateway.table == {"chat": ["org/chat", "sql"], "late": ["late"]}
    assert [each["port"] for each in json.loads(gateway.text)["services"]] == [80, 8080]
    status = gateway.status
    assert (status.url, status.ready, status.served) == ("http://models.team.svc/v1", "2/2", "2/3")
    assert (gateway.reconcile(), gateway.events) == ([], ["Serving"])


def test_a_new_service_changes_the_table_and_hurries_it_to_the_same_pods(gateway):
    assert gateway.settle().status.message == "no TextGenService matches spec.selector"
    gateway.add("chat")
    assert gateway.reconcile() == ["ConfigMap", "Pod", "Pod", "status"]
    assert gateway.state == ("Ready", "Reloading", "Reconciling")


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ({"matchLabels": {"team": "red"}}, {"red"}),
        ({"matchExpressions": [{"key": "team", "operator": "In", "values": ["red", "blue"]}]}, {"red", "blue"}),
        ({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["red"]}]}, {"blue", "bare"}),
        ({"matchExpressions": [{"key": "team", "operator": "Exists"}]}, {"red", "blue"}),
        ({"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}, {"bare"}),
    ],
)
def test_the_selector_is_read_as_kubernetes_reads_one(selector, selected):
    gateway = Gateway(selector=selector)
    for name in ("red", "blue", "bare"):
        gateway.add(name, labels=None if name == "bare" else {"team": name})
    assert set(gateway.settle().table) == selected


def test_a_name_stays_with_its_service_until_that_lets_go(gateway):
    gateway.add("oldest")
    gateway.add("holder", "chat")
    gateway.settle()
    gateway.add("oldest", "chat")
    gateway.add("newcomer", "chat")
    gateway.add("holder", "chat", ready=False)
    assert gateway.settle().table == {"holder": ["chat"], "newcomer": [], "oldest": []}
    assert gateway.state == ("Degraded", "Serving", "Ready")
    assert "newcomer also claims the model chat, which stays with holder" in gateway.status.message
    assert gateway.events.count("ModelConflict") == 2

    gateway.add("holder", "renamed", ready=False)  # Its old pods still answer to the old name.
    assert gateway.settle().table["holder"] == ["chat", "renamed"]
    gateway.add("holder", "renamed")
    assert gateway.settle().table == {"holder": ["renamed"], "newcomer": [], "oldest": ["chat"]}
    del gateway.services["oldest"]
    assert gateway.settle().state == ("Ready", "Serving", "Ready")
    assert gateway.models == [("chat", "newcomer", "Served"), ("renamed", "holder", "Served")]


def test_a_canary_takes_no_name_from_the_serving_pods(gateway):
    gateway.add("smol", "old", adapters=[{"name": "sql", "uri": "hf://org/sql"}])
    gateway.settle()
    gateway.add("smol", "new")["status"]["canary"] = {"revision": 2, "weight": 20, "ready": "1/1"}
    assert gateway.settle().table == {"smol": ["new", "old", "sql"]}
    gateway.add("smol", "new")
    assert gateway.settle().table == {"smol": ["new"]}


def test_it_is_exposed_only_once_no_pod_leads_to_a_service_without_auth(gateway):
    gateway.add("bare")
    gateway.add("keyed", auth=KEYS)
    gateway.add("public", auth={"open": True})
    gateway.settle().spec["service"] = EXPOSED
    for _ in range(2):
        gateway.reconcile()
        assert (set(gateway.table), gateway.child(Kind.SERVICE)["spec"]["type"]) == ({"keyed", "public"}, "ClusterIP")
    assert gateway.settle().child(Kind.SERVICE)["spec"]["type"] == "LoadBalancer"
    assert gateway.models[0] == ("bare", "bare", "Withheld")
    assert "auth.open: true" in gateway.status.message

    del gateway.spec["service"]
    gateway.reconcile()
    assert ("bare" in gateway.table, gateway.child(Kind.SERVICE)["spec"]["type"]) == (False, "ClusterIP")
    assert "bare" in gateway.settle().table


def test_a_gateway_and_a_service_of_one_name_leave_each_other_alone():
    world = World()
    world.deploy()
    before, late = dict(world.objects), Gateway("smol", world)
    assert (late.reconcile(), late.state) == (["status"], ("Failed", "NameConflict", "Stalled"))
    assert world.objects == before

    early = Gateway("smol").settle()
    early.add("smol")
    assert not early.world.reconcile().writes
    assert (early.world.condition().reason, early.settle().table) == ("NameConflict", {})


def test_a_refused_child_holds_up_no_other(gateway):
    gateway.world.refuses = lambda each: each["kind"] == "PodDisruptionBudget"
    gateway.add("chat")
    assert gateway.settle().state == ("Degraded", "ChildRejected", "Reconciling")
    gateway.world.wait(200)
    assert (gateway.settle().state, gateway.table) == (("Degraded", "ChildRejected", "Stalled"), {"chat": ["chat"]})


def test_status_says_why_no_pod_runs(gateway):
    gateway.settle()
    gateway.pods = [Pod(name="pod", containers={"runtime": Container(image="x:1", waiting_reason="ErrImagePull")})]
    gateway.reconcile()
    assert gateway.state[:2] == ("Failed", "ImagePullFailed")
    assert gateway.events[1:] == ["Outage", "ImagePullFailed"]
    gateway.spec["replicas"], gateway.pods = 0, []
    gateway.reconcile()
    assert (gateway.state, gateway.child(Kind.DISRUPTION_BUDGET)) == (("Stopped", "Stopped", "Ready"), None)


def test_a_spec_that_cannot_be_read_changes_nothing_and_forgets_no_name(gateway):
    gateway.add("chat")
    gateway.settle().spec["resources"] = {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}
    assert (gateway.reconcile(), gateway.state) == (["status"], ("Degraded", "InvalidSpec", "Stalled"))
    assert gateway.models == [("chat", "chat", "Served")]


def test_its_pods_suit_the_cluster():
    peer = {"namespaceSelector": {"matchLabels": {"team": "search"}}}
    placement = {"nodeSelector": {"pool": "system"}, "tolerations": [{"operator": "Exists"}]}
    gateway = Gateway(pods=placement | {"labels": {"mesh": "on"}}, childMetadata={"labels": {"cost": "4711"}})
    world = gateway.world
    world.defaults = Defaults(fixed_ids=False, network_policy=NetworkPeers(api_from=[peer], admin_from=[peer]))
    world.deploy()
    template = gateway.settle().child(Kind.DEPLOYMENT)["spec"]["template"]
    labels, pod = template["metadata"]["labels"], template["spec"]
    assert (placement | {"automountServiceAccountToken": False}).items() <= pod.items()
    assert "runAsUser" not in pod["securityContext"]
    assert [volume.keys() for volume in pod["volumes"]] == [{"name", "configMap"}]
    assert (labels["mesh"], gateway.pods[0].labels["cost"]) == ("on", "4711")

    own, services = gateway.child(Kind.NETWORK_POLICY)["spec"], world.child(Kind.NETWORK_POLICY)["spec"]
    assert own["podSelector"]["matchLabels"].items() <= labels.items()
    assert [rule["from"] for rule in own["ingress"]] == [[peer], [peer]]
    (_, gateways), admins = (rule["from"] for rule in services["ingress"])
    assert gateways["podSelector"]["matchLabels"].items() <= labels.items()
    assert admins == [peer]


def test_only_a_change_that_matters_wakes_the_gateways_of_its_namespace(gateway):
    index, service = GatewayIndex(), gateway.add("chat")
    assert index.gateway_changed("team", "models", gone=False) == Key("team", "models.gateway")
    downloading = service | {"status": service["status"] | {"message": "downloading 40%"}}
    heard = [("team", service, False), ("team", downloading, False), ("other", service, False), ("team", service, True)]
    assert [len(index.service_changed(space, each, gone=gone)) for space, each, gone in heard] == [1, 0, 0, 1]


def test_the_command_finds_the_service_beside_a_gateway(tmp_path):
    (both := tmp_path / "both.yaml").write_text(f"{EXAMPLE.read_text()}---\n{yaml.safe_dump(manifest())}")
    assert load(both).metadata.name == "smol"
    with pytest.raises(ManifestError, match=r"no document has kind: TextGenService \(found TextGenGateway\)"):
        load(EXAMPLE)
