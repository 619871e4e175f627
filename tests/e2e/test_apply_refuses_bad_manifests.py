import pytest

from tests.support.manifests import EVERY_FIELD, REFUSED, manifest

# The CLI refuses these when it resolves the spec, or serves them.
ONLY_ON_A_CLUSTER = [
    ("file:// works only with the textgen command", manifest(model={"uri": "file:///models/smol"})),
    ("extraArgs may not set", manifest(engine={"extraArgs": ["--port", "1"]})),
    ("extraArgs may not set", manifest(engine={"extraArgs": ["--structured_outputs_config.backend=auto"]})),
]


@pytest.fixture(scope="module")
def space(cluster, operator):
    with cluster.namespace() as shared:
        yield shared


@pytest.mark.parametrize(("named", "document"), REFUSED + ONLY_ON_A_CLUSTER)
def test_the_refusal_names_the_field(space, named, document):
    result = space.try_kubectl("apply", "--dry-run=server", "--filename=-", document=document)
    assert result.returncode != 0
    assert named in result.stderr


def test_a_manifest_with_every_field_is_accepted(space):
    assert "created" in space.kubectl("apply", "--dry-run=server", "--filename=-", document=EVERY_FIELD)


def test_explain_teaches_the_fields(space):
    assert "Default: 570" in " ".join(space.kubectl("explain", "tgs.spec.rollout.drainSeconds").split())
    assert all(f"textgen.dev/{name}" in space.kubectl("explain", "tgs") for name in ("restart", "reload"))
