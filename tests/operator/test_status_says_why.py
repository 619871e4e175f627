import pytest

from textgen_operator.observe.children import Rejection
from textgen_operator.observe.pods import Container, Exit
from textgen_operator.status.admission import rejected
from textgen_runtime.protocol.pod import Problem, RuntimeStatus, State
from textgen_runtime.protocol.weights import Failure, Progress, Reason, Report, Stage

FULL = Report(failure=Failure.of(Reason.VOLUME_FULL, "the disk is full")).encode().decode()
HALFWAY = Progress(stage=Stage.DOWNLOADING, done_bytes=2**30, total_bytes=2**31)
BAD_PROBE = RuntimeStatus(state=State.FAILED, problem=Problem(reason="ProbeFailed", message="capital: no Paris"))
NO_GPU = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu. preemption: 0/3 nodes are available."


def fetch(**state):
    return {"containers": {"fetch": Container(**state), "runtime": Container(), "engine": Container()}}


def engine(**state):
    return {"containers": {"engine": Container(**state)}}


@pytest.mark.parametrize(
    ("pod", "phase", "reason", "words"),
    [
        (fetch(), "Pending", "StartingPod", "waiting"),
        (fetch(running=True) | {"answer": HALFWAY}, "Fetching", "Downloading", "downloading 50% of 2.0Gi"),
        (fetch(running=True, exit=Exit(code=1)) | {"answer": HALFWAY}, "Fetching", "Downloading", "50%"),
        (fetch(exit=Exit(code=3, message=FULL)), "Failed", "VolumeFull", "the disk is full"),
        (fetch(exit=Exit(code=137, reason="OOMKilled")), "Failed", "OutOfMemory", "fetch container"),
        (
            {
                "containers": {
                    "fetch-adapters": Container(
                        exit=Exit(code=137, reason="OOMKilled"), waiting_reason="CrashLoopBackOff"
                    )
                }
            },
            "Failed",
            "ContainerCrashed",
            "memory of the init container fetch",
        ),
        (engine(running=True), "Starting", "LoadingModel", "loading"),
        (
            engine(waiting_reason="ImagePullBackOff", image="typo:1"),
            "Failed",
            "ImagePullFailed",
            "typo:1: check engine.image",
        ),
        (engine(exit=Exit(code=137, reason="OOMKilled")), "Failed", "OutOfMemory", "engine.resources"),
        (engine(exit=Exit(code=132), running=True), "Failed", "IllegalInstruction", "accelerator.arch"),
        (engine(exit=Exit(code=1)) | {"engine_log": "HIP out of memory"}, "Failed", "DeviceOutOfMemory", "quantized"),
        (
            engine(exit=Exit(code=1)) | {"engine_log": "a prompt"},
            "Failed",
            "EngineCrashed",
            "kubectl logs -n team pod -c engine",
        ),
        ({"answer": RuntimeStatus(state=State.WARMING)}, "Warming", "Warming", "warmup"),
        ({"answer": BAD_PROBE}, "Failed", "ProbeFailed", "capital: no Paris"),
        ({"unschedulable": "1 Insufficient memory."}, "Pending", "Unschedulable", "Insufficient memory"),
    ],
)
def test_the_pods_state_is_put_in_words(deployed, pod, phase, reason, words):
    deployed.pods = [deployed.pod(**pod)]
    deployed.reconcile()
    assert deployed.state == (phase, reason)
    assert words in deployed.status.message
    assert "a prompt" not in deployed.status.model_dump_json()


def test_an_old_crash_is_forgotten_once_the_engine_is_up(deployed):
    recovered = engine(running=True, started=True, exit=Exit(code=1))
    deployed.pods = [deployed.pod(answer=RuntimeStatus(state=State.WARMING), **recovered)]
    deployed.reconcile()
    assert (deployed.state, deployed.holding) == (
        ("Warming", "Warming"),
        {"WeightsReady", "Progressing", "Reconciling"},
    )


def test_a_rollout_that_waits_for_a_device_says_how_to_go_on(serving):
    serving.deploy(accelerator={"type": "nvidia"})
    serving.pods.append(serving.pod("new", unschedulable=NO_GPU, **fetch()))
    serving.reconcile()
    assert serving.state == ("Degraded", "WaitingForDevice")
    assert "rollout.maxUnavailable: 1" in serving.status.message
    assert "preemption" not in serving.status.message


def test_ready_waits_for_the_old_pods_to_leave(serving):
    serving.deploy(engine={"dtype": "float32"})
    serving.pods.append(serving.ready_pod("new"))
    serving.reconcile()
    assert (serving.condition().status, serving.condition().reason) == ("False", "RollingOut")
    del serving.pods[0]
    serving.reconcile()
    assert serving.holding == {"WeightsReady", "Available", "Ready"}


def test_scaling_up_does_not_take_ready_away(serving):
    since = serving.condition().last_transition_time
    serving.wait(60)
    serving.write(replicas=2)
    serving.pods.append(serving.pod("second"))
    serving.reconcile()
    assert serving.holding == {"WeightsReady", "Available", "Ready", "Progressing", "Reconciling"}
    assert serving.state == ("Ready", "ScalingUp")
    assert serving.status.message == "1 of 2: the engine is loading the model"
    assert (serving.condition().last_transition_time, serving.condition().observed_generation) == (
        since,
        serving.generation,
    )


