"""`textgen chat`: a conversation in the terminal."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Callable

from textgen_cli.console import UserError, say
from textgen_cli.endpoint import Endpoint, Reply, require_preset

_HELP = """\
/preset NAME   use a preset; with no name, none
/system TEXT   set the system message; with no text, remove it
/reset         forget the conversation
/quit          leave, as Ctrl-D does
Ctrl-C stops a reply. End a line with \\ to go on in the next. Begin with // to send a /."""

# A reply could otherwise move the cursor, retitle the window or write to the clipboard.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Chat:
    def __init__(self, endpoint: Endpoint, preset: str | None, system: str) -> None:
        self._endpoint = endpoint
        self._presets = endpoint.presets()
        require_preset(preset, self._presets)
        self._preset = preset
        self._system = _decoded(system, "--system")
        self._history: list[dict[str, str]] = []
        self.any_cut = False

    def ask_once(self, prompt: str) -> Reply:
        """Prints the reply to the prompt and, after it, to whatever is piped in."""
        piped = "" if sys.stdin is None or sys.stdin.isatty() else os.fsdecode(sys.stdin.buffer.read())
        parts = [_decoded(prompt, "the prompt"), _decoded(piped, "the input").removeprefix("\ufeff")]
        if not (text := "\n\n".join(part for part in parts if part.strip())):
            raise UserError("the prompt is empty: write one, or leave it out to chat")
        try:
            return self._send(text, _printable if sys.stdout.isatty() else str)
        except UserError as error:
            raise UserError(_printable(str(error))) from None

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
                    self.any_cut |= self._send(line.removeprefix("/"), _printable).cut and not interactive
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
            self._system = argument
        elif command == "/reset":
            self._history.clear()
        elif command == "/help":
            say(_HELP)
        else:
            raise UserError(f"there is no command {command}: see /help")

    def _send(self, text: str, shown: Callable[[str], str]) -> Reply:
        """A turn enters the history only once it has its reply, so one that failed can be typed again."""
        asked = {"role": "user", "content": text}
        system = [{"role": "system", "content": self._system}] if self._system else []
        messages = [*system, *self._history, asked]
        reply, thought, written = Reply(), 0, 0
        try:
            for _ in self._endpoint.chat({"messages": messages, "preset": self._preset, "truncation": "auto"}, reply):
                if reply.reasoning[thought:] and sys.stderr.isatty():
                    print(f"\x1b[2m{_printable(reply.reasoning[thought:])}\x1b[0m", end="", file=sys.stderr, flush=True)
                print(shown(reply.text[written:]), end="", flush=True)
                thought, written = len(reply.reasoning), len(reply.text)
        finally:
            if reply.text:
                print(flush=True)
        for choice, score in reply.ranking():
            say(f"{score:7.1%}  {_printable(choice)}")
        for remark in reply.remarks():
            say(f"({_printable(remark)})")
        if reply.text.strip():
            self._history += [asked, {"role": "assistant", "content": reply.text}]
        else:
            say("(not in the history)")
        return reply


def _read(prompt: str) -> str:
    lines = [input(prompt)]
    with contextlib.suppress(*() if prompt else (EOFError,)):  # A file's last line may end in a backslash.
        while lines[-1].endswith("\\"):
            following = input("… " if prompt else "")
            lines[-1:] = lines[-1][:-1], following
    return _decoded("\n".join(lines), "that line")


def _decoded(text: str, what: str) -> str:
    """The text itself, unless it holds bytes that could not be decoded."""
    if re.search("[\ud800-\udfff]", text):
        encoding = sys.getfilesystemencoding()
        raise UserError(f"{what} is not {encoding}: convert the input, or set the terminal's encoding")
    return text


def _printable(text: str) -> str:
    return _CONTROLS.sub(lambda control: "" if control[0] == "\r" else "\ufffd", text)
