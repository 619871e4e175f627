"""The commands and their flags. Each imports its work only when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from textgen_cli.batch import command as batch_command
from textgen_cli.console import UserError, say
from textgen_cli.flags import URL_HELP, CacheDir, EnginePython, Preset
from textgen_runtime.short_lived import collect_rarely

app = typer.Typer(
    help="Serve text generation whose replies satisfy their constraints, on Kubernetes or on this machine.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A manifest of services and gateways.", show_default=False)]
_MODEL_HELP = "org/name on Hugging Face, a URI such as modelscope://org/name or s3://bucket/prefix, or a folder"
_SOURCE = typer.Argument(metavar="MODEL|FILE", help=f"{_MODEL_HELP}; or a manifest.", show_default=False)
_ENGINE_HELP = "vllm, sglang, transformers or mindformers."
InstalledEngine = Annotated[str | None, typer.Option(metavar="NAME", help=_ENGINE_HELP, show_default="one installed")]
ClusterEngine = Annotated[str | None, typer.Option(metavar="NAME", help=_ENGINE_HELP, show_default="vllm")]
Accelerator = Annotated[
    str | None,
    typer.Option(metavar="TYPE[:COUNT]", help="nvidia, amd, ascend or cpu.", show_default="one of this machine's"),
]
DeviceMemory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="One device's memory, such as 24Gi, to check that the model fits.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Url = Annotated[str, typer.Option("--url", metavar="URL", help=URL_HELP)]
_LOCAL_SERVICE = "http://127.0.0.1:8000"


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"textgen {version('textgen-operator')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command(epilog="Example: textgen serve HuggingFaceTB/SmolLM2-135M-Instruct")
def serve(
    source: Annotated[str | None, _SOURCE] = None,
    engine: InstalledEngine = None,
    accelerator: Accelerator = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The API's port; 0 picks a free one.")] = 8000,
    admin_port: Annotated[int, typer.Option(min=0, max=65535, help="The port for probes, status and metrics.")] = 9090,
    cache_dir: CacheDir = None,
    engine_python: EnginePython = None,
    engine_url: Annotated[
        str | None, typer.Option(metavar="URL", help="An engine that already runs. It needs no MODEL or FILE.")
    ] = None,
    cors_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A site whose pages may call the API. May be repeated.")
    ] = None,
) -> None:
    """Download a model, start its engine, warm it and serve it on this machine.

    Presets, defaults and limits follow FILE as it is edited. TEXTGEN_API_KEYS holds API keys, separated by commas.
    """
    from textgen_cli import serving
    from textgen_runtime.server.front import Address

    serving.serve(
        source,
        Address(host, port, admin_port),
        engine=engine,
        accelerator=accelerator,
        cache_dir=cache_dir,
        python=engine_python,
        engine_url=engine_url,
        cors_origins=cors_origin or [],
    )


@app.command(epilog="Example: ls $(textgen fetch HuggingFaceTB/SmolLM2-135M-Instruct)")
def fetch(
    source: Annotated[str, _SOURCE],
    engine: InstalledEngine = None,
    accelerator: Accelerator = None,
    cache_dir: CacheDir = None,
) -> None:
    """Download a model's weights, and print their folder."""
    collect_rarely()
    from textgen_cli import manifest, model_files

    with manifest.explained():
        service = manifest.given(source, engine, accelerator, python=Path(sys.executable))
        inspection, folder = model_files.fetch(service, cache_dir)
    if service.spec.adapters:
        from textgen_cli.download import store_root
        from textgen_cli.local_adapters import pin_all

        pin_all(service.spec, inspection, store_root(cache_dir))
    print(folder)


@app.command(epilog="Example: textgen plan Qwen/Qwen2.5-7B-Instruct --accelerator nvidia:2 --device-memory 24Gi")
def plan(
    source: Annotated[str, _SOURCE],
    engine: ClusterEngine = None,
    accelerator: Accelerator = None,
    device_memory: DeviceMemory = None,
    as_json: Json = False,
) -> None:
    """Say whether a model fits its devices, and which images it needs. Downloads no weights.

    FILE may have several services, and gateways. Exits with 1 where the operator would refuse a model.
    """
    from textgen_cli import manifest, planning

    raise typer.Exit(planning.plan(manifest.all_given(source, engine, accelerator, device_memory), as_json))


