import ssl

import trustme

from tests.support import light
from tests.support.sources import ModelScopeHub


def test_an_untrusted_certificate_is_named_and_with_its_authority_and_a_token_the_model_serves(
    space, serve, test_cluster, tmp_path
):
    address, authority = test_cluster.target.host_address, trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(address).configure_cert(tls)
    mirror = ModelScopeHub(address)
    mirror.socket = tls.wrap_socket(mirror.socket, server_side=True)
    with mirror:
        mirror.add("org/private", light.write_model(tmp_path), token="hunter2")
        model = {"uri": "modelscope://org/private", "endpoint": mirror.endpoint.replace("http:", "https:")}
        serve(space, model=model)
        assert "caBundleRef" in space.wait_for("smol", "UntrustedCertificate")["message"]

        space.kubectl(
            "create", "configmap", "authorities", f"--from-literal=ca.crt={authority.cert_pem.bytes().decode()}"
        )
        space.set_secret("mirror", MODELSCOPE_API_TOKEN="hunter2")
        serve(space, model=model | {"caBundleRef": {"name": "authorities"}, "credentialsSecretRef": {"name": "mirror"}})
        space.serving_pods("smol", 1)
    assert "hunter2" not in space.kubectl("get", "tgs,deployments,pods,configmaps,events", "--output=json")
