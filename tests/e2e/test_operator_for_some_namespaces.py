import pytest

from tests.support.manifests import manifest


@pytest.mark.alone
def test_it_serves_those_alone_and_gives_each_service_a_network_policy(cluster, space, operator):
    try:
        operator.upgrade(f"--set=namespaces={{{space.name}}}", "--set=networkPolicy.enabled=true")
        with cluster.namespace() as other:
            other.apply(manifest(replicas=0))
            space.apply(manifest(replicas=0))
            space.wait_for("smol", "ScaledToZero")
            assert other.status("smol") == {}
            account = f"--as=system:serviceaccount:{operator.home.name}:textgen-operator"
            assert other.try_kubectl("auth", "can-i", "create", "deployments", account).stdout.strip() == "no"
        rules = space.get("networkpolicies", "smol-textgen")["spec"]["ingress"]
        assert {rule["ports"][0]["port"]: "from" in rule for rule in rules} == {8000: False, 9090: True}
    finally:
        operator.upgrade()
