"""Putting `auth` on a pod template. Keys are no part of a revision: they go on whichever template is deployed."""

import copy

from textgen_operator.children.volumes import KEYS_PATH, LIVE_PATH, Volume
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named, short_hash
from textgen_operator.observe.shape import variant_of


def with_keys(template: Manifest, secret: str | None) -> Manifest:
    """Returns the template with the keys of this Secret, or with none. A template of 0.1.0 may already have some."""
    variant = variant_of(template)
    if variant.enforces(secret) and bool(variant.keys) == bool(secret):
        return template
    template = copy.deepcopy(template)
    runtime = named(template["spec"]["containers"], names.RUNTIME)
    # With a live config of its own, so that the pods which lack these keys can be closed without closing these.
    flags = [f"{names.LIVE_FLAG}{LIVE_PATH}/{variant.template}-{short_hash(secret)}.json"]
    if secret:
        flags.append(names.KEYS_FLAG + KEYS_PATH)
        _mount(secret, template["spec"]["volumes"], runtime["volumeMounts"])
    others = [each for each in runtime["command"] if not each.startswith((names.LIVE_FLAG, names.KEYS_FLAG))]
    runtime["command"] = others + flags
    return template


def _mount(secret: str, volumes: list[Manifest], mounts: list[Manifest]) -> None:
    """Adds the keys' volume and mount. Any that podTemplate brought stays, with only its Secret's name changed."""
    keys = Volume(names.KEYS_VOLUME, KEYS_PATH, {"secret": {"secretName": secret, "optional": True}})
    if not (volume := named(volumes, keys.name)):
        volumes.append(keys.manifest())
    elif "secret" in volume:
        volume["secret"]["secretName"] = secret
    if all(mount.get("mountPath") != keys.path for mount in mounts):
        mounts.append(keys.mount())
