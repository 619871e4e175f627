"""`textgen chat`: a conversation in the terminal."""

import contextlib
import io
import re
import sys

from textgen_cli.console import UserError, say
from textgen_cli.endpoint import Endpoint, require_preset

_HELP = """\
/preset NAME   use a preset; with no name, none
/system TEXT   set the system message; with no text, remove it
/reset         forget the conversation
/quit          leave, as Ctrl-D does
Ctrl-C stops a reply. End a line with \\ to go on in the next. Begin with // to send a /."""

# A reply could otherwise move the cursor, retitle the window or write to the clipboard.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Chat:
    def __init__(self, endpoint: Endpoint, preset: str | None) -> None:
        self._endpoint = endpoint
        self._presets = endpoint.presets()
        require_preset(preset, self._presets)
        self._preset = preset
        self._system: list[dict[str, str]] = []
        self._history: list[dict[str, str]] = []

    def run(self) -> bool:
        """Until the input ends. Returns whether every message got its reply."""
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="surrogateescape")  # so that a bad byte costs only its own line
        if interactive := sys.stdin.isatty():
            with contextlib.suppress(ImportError):
                import readline  # noqa: F401 (gives `input` its line editing and recall)
            say(f"Presets: {', '.join(self._presets) or 'none'}. /help lists the commands.")
        all_answered = True
        while True:
            try:
                line = _read(f"{self._preset or ''}> " if interactive else "")
                if line.strip() in ("/quit", "/exit"):
                    raise EOFError
                if line.startswith("/") and not line.startswith("//"):
                    self._command(line)
                elif line.strip():
                    self._send(line.removeprefix("/"))
            except EOFError:
                return all_answered or interactive
            except UserError as error:
                say(f"error: {_printable(str(error))}")
                all_answered = False
            except KeyboardInterrupt:
                if not interactive:
                    raise
                say("")

    def _command(self, line: str) -> None:
        command, _, argument = line.partition(" ")
        argument = argument.strip()
        if command == "/preset":
            require_preset(argument or None, self._endpoint.presets())
            self._preset = argument or None
        elif command == "/system":
            self._system = [{"role": "system", "content": argument}] if argument else []
        elif command == "/reset":
            self._history.clear()
        elif command == "/help":
            say(_HELP)
        else:
            raise UserError(f"there is no command {command}: see /help")

    def _send(self, text: str) -> None:
        """A turn enters the history only once it has its reply, so one that failed can be typed again."""
        asked = {"role": "user", "content": text}
        messages = [*self._system, *self._history, asked]
        reply, cut = "", False
        try:
            for piece in self._endpoint.chat({"messages": messages, "preset": self._preset, "truncation": "auto"}):
                if piece.reasoning and sys.stderr.isatty():
                    print(f"\x1b[2m{_printable(piece.reasoning)}\x1b[0m", end="", file=sys.stderr, flush=True)
                print(_printable(piece.text), end="", flush=True)
                reply += piece.text
                cut = piece.finish_reason == "length"
        finally:
            if reply:
                print(flush=True)
        if cut:
            say("(cut off by the token limit)")
        self._history += [asked, {"role": "assistant", "content": reply}]


def _read(prompt: str) -> str:
    lines = [input(prompt)]
    while lines[-1].endswith("\\"):
        lines[-1] = lines[-1][:-1]
        lines.append(input("… " if prompt else ""))
    text = "\n".join(lines)
    if re.search("[\ud800-\udfff]", text):
        raise UserError(f"that line is not {sys.stdin.encoding}: convert the input, or set the terminal's encoding")
    return text


def _printable(text: str) -> str:
    return _CONTROLS.sub(lambda control: "" if control[0] == "\r" else "\ufffd", text)
