"""The entry point of a gateway. Private: the operator is its only caller."""

from textgen_runtime.protocol.gateway import GatewayConfig
from textgen_runtime.router import program
from textgen_runtime.router.gateway.app import Gateway

if __name__ == "__main__":
    arguments = program.parser().parse_args()
    program.main(Gateway(program.config_file(arguments, GatewayConfig)), arguments)
