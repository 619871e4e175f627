"""The examples as they are printed, behind a real Traefik."""

import contextlib
import itertools
import ssl

import httpx
import trustme

from testbed import ingress
from testbed.kube import eventually
from tests.support.manifests import CHECKOUT

HOST, KEY = "llm.example.com", "a-key"
ROUTES = {"ingress.yaml": ("kubernetesingress", 0), "httproute.yaml": ("kubernetesgateway", 443)}


@contextlib.contextmanager
def client_of(port, authority):
    trusting = ssl.create_default_context()
    authority.configure_trust(trusting)
    with httpx.Client(
        base_url=f"https://127.0.0.1:{port}",
        headers={"Host": HOST, "Authorization": f"Bearer {KEY}"},
        event_hooks={"request": [lambda request: request.extensions.update(sni_hostname=HOST)]},
        verify=trusting,
        trust_env=False,
        timeout=30,
    ) as client:
        yield client


def is_routed(client):
    with contextlib.suppress(httpx.TransportError):
        return client.get("/v1/models").is_success
    return False


def test_a_stream_comes_token_by_token_over_tls(space, serve):
    authority = trustme.CA()
    leaf = authority.issue_cert(HOST)
    pems = {"tls.crt": leaf.cert_chain_pems[0], "tls.key": leaf.private_key_pem}
    space.set_secret("llm-tls", **{name: pem.bytes().decode() for name, pem in pems.items()})
    space.set_secret("keys", one=KEY)
    serve(space, auth={"apiKeysSecretRef": {"name": "keys"}})
    ingress.install_classes(space)
    (pod,) = space.serving_pods("smol", 1)

    def in_flight():
        return space.get("pods", f"{pod['metadata']['name']}:9090/proxy/status")["inFlight"]

    for example, (provider, wanted_port) in ROUTES.items():
        space.kubectl("apply", f"--filename={CHECKOUT / 'examples/expose' / example}")
        with ingress.traefik(space, provider, wanted_port) as port, client_of(port, authority) as client:
            eventually(lambda: is_routed(client))
            assert client.get("/v1/models", headers={"Authorization": "Bearer wrong"}).status_code == 401

            # The whole reply would take 40 seconds.
            body = {"messages": [{"role": "user", "content": "Go on."}], "stream": True, "max_tokens": 2000}
            with client.stream("POST", "/v1/chat/completions", json={"model": "smol", **body}) as reply:
                # A busy machine joins some tokens, and a proxy that buffers would join them all.
                singles = (read for read in reply.raise_for_status().iter_raw() if read.count(b" word") == 1)
                assert (len(list(itertools.islice(singles, 30))), in_flight()) == (30, 1)
            eventually(in_flight, lambda count: count == 0, within=25)  # A caller who leaves frees the engine.
