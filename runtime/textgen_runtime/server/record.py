"""What is noted about one request on its way, for its reply headers, its metrics and its log line."""

from msgspec import Struct

from textgen_runtime.server.reply import Usage


class Record(Struct, gc=False):
    id: str
    route: str
    began: float
    headers: dict[str, str]
    preset: str = ""
    constraint: str = ""
    """Its kind, never its text."""
    stream: bool = False
    queue_seconds: float = 0.0
    first_token: float | None = None
    attempts: int = 0
    violations: int = 0
    shortened: int = 0
    usage: Usage | None = None
    code: str = "ok"
    """`ok`, an error's code, or `disconnected`."""

    def notify(self, notice: str) -> None:
        """Tells the caller of something that was not done as they might expect."""
        earlier = self.headers.get("x-textgen-notice", "")
        if notice not in earlier:
            self.headers["x-textgen-notice"] = f"{earlier}; {notice}" if earlier else notice