@app.command(epilog="Example: textgen init Qwen/Qwen2.5-7B-Instruct --accelerator nvidia | kubectl apply -f -")
def init(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=f"{_MODEL_HELP}.", show_default=False)],
    engine: ClusterEngine = None,
    accelerator: Accelerator = None,
    device_memory: DeviceMemory = None,
) -> None:
    """Print the manifest that serves a model on a cluster."""
    from textgen_cli import manifest

    service = manifest.for_model(model, engine, accelerator, device_memory=device_memory)
    print(manifest.for_cluster(service), end="")
    if accelerator is None:
        say(f"The accelerator is this machine's, {service.spec.accelerator.type}. --accelerator names the cluster's.")


@app.command(epilog="Example: textgen render examples/vllm-cpu.yaml | less")
def render(file: File) -> None:
    """Print the Kubernetes objects that the operator would make. Needs no cluster."""
    import yaml

    from textgen_cli import manifest
    from textgen_crds.manifest import load_all
    from textgen_operator.render import render, render_gateway

    with manifest.explained():
        services, gateways = load_all(file)
    objects = []
    for service in services:
        with manifest.explained(service.metadata.name if len(services) > 1 else ""):
            objects += render(service)
    for gateway in gateways:
        objects += render_gateway(gateway, services)
    print(yaml.safe_dump_all(objects, sort_keys=False, allow_unicode=True, width=120), end="")


app.command(epilog=batch_command.EXAMPLE)(batch_command.batch)


@app.command(epilog="Example: textgen chat 'Sum this up:' < report.txt")
def chat(
    prompt: Annotated[
        str | None,
        typer.Argument(metavar="[PROMPT]", help="Ask only this, followed by what is piped in.", show_default=False),
    ] = None,
    url: Url = _LOCAL_SERVICE,
    preset: Preset = None,
    system: Annotated[str, typer.Option(metavar="TEXT", help="The system message.", show_default=False)] = "",
) -> None:
    """Chat with a service in the terminal, or ask it one thing.

    With a PROMPT, exits with 3 if the token limit cut the reply off.
    """
    from textgen_cli.chat import Chat
    from textgen_cli.endpoint import Endpoint

    conversation = Chat(Endpoint(url), preset, system)
    if prompt is not None:
        raise typer.Exit(3 if conversation.ask_once(prompt).cut else 0)
    if not conversation.run():
        raise typer.Exit(1)
    raise typer.Exit(3 if conversation.any_cut else 0)


@app.command(epilog="Example: textgen ui --port 8081")
def ui(
    url: Url = _LOCAL_SERVICE,
    host: Annotated[str, typer.Option(help="The address to listen on. The page has no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The page's port; 0 picks a free one.")] = 8080,
) -> None:
    """Chat with a service in the browser. Needs the ui extra."""
    from textgen_cli.endpoint import Endpoint
    from textgen_cli.ui.launch import launch

    launch(Endpoint(url), host, port)


cache = typer.Typer(help="List and remove the models that are stored on this machine.", no_args_is_help=True)
app.add_typer(cache, name="cache")


@cache.command("list")
def list_models(cache_dir: CacheDir = None, as_json: Json = False) -> None:
    """List the stored models, the last used first."""
    from textgen_cli.cache import show

    show(cache_dir, as_json)


@cache.command("remove", epilog="Example: textgen cache remove HuggingFaceTB/SmolLM2-135M-Instruct")
def remove_models(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="A model, for all its copies, or one copy's ID.")
    ],
    cache_dir: CacheDir = None,
) -> None:
    """Remove stored models. One that is being served or downloaded stays, and the exit status is then 1."""
    from textgen_cli.cache import remove

    remove(models, cache_dir)


@app.command()
def operator() -> None:
    """Run the operator, against the cluster that it is in or the one that KUBECONFIG names."""
    from textgen_operator.main import run

    run()


def main() -> None:
    try:
        app()
    except UserError as error:
        say(f"textgen: {error}")
        raise SystemExit(1) from None
