from datetime import UTC, datetime, timedelta

import pytest

from tests.support.manifests import manifest
from textgen_operator.kube.lister import Lister
from textgen_operator.kube.objects import Kind
from textgen_operator.kube.work_queue import Key
from textgen_operator.kube.writes import Verb, Write
from textgen_operator.observe.namespace_models import NamespaceModels
from textgen_operator.observe.observer import Observer
from textgen_operator.observe.pod_poller import PodPoller

OWNED = {
    "name": "child",
    "uid": "u2",
    "creationTimestamp": "2026-01-01T00:00:00Z",
    "ownerReferences": [{"uid": "u1", "controller": True}],
}
QUEUED_JOB = Kind.JOB.header | {"metadata": OWNED, "status": {}}
REFUSED_JOB = QUEUED_JOB | {"status": {"startTime": "2026-01-01T00:00:00Z"}}
UNBOUND_CLAIM = Kind.CLAIM.header | {"metadata": OWNED, "spec": {}, "status": {"phase": "Pending"}}
POD = Kind.POD.header | {"metadata": {"name": "pod", "uid": "u3", "labels": {}}, "spec": {"containers": []}}
ENDED_POD = POD | {"metadata": OWNED | {"ownerReferences": []}, "status": {"phase": "Failed"}}


class Namespace:
    """Holds a service and these objects."""

    def __init__(self, objects, **sections):
        self.objects, self.service = objects, manifest(**sections)

    async def get(self, kind, name):
        return self.service | {"metadata": {"name": name, "uid": "u1"}} if kind is Kind.TEXTGEN_SERVICE else None

    async def select(self, kind, **_):
        return [each for each in self.objects if Kind.of(each) is kind]

    async def pages(self, selection):
        for each in await self.select(selection.kind):
            yield {"items": [each]}

    async def node_labels(self):
        return []


@pytest.mark.parametrize(
    ("objects", "polls"),
    [
        pytest.param([QUEUED_JOB], False, id="a Job in its controller's queue"),
        pytest.param([REFUSED_JOB], True, id="a Job that got no pod"),
        pytest.param([UNBOUND_CLAIM], False, id="a claim at 0 replicas"),
        pytest.param([UNBOUND_CLAIM, POD], True, id="a claim and a pod"),
        pytest.param([UNBOUND_CLAIM, ENDED_POD], False, id="a claim and a pod that was left behind"),
    ],
)
async def test_a_service_asks_for_events_again_only_while_something_is_held_up(objects, polls):
    observer = Observer(PodPoller(session=None, changed=None), Lister(), kinds=())
    observed = await observer.observe(Namespace(objects), Key("team", "smol"))
    assert bool(observed.look_again_in) is polls


@pytest.mark.parametrize("is_due", [True, False])
async def test_the_models_of_the_whole_namespace_are_looked_up_only_for_a_sweep(is_due):
    served, stopped = (f"hf-org-{name}-{'0' * 20}" for name in ("served", "stopped"))
    pod = POD | {"spec": {"nodeName": "a", "containers": [{"name": "engine", "command": [f"/store/{served}"]}]}}
    deployment = Kind.DEPLOYMENT.header | {"spec": {"template": {"args": [f"--model=/store/{stopped}"]}}}
    last = QUEUED_JOB | {
        "metadata": OWNED | {"name": "smol-sweep-0-1", "creationTimestamp": datetime.now(UTC).isoformat()}
    }
    namespace = Namespace(
        [pod, deployment, *([] if is_due else [last])], storage={"type": "NodeCache", "keepUnusedDays": 1}
    )

    observer = Observer(PodPoller(session=None, changed=None), Lister(), kinds=())
    observed = await observer.observe(namespace, Key("team", "smol"))

    assert (observed.models_in_use, observed.pods[0].node) == ({served, stopped} if is_due else None, "a")


@pytest.mark.parametrize(
    ("others", "seconds_later", "namespace", "reads_again"),
    [(200, 59, "team", False), (200, 60, "team", True), (200, 0, "other", True), (3, 0, "team", True)],
)
async def test_only_the_sweeps_of_one_crowded_namespace_share_a_reading(others, seconds_later, namespace, reads_again):
    model, now = f"hf-org-new-{'0' * 20}", datetime.now(UTC)
    api, models = Namespace([POD] * others), NamespaceModels()
    assert await models.in_use(api, "team", now) == set()

    api.objects.append(POD | {"spec": {"containers": [{"command": [f"/store/{model}"]}]}})

    found = await models.in_use(api, namespace, now + timedelta(seconds=seconds_later))
    assert found == ({model} if reads_again else set())


async def test_a_shared_reading_keeps_the_model_of_a_service_that_has_come_since_and_has_no_pod():
    api = Namespace([POD] * 200, storage={"type": "NodeCache", "keepUnusedDays": 1})
    observer = Observer(PodPoller(session=None, changed=None), Lister(), kinds=())
    assert (await observer.observe(api, Key("team", "smol"))).models_in_use == set()

    models = {namespace: f"hf-org-{namespace}-{'0' * 20}" for namespace in ("team", "other")}
    for namespace, model in models.items():
        spec = {"replicas": 0, "template": {"args": [f"--model=/store/{model}"]}}
        write = Write(Verb.APPLY, Kind.DEPLOYMENT.header | {"metadata": {"name": "asleep"}, "spec": spec})
        observer.expect(Key(namespace, "asleep"), [write, Write.patch(write.ref, {})])

    assert (await observer.observe(api, Key("team", "smol"))).models_in_use == {models["team"]}
