from dataclasses import replace

from textgen_operator.kube.objects import Kind

METADATA = {"labels": {"team": "search", "empty": ""}, "annotations": {"example.com/owner": "Search team"}}
SECTIONS = {"replicas": 2, "storage": {"type": "Volume", "accessMode": "ReadWriteMany"}}


def users_part(metadata):
    return {
        field: {key: value for key, value in metadata.get(field, {}).items() if key in METADATA[field]}
        for field in METADATA
    }


def everything(world):
    pods = [{"labels": pod.labels, "annotations": pod.annotations} for pod in world.pods]
    return [users_part(each) for each in (*pods, *(child["metadata"] for child in world.objects.values()))]


def test_it_comes_changes_and_goes_with_no_new_template_or_revision(world):
    world.deploy(**SECTIONS)
    world.pods = [world.ready_pod()]
    world.reconcile()
    template = world.deployment["template"]
    assert {ref.kind for ref in world.objects} >= {Kind.CLAIM, Kind.DISRUPTION_BUDGET, Kind.CONTROLLER_REVISION}

    for wanted in (METADATA, {"labels": {"team": "ads"}, "annotations": {}}, {"labels": {}, "annotations": {}}):
        world.write(childMetadata=wanted, **SECTIONS)
        world.reconcile()
        assert all(each == wanted for each in everything(world))
        assert (world.deployment["template"], world.history, world.reconcile().idle) == (
            template,
            [(1, "Serving")],
            True,
        )


def test_a_jobs_pod_has_it_from_the_start_and_a_running_job_is_not_replaced(world):
    world.write(childMetadata=METADATA)
    world.reconcile()
    ((name, job),) = world.jobs.items()
    assert users_part(job["metadata"]) == users_part(job["spec"]["template"]["metadata"]) == METADATA

    world.write(childMetadata={"labels": {"team": "ads"}})
    world.reconcile()
    assert (list(world.jobs), users_part(job["metadata"])) == ([name], {"labels": {"team": "ads"}, "annotations": {}})


def test_it_applies_while_the_spec_is_invalid_and_leaves_the_keys_of_others(serving):
    serving.pods = [replace(pod, labels={"team": "from-the-template"}) for pod in serving.pods]
    sections = {"service": {"annotations": {"example.com/owner": "own"}}, "engine": {"extraArgs": ["--port=1"]}}
    for wanted in (METADATA, {}):
        serving.write(childMetadata=wanted, **sections)
        serving.reconcile()
        assert serving.pods[0].labels == wanted.get("labels", {}) | {"team": "from-the-template"}
        assert serving.child(Kind.SERVICE)["metadata"]["annotations"]["example.com/owner"] == "own"
