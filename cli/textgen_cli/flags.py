"""The flags that `textgen batch` shares with other commands."""

from pathlib import Path
from typing import Annotated

import typer

CacheDir = Annotated[
    Path | None, typer.Option(help="Where weights are stored.", show_default="~/.cache/textgen/models", file_okay=False)
]
EnginePython = Annotated[
    Path | None, typer.Option(metavar="PATH", help="The Python of an environment with the engine.")
]
Preset = Annotated[str | None, typer.Option(help="One of the service's presets.")]
URL_HELP = "A running service. Its key, if it needs one, is read from TEXTGEN_API_KEY."
