"""The entry point of a service's router. Private: the operator is its only caller."""

from functools import partial
from pathlib import Path

from textgen_runtime.protocol.router import RouterConfig
from textgen_runtime.router import program
from textgen_runtime.router.service import ServiceRouter
from textgen_runtime.server.keys import read_keys

if __name__ == "__main__":
    parser = program.parser()
    parser.add_argument("--api-keys", type=Path)
    arguments = parser.parse_args()
    keys = arguments.api_keys and partial(read_keys, arguments.api_keys)
    program.main(ServiceRouter(program.config_file(arguments, RouterConfig), keys), arguments)
