from testbed.registry import PASSWORD, Registry
from tests.support import light
from tests.support.sources import moto_server


def test_a_private_registrys_model_serves_with_a_pull_secret(space, serve, test_cluster, tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry"), test_cluster.target.host_address, private=True) as registry:
        registry.push_files("org/tiny:v1", light.write_model(tmp_path_factory.mktemp("model")))
        model = {"uri": f"oci://{registry.host}/org/tiny:v1", "endpoint": registry.endpoint}
        serve(space, model=model)
        space.wait_for("smol", "BadCredentials")

        login = f"--from-literal=.dockerconfigjson={registry.docker_config}"
        space.kubectl("create", "secret", "generic", "models", "--type=kubernetes.io/dockerconfigjson", login)
        serve(space, model=model | {"credentialsSecretRef": {"name": "models"}})
        space.serving_pods("smol", 1)
    assert space.status("smol")["resolved"]["revision"].startswith("sha256:")
    assert PASSWORD not in space.kubectl("get", "tgs,deployments,pods,configmaps,events", "--output=json")


def test_a_buckets_model_serves(space, serve, test_cluster, tmp_path):
    with moto_server(test_cluster.target.host_address) as moto:
        moto.s3.create_bucket(Bucket="models")
        for path in light.write_model(tmp_path).iterdir():
            moto.s3.put_object(Bucket="models", Key=f"tiny/{path.name}", Body=path.read_bytes())
        space.set_secret("bucket", AWS_ACCESS_KEY_ID="admin", AWS_SECRET_ACCESS_KEY="admin")
        model = {"uri": "s3://models/tiny", "endpoint": moto.endpoint, "credentialsSecretRef": {"name": "bucket"}}
        serve(space, model=model)
        space.serving_pods("smol", 1)
    assert space.status("smol")["resolved"]["revision"].startswith("files-")
