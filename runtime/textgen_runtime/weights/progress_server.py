"""Lets the operator see a download's progress.

An init container has the pod's address and the runtime's admin port is still free, so the operator can ask over HTTP as
it does later for the runtime's status. Neither side needs a permission for that, and the pod needs no API token.
"""

import logging
import socket
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from textgen_runtime.protocol.weights import PROGRESS_PATH, Progress, Stage
from textgen_runtime.weights.progress import Listener

log = logging.getLogger(__name__)

_ONE_LOOK_SECONDS = 5


def serve_progress(host: str, port: int) -> Listener:
    """Serves until the process ends. An empty `host` means every address."""
    latest = Progress()
    conversion_seen = threading.Event()

    def listener(progress: Progress) -> None:
        nonlocal latest
        latest = progress
        # A small model is converted between two of the operator's looks, and its status would skip the phase.
        if progress.stage is Stage.CONVERTING and progress.percent == 100:
            conversion_seen.wait(_ONE_LOOK_SECONDS)
            conversion_seen.set()

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            if self.path != PROGRESS_PATH:
                self.send_error(404)
                return
            body = (shown := latest).model_dump_json().encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            if shown.stage is Stage.CONVERTING:
                conversion_seen.set()

        def log_message(self, format: str, *args: object) -> None:
            pass

    dual = not host and socket.has_dualstack_ipv6()
    try:
        bound = socket.create_server(
            (host, port), family=socket.AF_INET6 if dual else socket.AF_INET, dualstack_ipv6=dual
        )
    except OSError as error:
        log.warning("Progress will not be shown, since port %d cannot be used: %s", port, error.strerror)
        return listener
    server = ThreadingTCPServer((host, port), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket, server.daemon_threads = bound, True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return listener
