"""The entry point of a pod's `runtime` container. Private: the operator is its only caller."""

import sys

import uvloop

from textgen_runtime.server import log, program
from textgen_runtime.server.tracing import TracingError


async def main() -> None:
    arguments = program.parser().parse_args()
    log.include_libraries()
    stop = program.stop_signal()
    front = program.front_of(arguments)
    async with program.serving(front, arguments):
        await stop.wait()
        await front.drain(arguments.linger)


if __name__ == "__main__":
    try:
        uvloop.run(main())
    except TracingError as error:
        sys.exit(str(error))
