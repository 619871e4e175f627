"""A namespace in which plans are carried out on plain values, with a clock that the test moves."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from tests.support.manifests import manifest
from textgen_crds.status import Status
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref, name_of
from textgen_operator.kube.writes import Refusal, Verb
from textgen_operator.observe.model_use import models_in_use
from textgen_operator.observe.observed import Observed, Resource
from textgen_operator.observe.pods import Container, Exit, Pod, Unschedulable
from textgen_operator.observe.shape import shape_of
from textgen_operator.plan.planner import plan
from textgen_operator.status.diagnosis import diagnose
from textgen_operator.status.report import report
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.pod import IDENTITY_FILE, RuntimeStatus, State, digest
from textgen_runtime.protocol.weights import Inspection, Report

RUNNING = {
    "fetch": Container(exit=Exit(code=0)),
    "runtime": Container(running=True, started=True),
    "engine": Container(running=True),
}


@dataclass
class Steps:
    """What one reconcile wrote."""

    writes: list
    status: Status | None
    events: list
    again_in: float | None

    def _of(self, *verbs):
        return [write.manifest for write in self.writes if write.verb in verbs]

    @property
    def apply(self):
        return self._of(Verb.APPLY, Verb.ADOPT)

    @property
    def applied(self):
        return [each["kind"] for each in self.apply]

    @property
    def prune(self):
        return self._of(Verb.DELETE)

    @property
    def touch(self):
        patches = (each["metadata"].get("annotations", {}) for each in self._of(Verb.PATCH))
        return [annotations[names.RELOAD] for annotations in patches if names.RELOAD in annotations]

    @property
    def idle(self):
        return not (self.writes or self.status or self.events)


def _merged(live, patch):
    """As the API server takes a merge patch."""
    merged = {key: _merged(live.get(key, {}), new) if isinstance(new, dict) else new for key, new in patch.items()}
    return {key: value for key, value in (live | merged).items() if value is not None}


def _patched(pod, patch):
    metadata = _merged({"labels": pod.labels, "annotations": pod.annotations}, patch)
    labels, annotations = metadata["labels"], metadata["annotations"]
    return replace(pod, labels=labels, annotations=annotations, reload=annotations.get(names.RELOAD, pod.reload))


class World:
    def __init__(self):
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self.defaults = Defaults()
        self.status = Status()
        self.objects, self.pods, self.replica_sets, self.events = {}, [], [], []
        self.device_memory, self.uid, self.generation = None, "u1", 0
        self.profile = None
        """What inspections find. Release 0.1.0 finds none."""
        self.warnings = {}
        """What Events say holds each object up."""
        self.others_workloads = []
        """The pods and Deployments of the namespace's other services."""
        self.refuses = lambda manifest: None
        """Gives the API server's objection to an object, if it has one."""
        self.write()

    def write(self, annotations=None, **sections):
        """The user applies the example with these sections."""
        self.generation += 1
        self.document = manifest(**sections)
        self.document["metadata"] |= {"namespace": "team", "generation": self.generation}
        self.document["metadata"]["annotations"] = annotations or {}

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def observe(self):
        stored = self.document | {"metadata": self.document["metadata"] | {"uid": self.uid}}
        resource = replace(Resource.read(stored), status=self.status)
        observed = Observed.of(self.now, resource, self.objects.values(), self.pods, self.warnings, self.replica_sets)
        in_use = models_in_use([*self.all(Kind.DEPLOYMENT).values(), *self.others_workloads])
        return replace(observed, device_memory=self.device_memory, models_in_use=in_use)

    def reconcile(self, killed_after=None):
        """As the operator does, unless it is killed after so many writes."""
        observed = self.observe()
        diagnosis, done = diagnose(observed), []
        while True:
            planned = plan(observed, diagnosis, self.defaults)
            for write in planned.writes:
                if len(done) == killed_after:
                    return Steps(done, None, [], None)
                if objection := self.refuses(write.manifest):
                    observed = replace(observed, refusals=[*observed.refusals, Refusal(write, objection)])
                    break
                self._carry_out(write)
                done.append(write)
            else:
                break
        told = report(observed, planned)
        self.status = told.status
        self.events += [event["reason"] for event in told.events]
        return Steps(done, told.status if told.changed else None, told.events, planned.again_in)

    def _carry_out(self, write):
        ref, sent = write.ref, json.loads(json.dumps(write.manifest, sort_keys=True))
        before = self.objects.get(ref)
        if write.verb is Verb.DELETE:
            del self.objects[ref]
            self.pods = [pod for pod in self.pods if pod.job != ref.name]
        elif write.verb is Verb.PATCH and ref.kind is Kind.POD:
            self.pods = [_patched(pod, sent["metadata"]) if pod.name == ref.name else pod for pod in self.pods]
        elif write.verb is Verb.PATCH:
            before["metadata"] = _merged(before["metadata"], sent["metadata"])
        else:
            if before and ref.kind is Kind.CONTROLLER_REVISION:
                assert before["data"] == sent["data"], "the API server lets no revision's data change"
            created = before["metadata"]["creationTimestamp"] if before else self.now.isoformat()
            sent["metadata"] |= {"creationTimestamp": created, "uid": f"uid-{ref.name}"}
            self.objects[ref] = sent

    def add(self, manifest):
        self.objects[Ref.to(manifest)] = manifest

    def all(self, kind):
        return {ref.name: each for ref, each in self.objects.items() if ref.kind is kind}

    def child(self, kind):
        return self.objects.get(names.fixed_child("smol", kind))

    def delete(self, kind):
        for name in self.all(kind):
            del self.objects[Ref(kind, name)]

    @property
    def jobs(self):
        return self.all(Kind.JOB)

    @property
    def claims(self):
        return self.all(Kind.CLAIM)

    def end_job(self, *, failure=None, revision="c0ffee", job=None):
        """The newest Job's pod ends. Its first container has the failure, if there is one."""
        job = job or list(self.jobs.values())[-1]
        spec = job["spec"]["template"]["spec"]
        first, *others = (each["name"] for each in (*spec.get("initContainers", []), *spec["containers"]))
        inspection = (
            None
            if failure
            else Inspection(revision=revision, total_bytes=2**30, weight_bytes=2**30, profile=self.profile)
        )
        ended = Exit(code=3 if failure else 0, message=Report(inspection=inspection, failure=failure).encode().decode())
        containers = {first: Container(exit=ended)} | {
            name: Container(exit=Exit(code=0)) for name in others if not failure
        }
        self.pods.append(Pod(name=f"{name_of(job)}-x", job=name_of(job), gone=True, containers=containers))
        outcome = {"type": "Failed" if failure else "Complete", "status": "True"}
        job["status"] = {"conditions": [outcome | {"lastTransitionTime": self.now.isoformat()}]}

    def deploy(self, revision="c0ffee", **sections):
        """The user applies these sections, and each Job that comes of them succeeds."""
        self.write(**sections)
        steps = self.reconcile()
        while "Job" in steps.applied:
            self.end_job(revision=revision)
            steps = self.reconcile()
        return steps

    @property
    def deployment(self):
        return self.child(Kind.DEPLOYMENT)["spec"]

    @property
    def files(self):
        """The live configs."""
        data = (self.child(Kind.CONFIG_MAP) or {}).get("data", {})
        return {name: text for name, text in data.items() if name != IDENTITY_FILE}

    @property
    def digest(self):
        return digest(self.files[shape_of(self.deployment["template"]).variant.live_file])

    def pod(self, name="pod", *, containers=None, unschedulable=None, **fields):
        """Of the current template; by default it has fetched, and both containers run."""
        return Pod(
            name=name,
            namespace="team",
            shape=shape_of(self.deployment["template"]),
            containers=RUNNING | (containers or {}),
            unschedulable=Unschedulable(unschedulable, self.now) if unschedulable else None,
            **fields,
        )

    def ready_pod(self, name="pod", **answer):
        status = RuntimeStatus(**{"state": State.READY, "config_digest": self.digest} | answer)
        return self.pod(name, ready=True, answer=status)

    def condition(self, type_="Ready"):
        return next(each for each in self.status.conditions if each.type == type_)

    @property
    def state(self):
        return self.status.phase, self.condition().reason

    @property
    def history(self):
        return [(entry.number, entry.state) for entry in self.status.history]

    @property
    def holding(self):
        """The true conditions, Fits aside."""
        return {each.type for each in self.status.conditions if each.status == "True" and each.type != "Fits"}
