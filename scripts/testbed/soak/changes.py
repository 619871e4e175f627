"""The faults that are changes to the spec. Each leaves the service with no router, canary or adapter."""

import time

from testbed import lora
from testbed.kube import ClusterError, Json, eventually
from testbed.soak.stage import NAME, Stage

_ADAPTER, _ADAPTER_REPO = "tuned", "soak/adapter"
_IDLE_SECONDS = 15  # longer than any pause of a client


def make_a_bad_change(stage: Stage) -> str:
    """A serving pod is stopped for one whose engine cannot start. The operator must roll back by itself."""
    rollout = stage.spec()["rollout"]
    stage.space.patch(NAME, engine={"extraArgs": ["--no-such-flag"]}, rollout={"maxSurge": 0, "maxUnavailable": 1})
    try:
        status = stage.space.wait_for(NAME, "RolledBack", within=stage.patience)
    finally:
        stage.space.patch(NAME, engine={"extraArgs": None}, rollout={"maxUnavailable": None, **rollout})
    return f"revision {_number(status, 'Failed')} failed, and {_number(status, 'Serving')} came back"


def sleep_and_wake(stage: Stage) -> str:
    with stage.load.waiting_longer(stage.patience):
        stage.space.patch(NAME, autoscaling={"zeroAfterSeconds": _IDLE_SECONDS})
        try:
            stage.until_routed()
            with stage.load.paused():
                stage.space.wait_for(NAME, "Idle", within=stage.patience)
                eventually(lambda: stage.pods("server"), lambda left: not left, within=stage.patience)
                asked = time.monotonic()
            stage.until_answered()
            return f"no pod was left; all clients were answered {time.monotonic() - asked:.0f} s after they came back"
        finally:
            stage.space.patch(NAME, autoscaling=None)


def promote_a_canary(stage: Stage) -> str:
    try:
        number, proof = _run_a_canary(stage)
    finally:
        stage.space.patch(NAME, rollout={"canary": None})
    stage.settle()
    if (serving := _number(stage.space.status(NAME), "Serving")) != number:
        raise ClusterError(f"the canary was revision {number}, but {serving} serves")
    return proof


def drop_a_canary(stage: Stage) -> str:
    before = stage.spec()["engine"].get("env")
    try:
        return _run_a_canary(stage)[1]
    finally:
        stage.space.patch(NAME, engine={"env": before}, rollout={"canary": None})


def add_an_adapter(stage: Stage) -> str:
    """A service's first adapter replaces its pods."""
    return f"commit {_serve_adapter(stage)[:8]} is ready"


def change_the_adapter(stage: Stage) -> str:
    """The clients ask for it while it gets other weights. It is then removed."""
    before = stage.space.status(NAME)["adapters"][0]["commit"]
    try:
        with stage.load.asking_for(_ADAPTER):
            stage.until_answered()
            after = _serve_adapter(stage)
            stage.until_answered()
        stage.until_answered()
    finally:
        stage.space.patch(NAME, adapters=None)
    return f"commit {before[:8]} -> {after[:8]}"


def _run_a_canary(stage: Stage) -> tuple[int, str]:
    """Returns the canary's revision and what shows that it ran, once both revisions have answered."""
    env = [{"name": "SOAK", "value": str(stage.number())}]
    stage.space.patch(NAME, engine={"env": env}, rollout={"canary": {"weight": 50}})
    status = stage.space.wait_for(NAME, "Canary", within=stage.patience)
    serving, canary, began = _number(status, "Serving"), status["canary"]["revision"], time.monotonic()
    eventually(
        lambda: {each.revision for each in stage.load.requests if each.began > began},
        lambda answered: answered >= {str(serving), str(canary)},
        within=120,
    )
    return canary, f"revisions {serving} and {canary} both answered"


def _serve_adapter(stage: Stage) -> str:
    """Returns the commit of the new weights, once every pod has them."""
    number = stage.number()
    commit = stage.hub.add(_ADAPTER_REPO, lora.write_adapter(stage.volumes / f"adapter-{number}", seed=number))
    adapter = {"name": _ADAPTER, "uri": f"hf://{_ADAPTER_REPO}", "revision": commit, "allowOtherBase": True}
    stage.space.patch(NAME, adapters=[adapter])
    stage.settle()
    (status,) = stage.space.status(NAME)["adapters"]
    if (status["state"], status["commit"]) != ("Ready", commit):
        raise ClusterError(f"the service is Ready, but its adapter is {status}")
    return commit


def _number(status: Json, state: str) -> int:
    """Returns the number of the newest revision in this state."""
    return max(int(each["number"]) for each in status["history"] if each["state"] == state)
