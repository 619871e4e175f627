"""What cannot be served, told by name from the inspection, and so before any download."""

from textgen_crds.spec import Spec
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.task import overrides_config
from textgen_runtime.engines.launch import Launch, Version
from textgen_runtime.protocol.weights import Inspection


def check_model(spec: Spec, launch: Launch, inspection: Inspection) -> None:
    launcher, profile, model = launch.launcher, launch.settings.profile, f"spec.model.uri: {spec.model.uri}"
    flags = {argument.partition("=")[0].replace("_", "-") for argument in launch.extra_args}
    if profile.unservable and not overrides_config(launch.extra_args):
        raise SpecError(f"{model}: {profile.unservable}")
    if profile.tokenizer == "none" and flags.isdisjoint({"--tokenizer", "--tokenizer-path"}):
        raise SpecError(f"{model}: it has no tokenizer: add tokenizer.json and tokenizer_config.json of its base model")
    if profile.tokenizer == "mistral" and not launcher.reads_mistral_files:
        raise SpecError(f"{model}: {launcher.name} cannot read Mistral's own tokenizer: set engine.name: vllm")
    if profile.tokenizer == "mistral" and spec.model.chat_template:
        raise SpecError(
            "spec.model.chatTemplate: this model has Mistral's own tokenizer, which takes none: leave it out"
        )
    if launch.settings.task == "embed" and launcher.pooling and profile.pooling:
        done = launcher.pooling(inspection.model_type)
        if profile.projects or profile.pooling != done:
            wanted = f"pools by {profile.pooling}" + (" and then projects" if profile.projects else "")
            raise SpecError(
                f"{model}: it {wanted}, and {launcher.name} would only pool by {done}, "
                "which gives other vectors: set engine.name: vllm"
            )


def check_group(spec: Spec, launch: Launch) -> None:
    if spec.accelerator.nodes == 1 or not (spreading := launch.launcher.spreading):
        return
    if refusal := spreading.refusal(launch.settings):
        raise SpecError(f"spec.engine.parallelism: {refusal}")
    if any(variable.name == spreading.address_variable for variable in spec.engine.env):
        raise SpecError(
            f"spec.engine.env: leave out {spreading.address_variable}: each rank of a group gets its pod's address"
        )


def check_quantization(launch: Launch, inspection: Inspection | None, version: Version) -> None:
    """Refuses a method that the vendor's image has dropped. A user's own image may have a plugin for it."""
    chosen, stored = launch.settings.quantization, inspection.quantization if inspection else None
    method = chosen or (stored.method if stored else "")
    if (dropped := launch.launcher.dropped_quantizations.get(method)) and version >= dropped:
        remedy = "set it to fp8" if chosen and not stored else "use an AWQ, GPTQ or FP8 copy of the model"
        field = "spec.engine.quantization" if chosen else "spec.model.uri"
        raise SpecError(f"{field}: {launch.launcher.name} {version} cannot load {method}: {remedy}")
