import json

from textgen_runtime.protocol.weights import ModelRequest


def request_of(job):
    command = job["spec"]["template"]["spec"]["containers"][0]["command"]
    return ModelRequest.model_validate_json(command[-1].removeprefix("--request="))


def test_a_new_chat_template_is_rendered_by_a_job_at_the_same_commit(serving):
    before, template = serving.deployment["template"], "{{ messages }} $(HOME)"
    serving.write(model={"chatTemplate": template})
    serving.reconcile()

    (job,) = serving.jobs.values()
    assert (request_of(job).revision, request_of(job).chat_template) == ("c0ffee", template)
    assert "HOME)" not in json.dumps(job)
    assert serving.deployment["template"] == before

    serving.end_job()
    serving.reconcile()
    assert serving.history == [(1, "Serving"), (2, "Candidate")]


def test_status_gives_the_shortest_context_that_a_pod_reports(serving):
    serving.pods = [serving.ready_pod(name, context_length=length) for name, length in (("a", 8192), ("b", 4096))]
    serving.reconcile()

    assert serving.status.resolved.context_length == 4096
