import pytest

from tests.support.manifests import resource
from textgen_operator.render import render
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.errors import SpecError

RIGHTS = ["allowHostAccess", "allowPrivilege", "allowServiceAccounts"]


def pods(spec, *rights, metadata=None):
    """The inspect Job's and the Deployment's."""
    service = resource(accelerator={"type": "nvidia"}, podTemplate={"metadata": metadata, "spec": spec})
    objects = render(service, None, Defaults.model_validate({"podTemplate": dict.fromkeys(rights, True)}))
    return objects[0]["spec"]["template"], objects[-1]["spec"]["template"]


def engine(**fields):
    return {"containers": [{"name": "engine", **fields}]}


def test_lists_merge_by_name_and_other_entries_are_added():
    home = {"name": "HOME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    spec = engine(env=[home], volumeMounts=[{"name": "shm", "mountPath": "/more"}], livenessProbe={"periodSeconds": 30})
    spec["containers"].append({"name": "logs", "image": "shipper:1"})
    _, server = pods(spec | {"tolerations": [{"key": "spot", "operator": "Exists"}]})

    _, merged, _ = server["spec"]["containers"]
    assert [variable for variable in merged["env"] if variable["name"] == "HOME"] == [home]
    assert {"/dev/shm", "/more"} <= {mount["mountPath"] for mount in merged["volumeMounts"]}
    assert (merged["livenessProbe"]["periodSeconds"], "exec" in merged["livenessProbe"]) == (30, True)
    assert [each["key"] for each in server["spec"]["tolerations"]] == ["nvidia.com/gpu", "spot"]


def test_jobs_get_the_placement_the_identity_and_the_settings_of_fetch():
    fetch = {"name": "fetch", "resources": {"limits": {"memory": "1Gi"}}}
    spec = {
        "nodeSelector": {"kubernetes.io/arch": "arm64"},
        "serviceAccountName": "s3",
        "initContainers": [fetch],
        "runtimeClassName": "gpu",
    }
    job, _ = pods(spec | engine(workingDir="/tmp"), "allowServiceAccounts", metadata={"labels": {"team": "a"}})
    (container,) = job["spec"]["containers"]
    assert (container["name"], container["resources"]["limits"]["memory"]) == ("inspect", "1Gi")
    assert (job["spec"]["nodeSelector"], job["spec"]["serviceAccountName"]) == (spec["nodeSelector"], "s3")
    assert ("runtimeClassName" in job["spec"], job["metadata"]["labels"]["team"]) == (False, "a")


@pytest.mark.parametrize(
    ("right", "spec"),
    [
        ("allowHostAccess", {"hostNetwork": True}),
        ("allowHostAccess", {"hostPID": True}),
        ("allowHostAccess", {"nodeName": "control-plane"}),
        ("allowHostAccess", {"volumes": [{"name": "store", "hostPath": {"path": "/"}}]}),
        ("allowHostAccess", {"volumes": [{"name": "x", "aFutureKind": {}}]}),
        ("allowHostAccess", engine(ports=[{"containerPort": 1, "hostPort": 1}])),
        ("allowHostAccess", engine(lifecycle={"postStart": {"httpGet": {"host": "other.invalid", "port": 1}}})),
        ("allowPrivilege", engine(securityContext={"privileged": True})),
        ("allowPrivilege", engine(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}})),
        ("allowPrivilege", {"securityContext": {"runAsUser": 0}}),
        ("allowPrivilege", {"securityContext": {"sysctls": []}}),
        (
            "allowPrivilege",
            {"initContainers": [{"name": "x", "image": "x", "securityContext": {"runAsNonRoot": False}}]},
        ),
        ("allowServiceAccounts", {"serviceAccountName": "admin"}),
        ("allowServiceAccounts", {"automountServiceAccountToken": True}),
        ("allowServiceAccounts", {"volumes": [{"name": "t", "projected": {"sources": [{"serviceAccountToken": {}}]}}]}),
    ],
)
def test_each_power_takes_its_own_right(right, spec):
    with pytest.raises(SpecError, match=rf"podTemplate\.{right}"):
        pods(spec, *(other for other in RIGHTS if other != right))
    assert pods(spec, right) != pods({})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"serviceAccount": "admin"}, "serviceAccount cannot be set"),
        ({"nodeselector": {}}, "nodeSelector"),
        (engine(args=["--port=1"]), "engine.extraArgs"),
        (engine(image="x"), "engine.image"),
        ({"containers": [{"name": "engin"}]}, "name engine or runtime"),
        ({"initContainers": [{"name": "prepare-cache", "image": "x"}]}, "belongs to the operator"),
        ({"containers": {"name": "engine"}}, "must be a list"),
        ({"affinity": "none"}, "must be a mapping"),
        ({"affinity": {"nodeAffinity": []}}, "nodeAffinity must be a mapping"),
        ({"nodeSelector": "gpu"}, "nodeSelector must be a mapping"),
        ({"schedulingGates": ["kueue"]}, "must be a list of mappings"),
        ({"volumes": [{"emptyDir": {}}]}, "needs a name"),
        ({"volumes": [{"name": "x", "persistentVolumeClaim": {"name": "x"}}]}, "needs a claimName"),
        (engine(volumeMounts=[{"mountPath": "/x"}]), "needs the name of a volume"),
        (engine(volumeMounts=[{"name": "x"}]), r"volumeMounts\[0\] needs a mountPath"),
        ({"initContainers": [{"name": "fetch", "env": [{"value": "x"}]}]}, r"env\[0\] needs a name"),
        ({"initContainers": [{"name": "fetch", "env": {"HF_TOKEN": "x"}}]}, "env must be a list"),
        (engine(resources={"limits": {"cpu": "lots"}}), r"resources\.limits\.cpu: 'lots' is not a quantity"),
    ],
)
def test_no_right_allows_what_would_break_the_pod(spec, message):
    with pytest.raises(SpecError, match=message):
        pods(spec, *RIGHTS)


def test_the_selector_cannot_be_changed():
    with pytest.raises(SpecError, match=r"textgen\.dev/service belongs to the operator"):
        pods({}, *RIGHTS, metadata={"labels": {"textgen.dev/service": "other"}})


@pytest.mark.parametrize("field", ["containers", "initContainers"])
def test_an_added_container_gains_no_privilege_by_saying_nothing(field):
    spec = {field: [{"name": "logs", "image": "shipper:1", "securityContext": {"runAsUser": 7}}]}
    confined = {"runAsUser": 7, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    assert pods(spec)[1]["spec"][field][-1]["securityContext"] == confined
    assert pods(spec, "allowPrivilege")[1]["spec"][field][-1] == spec[field][0]
