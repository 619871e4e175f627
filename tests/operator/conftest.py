"""A world in which plans are carried out on plain values, with a clock that the test moves."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.manifests import manifest
from textgen_crds.manifest import parse
from textgen_crds.status import Status
from textgen_operator import names
from textgen_operator.objects import Kind, name_of
from textgen_operator.observed import Observed
from textgen_operator.plan import plan
from textgen_operator.pods import Container, Exit, Pod
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.pod import RuntimeStatus, State, digest
from textgen_runtime.protocol.weights import Inspection, Report


class World:
    def __init__(self):
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self.defaults = Defaults()
        self.status = Status()
        self.children, self.jobs, self.pods, self.events, self.strangers = {}, {}, [], [], []
        self.claims, self.complaints, self.device_memory = {}, {}, None
        self.generation = 0
        self.write()

    def write(self, annotations=None, **sections):
        """The user applies the example with these sections."""
        self.generation += 1
        document = manifest(**sections)
        document["metadata"] |= {
            "namespace": "team",
            "uid": "u1",
            "generation": self.generation,
            "annotations": annotations,
        }
        self.service = parse(document)

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def reconcile(self):
        observed = Observed(
            now=self.now,
            metadata=self.service.metadata,
            status=self.status,
            service=self.service,
            children=dict(self.children),
            strangers=self.strangers,
            jobs=list(self.jobs.values()),
            pods=self.pods,
            claims=dict(self.claims),
            complaints=self.complaints,
            device_memory=self.device_memory,
        )
        steps = plan(observed, self.defaults)
        for applied in json.loads(json.dumps(steps.apply, sort_keys=True)):
            applied["metadata"]["creationTimestamp"] = self.now.isoformat()
            if Kind.of(applied) is Kind.JOB:
                self.jobs[name_of(applied)] = applied
            elif Kind.of(applied) is Kind.CLAIM:
                self.claims[name_of(applied)] = applied
            else:
                self.children[Kind.of(applied)] = applied
        for released in steps.release:
            self.claims[name_of(released)]["metadata"].pop("ownerReferences", None)
        for pruned in steps.prune:
            assert (
                self.jobs.pop(name_of(pruned), None)
                or self.claims.pop(name_of(pruned), None)
                or self.children.pop(Kind.of(pruned))
            )
            self.pods = [pod for pod in self.pods if pod.job != name_of(pruned)]
        self.status = steps.status or self.status
        self.events += [event["reason"] for event in steps.events]
        return steps

    def end_job(self, *, failure=None, revision="c0ffee"):
        """The newest Job's pod reports."""
        name, job = list(self.jobs.items())[-1]
        inspection = None if failure else Inspection(revision=revision, total_bytes=2**30, weight_bytes=2**30)
        ended = Exit(code=3 if failure else 0, message=Report(inspection=inspection, failure=failure).encode().decode())
        self.pods.append(
            Pod(name=f"{name}-x", job=name, gone=True, containers={name.split("-")[1]: Container(exit=ended)})
        )
        outcome = {"type": "Failed" if failure else "Complete", "status": "True"}
        job["status"] = {"conditions": [outcome | {"lastTransitionTime": self.now.isoformat()}]}

    @property
    def deployment(self):
        return self.children[Kind.DEPLOYMENT]["spec"]

    @property
    def digest(self):
        return digest(self.children[Kind.CONFIG_MAP]["data"]["live.json"])

    def pod(self, name="pod", *, containers=None, **fields):
        """Of the current template; by default it has fetched, and both containers run."""
        usual = {
            "fetch": Container(exit=Exit(code=0)),
            "runtime": Container(running=True, started=True),
            "engine": Container(running=True),
        }
        template = self.deployment["template"]["metadata"]["labels"][names.TEMPLATE_LABEL]
        return Pod(
            name=name, template=template, containers=usual if containers is None else usual | containers, **fields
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
    def holding(self):
        """The true conditions, Fits aside."""
        return {each.type for each in self.status.conditions if each.status == "True" and each.type != "Fits"}


@pytest.fixture
def world():
    return World()


@pytest.fixture
def deployed(world):
    """Inspected, with no pod yet."""
    world.reconcile()
    world.end_job()
    world.reconcile()
    return world


@pytest.fixture
def serving(deployed):
    deployed.pods = [deployed.ready_pod()]
    (touch,) = deployed.reconcile().touch
    deployed.pods = [replace(deployed.pods[0], reload=touch.value)]
    return deployed
