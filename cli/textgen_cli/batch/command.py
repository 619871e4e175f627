"""The flags of `textgen batch`. Its work is imported only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from textgen_cli.console import UserError

EXAMPLE = "Example: textgen batch reviews.csv -o out.csv --url URL --template '评论：{review}' --preset sentiment"
_URL_HELP = "A running service. Its key, if it needs one, is read from TEXTGEN_API_KEY."


def batch(
    source: Annotated[Path, typer.Argument(metavar="IN", help="CSV, TSV or JSON Lines.", show_default=False)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="A .jsonl, .csv or .tsv file.")],
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help=_URL_HELP)] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="A manifest to serve here while the batch runs.")
    ] = None,
    template: Annotated[str | None, typer.Option(help="The prompt, with {column} for a row's values.")] = None,
    preset: Annotated[str | None, typer.Option(help="One of the service's presets.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of IN, if it cannot be told.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=4096, help="Rows under way at once.")] = 64,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Send again the rows that failed.")] = False,
    cache_dir: Annotated[Path | None, typer.Option(help="Where weights are stored.", file_okay=False)] = None,
    engine_python: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The Python of an environment with the engine.")
    ] = None,
) -> None:
    """Answer every row of a file, in order. Run it again to resume.

    Exits with 3 if some rows failed; the output has their errors.
    """
    from contextlib import nullcontext

    from textgen_cli.batch.own_service import own_service
    from textgen_cli.batch.run import Options, Service, run
    from textgen_cli.endpoint import Endpoint

    given = {"--cache-dir": cache_dir, "--engine-python": engine_python}
    flags = [f"{flag}={value}" for flag, value in given.items() if value]
    service: Service
    if file and not url:
        service = own_service(file, flags)
    elif url and not file and not flags:
        service = nullcontext((Endpoint(url), lambda: True))
    else:
        raise UserError("give either --url, or -f FILE with --cache-dir and --engine-python if it needs them")
    options = Options(
        template=template, preset=preset, encoding=encoding, concurrency=concurrency, retry_failed=retry_failed
    )
    if run(source, output, service, options):
        raise typer.Exit(3)
