"""Whether the soak passed, and its table of counts. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from testbed.soak.faults import Fault
from testbed.soak.judge import Outcome
from testbed.soak.load import Request
from testbed.soak.questions import QUESTIONS

Lives = Mapping[tuple[str, str], int]
"""The restarts of each container of the model, by its pod's UID and its name."""


@dataclass(frozen=True)
class Window:
    """From a fault until the service has settled and every client has had a good reply again."""

    fault: Fault
    seconds: float
    requests: Sequence[Request]
    """The requests that ended in this window."""
    proof: str
    """What shows that the fault happened."""
    trouble: str | None
    """What did not come about in time."""
    before: Lives
    after: Lives


def problems(windows: Sequence[Window]) -> list[str]:
    found = [f"{window.fault.name}: {problem}" for window in windows for problem in problems_in(window)]
    # Replies that all ran into the token limit would have tested no constraint.
    good = {(each.question, each.detail) for window in windows for each in window.requests}
    whole = [(question.name, "length" if question.kind == "text" else "stop") for question in QUESTIONS]
    return found + [f"no {name} request got a whole answer" for name, reason in whole if (name, reason) not in good]


def problems_in(window: Window) -> list[str]:
    fault, found = window.fault, [window.trouble] if window.trouble else []
    having = {outcome: [each for each in window.requests if each.outcome is outcome] for outcome in Outcome}
    if not (window.proof or window.trouble):
        found.append("nothing shows that it happened")
    if not having[Outcome.GOOD]:
        found.append("no request was answered")
    found += [_counted(having[outcome]) for outcome in (Outcome.FALSE, Outcome.HUNG) if having[outcome]]
    if failed := having[Outcome.FAILED]:
        span = max(each.began for each in failed) - min(each.began for each in failed)
        if not fault.fails_for:
            found.append(f"no request may fail, but {_counted(failed)}")
        elif span > fault.fails_for:
            found.append(f"requests may fail for {fault.fails_for} s, but over {span:.0f} s {_counted(failed)}")

    restarts = sum(count - window.before.get(container, 0) for container, count in window.after.items())
    if restarts != fault.restarts:
        found.append(f"{restarts} containers of the model restarted, in place of {fault.restarts}")
    ended = len({pod for pod, _ in window.before} - {pod for pod, _ in window.after})
    if ended != fault.ends:
        found.append(f"{ended} pods of the model ended, in place of {fault.ends}")
    return found


def _counted(requests: Sequence[Request]) -> str:
    last = requests[-1]
    return f"{len(requests)} {last.outcome}, the last a {last.question}: {last.detail}"


def _line(name: str, cells: Sequence[object], proof: str) -> str:
    return f"{name:<20}{''.join(f'{cell:>9}' for cell in cells)}  {proof}".rstrip()


HEADING = _line("window", ("seconds", "requests", "good", "failed", "false", "hung"), "what shows that it happened")


def row(name: str, windows: Sequence[Window], proof: str = "") -> str:
    counts = Counter(each.outcome for window in windows for each in window.requests)
    seconds = round(sum(window.seconds for window in windows))
    return _line(name, [seconds, counts.total(), *(counts[outcome] for outcome in Outcome)], proof)
