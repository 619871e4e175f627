"""The flags of `textgen batch`. Its work is imported only when it runs, so that `--help` is quick."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from textgen_cli.console import UserError
from textgen_cli.flags import URL_HELP, CacheDir, EnginePython, Preset

if TYPE_CHECKING:
    from textgen_cli.batch.service import Service

EXAMPLE = "Example: textgen batch reviews.xlsx -o out.xlsx --model org/name --template '{review}' --schema review.json"
_IN = "CSV, TSV, JSON Lines, xlsx or Parquet; - for JSON Lines on standard input."
_OUT = "A .jsonl, .csv, .tsv, .xlsx or .parquet file; - for JSON Lines on standard output."


def batch(
    source: Annotated[Path, Argument(metavar="IN", help=_IN, show_default=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help=_OUT)],
    url: Annotated[str | None, Option("--url", metavar="URL", help=URL_HELP)] = None,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="A URI or org/name to serve here.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", metavar="FILE", help="A manifest to serve here.")] = None,
    template: Annotated[str | None, Option(help="The prompt, with {column} for a row's values.")] = None,
    system: Annotated[str | None, Option(help="A system message for every row.")] = None,
    preset: Preset = None,
    schema: Annotated[str | None, Option(metavar="FILE", help="A JSON Schema. Its fields become columns.")] = None,
    choice: Annotated[list[str] | None, Option(help="An allowed answer. Give it once for each.")] = None,
    regex: Annotated[str | None, Option(help="A pattern that the whole answer matches.")] = None,
    grammar: Annotated[str | None, Option(metavar="FILE", help="A grammar, in Lark or GBNF.")] = None,
    scores: Annotated[bool, Option("--scores", help="Add each choice's probability as a column.")] = False,
    max_tokens: Annotated[int | None, Option(min=1, max=2**31 - 1, help="The most tokens in an answer.")] = None,
    on_limit: Annotated[
        Literal["cut", "finish"] | None, Option(help="finish brings a JSON answer to a valid end within the limit.")
    ] = None,
    temperature: Annotated[float | None, Option(min=0, max=2, help="0 is greedy; higher is more varied.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Answer only this many rows. A later run does the rest.")] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Send again the rows that failed.")] = False,
    encoding: Annotated[str | None, Option(help="Of IN, if it is not UTF-8: gb18030, cp932, cp949, cp1252...")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook to read.")] = None,
    form: Annotated[Literal["rows", "openai"], Option("--format", help="openai is OpenAI's batch output.")] = "rows",
    concurrency: Annotated[int, Option(min=1, max=4096, help="Rows under way at once.")] = 64,
    engine: Annotated[str | None, Option(help="For --model.", show_default="one that is installed")] = None,
    accelerator: Annotated[
        str | None, Option(metavar="TYPE[:COUNT]", help="For --model.", show_default="this machine's")
    ] = None,
    cache_dir: CacheDir = None,
    engine_python: EnginePython = None,
) -> None:
    """Answer every row of a file, in order. Run it again to resume.

    Exits with 3 if some rows failed; the output has their errors.
    """
    from textgen_cli.batch import constraint
    from textgen_cli.batch.run import Options, run
    from textgen_cli.batch.settings import Settings

    _require_text(template, system, preset, schema, regex, grammar, sheet, *choice or ())
    if temperature is not None and math.isnan(temperature):
        raise UserError("--temperature must be a number from 0 to 2")
    settings = Settings(
        preset=preset,
        constraint=constraint.from_flags(schema, choice or [], regex, grammar),
        system=system,
        max_tokens=max_tokens,
        temperature=temperature,
        on_limit=on_limit,
        scores=scores,
        names_model=model is not None,
    )
    if model is not None and preset:
        raise UserError("--model has no presets: use flags such as --system and --schema, or a manifest with -f")
    if model is not None and scores and not choice:
        raise UserError("--scores is for a list of choices: give each with --choice")
    options = Options(
        template=template,
        encoding=encoding,
        sheet=sheet,
        settings=settings,
        openai=form == "openai",
        limit=limit,
        concurrency=concurrency,
        retry_failed=retry_failed,
    )
    if run(source, output, _service(url, model, file, engine, accelerator, cache_dir, engine_python), options):
        raise typer.Exit(3)


def _require_text(*arguments: str | None) -> None:
    for argument in filter(None, arguments):
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise UserError(f"the argument {argument[:80]!a} is not UTF-8: save the script as UTF-8") from None


def _service(
    url: str | None,
    model: str | None,
    file: Path | None,
    engine: str | None,
    accelerator: str | None,
    cache_dir: Path | None,
    python: Path | None,
) -> "Service":
    from textgen_cli.batch import service

    if sum(each is not None for each in (url, model, file)) != 1:
        raise UserError("give one of --url for a running service, --model for a model, or -f for a manifest")
    flags = [f"{flag}={value}" for flag, value in (("--cache-dir", cache_dir), ("--engine-python", python)) if value]
    if model is not None:
        return service.of_model(model, engine, accelerator, python, flags)
    if engine or accelerator:
        raise UserError("--engine and --accelerator are for --model: a manifest or a running service has its own")
    if file:
        return service.of_manifest(file, flags)
    if flags:
        raise UserError("--url starts and downloads nothing: leave out --cache-dir and --engine-python")
    return service.at_url(url or "")
