"""What a serving pod needs to take adapters while it runs, and the Job that inspects one."""

from dataclasses import replace

from textgen_crds.adapters import Adapter
from textgen_operator.children.blueprint import Blueprint
from textgen_operator.children.derived_pod import without_disk
from textgen_operator.children.pod_parts import literal, pod_field
from textgen_operator.children.volumes import PULL_SECRETS_PATH, Volume, read_only_claim, registry_logins
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named
from textgen_operator.observe.shape import fetch_of
from textgen_runtime.config.adapters import adapter_request
from textgen_runtime.engines.lora import LORA
from textgen_runtime.protocol.adapters import CREDENTIALS, CREDENTIALS_VARIABLE, TEMPLATE_VARIABLE
from textgen_runtime.protocol.weights import ADAPTER_CLAIMS, PULL_SECRETS_VARIABLE, adapters_command, claim_of

ADAPTERS = Volume("adapters", "/var/lib/textgen/adapters", {"emptyDir": {}})


def adapter_volumes(design: Blueprint, present: list[Volume]) -> list[Volume]:
    """Returns the volumes that a pod with adapters needs beside the `present` ones."""
    if not design.resolved.adapters:
        return []
    taken = {each.name for each in present}
    return [each for each in (ADAPTERS, *_sources(design)) if each.name not in taken]


def with_fetcher(template: Manifest, design: Blueprint, live: Volume) -> Manifest:
    """Adds the container that fetches adapters. It is cut from `fetch`, so it has what podTemplate gave that one."""
    if not design.resolved.adapters:
        return template
    spec = template["spec"]
    fetch, runtime = fetch_of(template), named(spec["containers"], names.RUNTIME)
    label = pod_field(f"metadata.labels['{names.TEMPLATE_LABEL}']")
    credentials = _credentials(design, fetch)
    env = [
        *(each for each in fetch.get("env", []) if each["name"] != PULL_SECRETS_VARIABLE),
        {"name": TEMPLATE_VARIABLE, "valueFrom": label},
        *([{"name": PULL_SECRETS_VARIABLE, "value": PULL_SECRETS_PATH}] if registry_logins(design.resolved) else []),
        *({"name": CREDENTIALS_VARIABLE, "value": each.path} for each in credentials),
    ]
    # It only reads the model, to hold each adapter's shapes against it.
    read = (design.store.volume, live, *_sources(design), *credentials)
    own = [*(each.mount() for each in read), ADAPTERS.mount(writable=True)]
    mounts = {mount["mountPath"]: mount for mount in (*fetch["volumeMounts"], *own)}
    requests = without_disk(fetch["resources"])["requests"]
    fetcher = fetch | {
        "name": names.FETCH_ADAPTERS,
        "command": literal(adapters_command(live.path, ADAPTERS.path, design.store.weights)),
        "env": env,
        "resources": fetch["resources"] | {"requests": requests | {"cpu": "10m"}},
        "lifecycle": runtime["lifecycle"],
        "volumeMounts": list(mounts.values()),
    }
    readers = [
        _as_reader(each, design) if each["name"] in (names.RUNTIME, names.ENGINE) else each
        for each in spec["containers"]
    ]
    volumes = [*spec["volumes"], *(each.manifest() for each in credentials)]
    # The kubelet starts them in order, and the download should not wait for the engine's image.
    return template | {"spec": spec | {"containers": [readers[0], fetcher, *readers[1:]], "volumes": volumes}}


def _credentials(design: Blueprint, fetch: Manifest) -> list[Volume]:
    """Returns the volume in which the fetcher sees a rotated token. What env or podTemplate overrides is left out."""
    secret = design.resolved.service.spec.model.credentials_secret_ref
    overridden = {each["name"] for each in fetch.get("env", [])}
    items = [{"key": name, "path": name} for name in CREDENTIALS if name not in overridden]
    if not (secret and items and fetch.get("envFrom") == [{"secretRef": {"name": secret.name}}]):
        return []
    source = {"secret": {"secretName": secret.name, "optional": True, "items": items}}
    return [Volume("adapter-credentials", "/etc/textgen/credentials", source)]


def _as_reader(container: Manifest, design: Blueprint) -> Manifest:
    """Returns the container with the adapters mounted, and with the key that some engines demand for loading one.

    The engine listens only on the pod's loopback, so the pod's UID is secret enough.
    """
    container = container | {"volumeMounts": [*container["volumeMounts"], ADAPTERS.mount()]}
    if variable := LORA[design.resolved.service.spec.engine.name].key_variable:
        container["env"] = [*container.get("env", []), {"name": variable, "valueFrom": pod_field("metadata.uid")}]
    return container


def of_adapter(design: Blueprint, adapter: Adapter) -> Blueprint:
    """Returns the blueprint with this adapter in the model's place, from which its inspection is built."""
    resolved, service = design.resolved, design.resolved.service
    request = adapter_request(service.spec, adapter, resolved.defaults)
    model = service.spec.model.model_copy(update={"uri": adapter.uri})
    service = service.model_copy(update={"spec": service.spec.model_copy(update={"model": model})})
    claim = claim_of(adapter.uri)
    resolved = replace(resolved, service=service, request=request)
    return replace(design, resolved=resolved, source=_claim(0, claim.name) if claim else None)


def _sources(design: Blueprint) -> list[Volume]:
    """Returns the adapters' claims, and the registries' logins, so that a first oci:// adapter restarts nothing."""
    assert design.resolved.adapters
    claims = [_claim(number, name) for number, name in enumerate(design.resolved.adapters.claims)]
    # A pod that has one claim as two volumes never starts, with some drivers.
    held = {each.claim: each for each in (design.store.volume, design.source) if each and each.claim}
    shared = [replace(held[each.claim], path=each.path) if each.claim in held else each for each in claims]
    return [*shared, *filter(None, [registry_logins(design.resolved)])]


def _claim(number: int, name: str) -> Volume:
    return read_only_claim(f"adapter-claim-{number}", str(ADAPTER_CLAIMS / name), name)
