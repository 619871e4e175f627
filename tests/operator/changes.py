"""A service that serves on the simulated cluster, and changes to make to it."""

import json

from tests.support.simulation import CRASHES, Simulation

CRASHING = {"engine": {"extraArgs": [CRASHES]}}
LABELLED = {"podTemplate": {"metadata": {"labels": {"team": "a"}}}}


def prompt(text):
    return {"generation": {"defaults": {"systemPrompt": text}}}


def serving_on(**capacity):
    cluster = Simulation(**capacity)
    cluster.write(**prompt("first"))
    cluster.until("Serving")
    return cluster


def prompts(cluster):
    configs = (json.loads(cluster.settings_of[pod.name]) for pod in cluster.ready)
    return [config["generation"].get("defaults", {}).get("systemPrompt") for config in configs]
