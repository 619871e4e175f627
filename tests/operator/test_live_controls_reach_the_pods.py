import json
from dataclasses import replace
from datetime import timedelta

KEYS = {"auth": {"apiKeysSecretRef": {"name": "keys"}}}


def test_cors_origins_reach_the_running_pods_and_are_absent_when_unset(serving):
    template = serving.deployment["template"]
    for origins in (["https://app.example"], []):
        serving.write(service={"corsOrigins": origins})
        serving.reconcile()
        assert [json.loads(text).get("corsOrigins") for text in serving.files.values()] == [origins or None]
    assert serving.deployment["template"] == template


def test_a_key_is_listed_for_as_long_as_any_pod_takes_it(world):
    world.deploy(**KEYS)
    new = world.ready_pod("new", key_names=["b"], keys_changed_at=world.now + timedelta(seconds=60))
    stopping = replace(world.ready_pod("old", key_names=["a", "b"], keys_changed_at=world.now), gone=True)
    for pods, listed in (
        ([new, stopping], {"names": ["a", "b"], "loadedAt": "2026-01-01T00:00:00Z"}),
        ([new], {"names": ["b"], "loadedAt": "2026-01-01T00:01:00Z"}),
        ([new, world.ready_pod("of the last release")], None),
    ):
        world.pods = pods
        world.reconcile()
        assert world.status.model_dump()["apiKeys"] == listed
