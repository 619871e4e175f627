"""What sets a canary's pods apart from the serving pods of the same template: they read a live config of their own."""

import copy

from textgen_operator.children.volumes import LIVE_PATH
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, named
from textgen_operator.observe.shape import Variant, variant_of

_FILE_PREFIX = "canary-"


def as_canary(template: Manifest) -> Manifest:
    """Returns the template, reading the canary's file. Its name ignores the settings, so new ones restart no pod."""
    flag = f"{names.LIVE_FLAG}{LIVE_PATH}/{_FILE_PREFIX}{variant_of(template).live_file}"
    template = copy.deepcopy(template)
    runtime = named(template["spec"]["containers"], names.RUNTIME)
    runtime["command"] = [*(each for each in runtime["command"] if not each.startswith(names.LIVE_FLAG)), flag]
    return template


def is_canary(variant: Variant) -> bool:
    return variant.live_file.startswith(_FILE_PREFIX)
