"""An engine's settings: what the spec says, and where it is silent, what the model's profile calls for."""

from textgen_crds.quantity import parse_quantity
from textgen_crds.service import TextGenService
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.task import task_of
from textgen_runtime.engines.families import family_of
from textgen_runtime.engines.launch import Launcher, Parsers, Settings, Version
from textgen_runtime.models.profile import Profile
from textgen_runtime.protocol.weights import Inspection


def engine_settings(service: TextGenService, launcher: Launcher, image: str, inspection: Inspection | None) -> Settings:
    spec, engine = service.spec, service.spec.engine
    version = Version.parse(engine.version) if engine.version else Version.of_image(image)
    if version and version < launcher.oldest:
        raise SpecError(
            f"spec.engine: {launcher.name} {version} is older than {launcher.oldest}, the oldest supported: "
            f"use a newer image than {image}, or set engine.version to the version that it really holds"
        )
    task, profile = task_of(spec, launcher, inspection), inspection.profile if inspection else None
    family = family_of(inspection.model_type if inspection else None, "/".join(spec.model.uri.split("/")[-2:]))
    usual = launcher.parsers.get(family, Parsers()) if family and task == "generate" else Parsers()
    return Settings(
        served_name=spec.model.served_name or service.metadata.name,
        task=task,
        profile=profile or Profile(),
        images=profile.images and launcher.takes_images if profile else None,
        dtype=engine.dtype,
        quantization=engine.quantization,
        max_model_len=engine.max_model_len,
        memory_fraction=engine.memory_fraction,
        enforce_eager=engine.enforce_eager,
        cpu_offload_gib=float(parse_quantity(engine.cpu_offload)) / 2**30 if engine.cpu_offload else None,
        tensor_parallelism=spec.tensor_parallelism,
        pipeline_parallelism=engine.parallelism.pipeline,
        parsers=Parsers(_parser(engine.tool_parser, usual.tool), _parser(engine.reasoning_parser, usual.reasoning)),
        trust_remote_code=spec.model.trust_remote_code,
    )


def _parser(chosen: str | None, usual: str | None) -> str | None:
    return None if chosen == "none" else chosen or usual
