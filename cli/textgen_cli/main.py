"""The commands and their flags. Each imports its work only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from textgen_cli.batch import command as batch_command
from textgen_cli.console import UserError, say
from textgen_runtime.short_lived import collect_rarely

app = typer.Typer(
    help="Serve text generation whose replies satisfy their constraints, on Kubernetes or on this machine.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A TextGenService manifest.", show_default=False)]
CacheDir = Annotated[
    Path | None, typer.Option(help="Where weights are stored.", show_default="~/.cache/textgen/models", file_okay=False)
]
EnginePython = Annotated[
    Path | None, typer.Option(metavar="PATH", help="The Python of an environment with the engine.")
]
Preset = Annotated[str | None, typer.Option(help="One of the service's presets.")]
_URL_HELP = "A running service. Its key, if it needs one, is read from TEXTGEN_API_KEY."
Url = Annotated[str, typer.Option("--url", metavar="URL", help=_URL_HELP, show_default=False)]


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


@app.command(epilog="Example: textgen serve examples/vllm-cpu.yaml --engine-url http://127.0.0.1:8001")
def serve(
    file: File,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The API's port; 0 picks a free one.")] = 8000,
    admin_port: Annotated[int, typer.Option(min=0, max=65535, help="The port for probes, status and metrics.")] = 9090,
    cache_dir: CacheDir = None,
    engine_python: EnginePython = None,
    engine_url: Annotated[
        str | None, typer.Option(metavar="URL", help="An engine that already runs. Nothing is downloaded.")
    ] = None,
) -> None:
    """Download a model, start its engine, warm it and serve it on this machine.

    Presets, defaults and limits follow FILE as it is edited. TEXTGEN_API_KEYS holds API keys, separated by commas.
    """
    from textgen_cli import serving
    from textgen_runtime.server.front import Address

    serving.serve(file, Address(host, port, admin_port), cache_dir, engine_python, engine_url)


@app.command(epilog="Example: ls $(textgen fetch examples/vllm-cpu.yaml)")
def fetch(file: File, cache_dir: CacheDir = None) -> None:
    """Download a model's weights, and print their folder."""
    collect_rarely()
    from textgen_cli import manifest

    _, folder = manifest.fetch(manifest.read(file), cache_dir)
    print(folder)


@app.command(epilog="Example: textgen plan examples/vllm-cpu.yaml")
def plan(file: File, as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False) -> None:
    """Say whether a model fits its devices, and which images it needs. Downloads no weights.

    Exits with 1 where the operator would refuse the model.
    """
    from textgen_cli import planning

    raise typer.Exit(planning.plan(file, as_json))


@app.command(epilog="Example: textgen render examples/vllm-cpu.yaml | less")
def render(file: File) -> None:
    """Print the Kubernetes objects that the operator would make. Needs no cluster."""
    import yaml

    from textgen_cli import manifest
    from textgen_operator.render import render

    with manifest.explained():
        print(yaml.safe_dump_all(render(manifest.read(file)), sort_keys=False, allow_unicode=True, width=120), end="")


app.command(epilog=batch_command.EXAMPLE)(batch_command.batch)


@app.command(epilog="Example: textgen chat --url http://127.0.0.1:8000")
def chat(url: Url, preset: Preset = None) -> None:
    """Chat with a service in the terminal."""
    from textgen_cli.chat import Chat
    from textgen_cli.endpoint import Endpoint

    if not Chat(Endpoint(url), preset).run():
        raise typer.Exit(1)


@app.command(epilog="Example: textgen ui --url http://127.0.0.1:8000")
def ui(
    url: Url,
    host: Annotated[str, typer.Option(help="The address to listen on. The page has no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The page's port; 0 picks a free one.")] = 8080,
) -> None:
    """Chat with a service in the browser. Needs the ui extra."""
    from textgen_cli.endpoint import Endpoint
    from textgen_cli.ui.launch import launch

    launch(Endpoint(url), host, port)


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
