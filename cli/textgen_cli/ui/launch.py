"""Starts the page's server.

Importing Chainlit reads its settings and writes files beside them, so it is first given a temporary folder.
"""

import contextlib
import logging
import os
import re
import shutil
import signal
import socket
import tempfile
from importlib.util import find_spec
from pathlib import Path

from textgen_cli.console import UserError, say
from textgen_cli.endpoint import Endpoint, NotReady
from textgen_cli.local import http_url, listen
from textgen_cli.ui.guard import Guard
from textgen_runtime.loopback import is_loopback

_HERE = Path(__file__).parent
# Set for some other program, these would have Chainlit store chats elsewhere, start bots, or fail to read its settings.
_CHAINLIT_READS = re.compile(
    r"(CHAINLIT|LITERAL|OAUTH|DISCORD|SLACK|TEAMS)_.*|DATABASE_URL|ROOT|RUN|FEATURES|UI|PROJECT|CODE", re.IGNORECASE
)
_OUTSIDE_LINK = re.compile(r'<link\b[^>]*\bhref="https?://[^>]*>')  # Google's fonts and KaTeX's styles


def launch(endpoint: Endpoint, host: str, port: int) -> None:
    """Until Ctrl-C or SIGTERM."""
    chainlit = find_spec("chainlit")
    if not chainlit or not chainlit.origin:
        raise UserError("the ui extra is not installed: in textgen's checkout, run pip install '.[ui]'")
    try:
        endpoint.presets()
    except NotReady as error:
        say(f"The model does not answer yet ({error}).")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        listen(host, port) as listener,
        tempfile.TemporaryDirectory(prefix="textgen-ui-") as root,
    ):
        _furnish(Path(root), Path(chainlit.origin).parent / "frontend" / "dist")
        _point_chainlit_at(root)
        _serve(endpoint, listener)


def _furnish(root: Path, frontend: Path) -> None:
    for folder in (".chainlit", "frontend"):
        (root / folder).mkdir()
    shutil.copyfile(_HERE / "chainlit.toml", root / ".chainlit" / "config.toml")
    (root / "public").symlink_to(_HERE / "public")
    (root / "frontend" / "assets").symlink_to(frontend / "assets")
    page = (frontend / "index.html").read_text(encoding="utf-8")
    (root / "frontend" / "index.html").write_text(_OUTSIDE_LINK.sub("", page), encoding="utf-8")


def _point_chainlit_at(root: str) -> None:
    for name in list(filter(_CHAINLIT_READS.fullmatch, os.environ)):
        del os.environ[name]
    os.environ.update(CHAINLIT_APP_ROOT=root, CHAINLIT_ENV_FILE=os.devnull, TRACELOOP_TELEMETRY="false")
    logging.getLogger("chainlit").setLevel(logging.ERROR)


def _serve(endpoint: Endpoint, listener: socket.socket) -> None:
    import uvicorn
    from chainlit.server import app, sio

    from textgen_cli.ui import page, tab

    page.register(endpoint)
    sio.eio.max_http_buffer_size = tab.LARGEST_MESSAGE
    host, port = listener.getsockname()[:2]
    local = is_loopback(host)
    if not local:
        say(f"The page has no login: whoever reaches {host} can use the model.")
    say(f"Chat at {http_url(host, port)} (Ctrl-C stops it)")
    # Chainlit's lifespan opens a browser, and ends in os._exit, which would leave the temporary folder behind.
    config = uvicorn.Config(
        Guard(app, local=local),
        lifespan="off",
        log_level="error",
        timeout_graceful_shutdown=3,
        ws_max_size=tab.LARGEST_MESSAGE,
    )
    uvicorn.Server(config).run([listener])
