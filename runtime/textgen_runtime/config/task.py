"""Which task a service has, and whether its model, its engine and the rest of its spec agree with it."""

import re
from collections.abc import Sequence

from textgen_crds.spec import Spec
from textgen_runtime.config.errors import SpecError
from textgen_runtime.engines.launch import Launcher
from textgen_runtime.models.profile import Task
from textgen_runtime.protocol.weights import Inspection


def task_of(spec: Spec, launcher: Launcher, inspection: Inspection | None) -> Task:
    profile = inspection.profile if inspection else None
    if profile and profile.unservable:  # It is refused later, for that better reason.
        return spec.task or profile.tasks[0]
    task = spec.task or (profile.tasks[0] if profile else "generate")
    if inspection and profile and task not in profile.tasks and not overrides_config(spec.engine.extra_args):
        raise SpecError(
            f"spec.task: {inspection.architecture or 'this model'} cannot {task}: "
            f"leave out task to have it {profile.tasks[0]}, or name another model"
        )
    if task not in launcher.tasks:
        raise SpecError(f"spec.engine.name: this model is made to {task}, which {launcher.name} cannot: use vllm")
    if task != "generate" and (unused := _unused_fields(spec, task)):
        raise SpecError(f"spec.{unused[0]}: does not apply to the task {task}: leave it out")
    return task


def overrides_config(extra_args: Sequence[str]) -> bool:
    """With its config.json overridden, a model is no longer what its files say."""
    return any(re.match("--(hf.overrides|json.model.override.args)", argument) for argument in extra_args)


def _unused_fields(spec: Spec, task: Task) -> list[str]:
    fields = {
        "generation": spec.generation.model_dump(exclude_defaults=True).keys() - {"defaults"},
        "generation.defaults": spec.generation.defaults.model_dump(exclude_defaults=True).keys() - {"truncation"},
        "guided": spec.guided.model_dump(exclude_defaults=True),
        "adapters": spec.adapters is not None,
        "warmup.probes": spec.warmup.probes,
        "model.chatTemplate": task == "embed" and spec.model.chat_template,  # A reranker may join its pair with one.
        "engine.toolParser": spec.engine.tool_parser,
        "engine.reasoningParser": spec.engine.reasoning_parser,
    }
    return [name for name, value in fields.items() if value]