@pytest.mark.parametrize("container", ["engine", "runtime"])
def test_a_replica_that_warms_again_after_a_restart_is_not_scaling_up(serving, container):
    serving.write(replicas=2)
    restarted = {container: Container(running=True, started=True, exit=Exit(code=137))}
    serving.pods.append(serving.pod("second", answer=RuntimeStatus(state=State.WARMING), containers=restarted))
    serving.reconcile()
    assert serving.state == ("Ready", "Recovering")
    assert serving.status.message == "1 of 2: generating the warmup requests"


def test_a_rejected_config_degrades_a_service_that_goes_on_serving(serving):
    good = serving.digest
    serving.write(limits={"maxQueue": 1})
    serving.reconcile()
    serving.pods = [serving.ready_pod(config_digest=good, rejected_digest=serving.digest, rejection="bad regex")]
    serving.reconcile()
    assert (serving.state, serving.holding) == (
        ("Degraded", "ConfigRejected"),
        {"WeightsReady", "Available", "Stalled"},
    )
    assert "bad regex" in serving.status.message


def test_a_pod_that_the_operator_cannot_reach_is_taken_at_the_kubelets_word(deployed):
    deployed.pods = [deployed.pod(ready=True)]
    deployed.reconcile()
    assert deployed.state == ("Ready", "Serving")


def test_a_long_message_becomes_one_line_that_keeps_its_remedy(deployed):
    problem = Problem(reason="ProbeFailed", message="cause\n" + "x" * 5000 + " remedy")
    deployed.pods = [deployed.pod(answer=RuntimeStatus(state=State.FAILED, problem=problem))]
    message = deployed.reconcile().events[0]["message"]
    assert (message[:19], message[-6:], len(message)) == ("revision 1: cause x", "remedy", 1000)


def test_the_restart_of_a_hung_engine_is_no_crash_unless_it_keeps_dying(deployed):
    hung = RuntimeStatus(state=State.FAILED, problem=Problem(reason="EngineHung", message="no progress"))
    states = []
    for pod in (
        {"answer": hung},
        engine(running=True, exit=Exit(code=137)),
        engine(waiting_reason="CrashLoopBackOff", exit=Exit(code=1)),
    ):
        deployed.pods = [deployed.pod(**pod)]
        deployed.reconcile()
        states.append(deployed.state)
    assert states == [("Starting", "EngineHung"), ("Starting", "EngineHung"), ("Failed", "EngineCrashed")]


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        (
            "failed quota: q: must specify limits.cpu for: engine,fetch,runtime",
            "limits.cpu on every container: set it in engine.resources",
        ),
        (
            "maximum memory usage per Container is 1Gi, but limit is 2Gi",
            "keep memory within the namespace's LimitRange in engine.resources",
        ),
        (
            'resources.requests: Invalid value: "1": must be less than or equal to cpu limit of 200m',
            "set engine.resources.limits.cpu",
        ),
        (
            "exceeded quota: q, requested: requests.cpu=2, used: requests.cpu=0, limited: requests.cpu=1",
            "raise the quota q, or lower engine.resources",
        ),
        (
            "exceeded quota: q, requested: requests.a.com/b=1, used: requests.a.com/b=1, limited: requests.a.com/b=1",
            "lower accelerator.count or replicas",
        ),
        ('violates PodSecurity "restricted:latest": seccompProfile', "pod-security.kubernetes.io/enforce"),
    ],
)
def test_a_refused_pod_gets_the_remedy_for_its_cause(world, said, remedy):
    finding = rejected(Rejection("set", f'pods "smol-x7" is forbidden: {said}', world.now))
    assert f"({said})" in finding.message
    assert remedy in finding.message


def test_a_gated_pod_names_its_gate(world):
    world.deploy(podTemplate={"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}})
    world.pods = [world.pod()]
    world.reconcile()
    assert world.state == ("Pending", "SchedulingGated")
    assert "kueue.x-k8s.io/admission" in world.status.message


def test_the_loss_of_the_only_pod_reads_as_an_outage_until_one_is_back(serving):
    serving.pods = [serving.pod(unschedulable="0/1 nodes are available: 1 node(s) were unschedulable.")]
    events = serving.reconcile().events
    assert (serving.state, serving.status.ready) == (("Failed", "Unschedulable"), "0/1")
    assert serving.status.message.startswith("the service is down: ")
    assert "uncordon" in serving.status.message
    assert (events[0]["type"], events[0]["reason"], events[0]["message"][:11]) == ("Warning", "Outage", "revision 1:")

    serving.pods = [serving.pod()]
    serving.reconcile()
    assert (serving.state, serving.condition("Available").reason) == (("Starting", "LoadingModel"), "Outage")
    serving.pods = [serving.ready_pod()]
    serving.reconcile()
    assert (serving.status.message, serving.events.count("Outage")) == (None, 1)


def test_a_stop_and_a_start_are_no_outage(serving):
    serving.pods = []
    serving.deploy(replicas=0)
    assert serving.state == ("Stopped", "ScaledToZero")
    serving.deploy(replicas=3)
    assert (serving.status.ready, "Outage" in serving.events) == ("0/3", False)


def test_a_missing_secret_of_keys_is_named(world):
    world.deploy(auth={"apiKeysSecretRef": {"name": "keys"}})
    world.pods = [world.ready_pod(has_keys=False)]
    world.reconcile()
    assert (world.state, world.condition().status) == (("Failed", "NoApiKeys"), "False")
    assert "the Secret keys is missing or empty" in world.status.message


def test_a_blocked_rollout_reports_the_commit_that_serves(serving):
    serving.deploy(model={"uri": "hf://org/next"}, revision="next")
    assert serving.status.resolved.revision == "c0ffee"
    assert [(each.commit, each.state) for each in serving.status.history] == [
        ("c0ffee", "Serving"),
        ("next", "Candidate"),
    ]
