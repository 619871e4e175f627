"""A service's revisions, and the moves between their states.

One revision is serving: the last that was seen to work. At most one is the candidate: the newest, for as long as the
spec asks for it. The states are written one object at a time, so any mix of old and new ones must read as a history.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from textgen_crds.status import RevisionState
from textgen_operator.observe.revisions import CanaryRun, Content, Failure, Record, Revision

_KEPT = 10


@dataclass(frozen=True, slots=True)
class History:
    service: str
    revisions: tuple[Revision, ...]
    """Oldest first."""

    @classmethod
    def of(cls, service: str, revisions: Iterable[Revision]) -> "History":
        """Retires each revision whose role a newer one has taken."""
        ordered = sorted(revisions, key=lambda each: each.number)
        serving = [each for each in ordered if each.record.state is RevisionState.SERVING]
        current = {each.name for each in (*serving[-1:], *ordered[-1:])}
        return cls(service, tuple(each if each.name in current else _retired(each) for each in ordered))

    @property
    def serving(self) -> Revision | None:
        return next((each for each in self.revisions if each.record.state is RevisionState.SERVING), None)

    @property
    def candidate(self) -> Revision | None:
        newest = self.revisions[-1] if self.revisions else None
        return newest if newest and newest is not self.serving and not newest.record.withdrawn else None

    @property
    def canary(self) -> Revision | None:
        """The revision that the canary runs. It is the candidate, but for a while after it is promoted or dropped."""
        return next((each for each in reversed(self.revisions) if each.record.canary), None)

    @property
    def restart(self) -> str | None:
        """The last value of the restart annotation that has been acted on."""
        return self.revisions[-1].record.restart if self.revisions else None

    def with_template(self, label: str) -> Revision | None:
        """Returns the serving revision if it has this template, or else the newest that has."""
        return next((each for each in (self.serving, *reversed(self.revisions)) if each and each.label == label), None)

    def updated(self, revision: Revision) -> "History":
        return History.of(self.service, [*(each for each in self.revisions if each.name != revision.name), revision])

    def added(self, content: Content, record: Record) -> "History":
        """Makes this content the newest revision. If an older one has it too, that is renumbered."""
        number = self.revisions[-1].number + 1 if self.revisions else 1
        return self.updated(Revision(self._name(content), number, content, record))

    def proposing(self, content: Content, restart: str | None) -> "History":
        """The spec asks for this content: it is serving, or is the candidate from now on."""
        name = self._name(content)
        if self.serving and self.serving.name == name:
            history = self.without_candidate()
        elif self.candidate and self.candidate.name == name:
            history = self
        else:
            history = self.added(content, Record(state=RevisionState.CANDIDATE))
        return history.updated(history.revisions[-1].recording(restart=restart))

    def without_candidate(self) -> "History":
        return self.updated(_retired(self.candidate)) if self.candidate else self

    def promoting(self, revision: Revision) -> "History":
        return self.updated(revision.recording(state=RevisionState.SERVING, failure=None, withdrawn=False))

    def failing(self, revision: Revision, failure: Failure) -> "History":
        return self.updated(revision.recording(state=RevisionState.FAILED, failure=failure))

    def with_canary(self, revision: Revision | None, run: CanaryRun | None) -> "History":
        name = revision.name if revision else None
        noted = (each.recording(canary=run if each.name == name else None) for each in self.revisions)
        return replace(self, revisions=tuple(noted))

    def trimmed(self, deployed: Revision | None) -> "History":
        """Drops the oldest revisions beyond ten, but none that is in use."""
        in_use = {each.name for each in (self.serving, self.candidate, self.canary, deployed) if each}
        unused = [each.name for each in self.revisions if each.name not in in_use]
        dropped = unused[: max(0, len(self.revisions) - _KEPT)]
        return replace(self, revisions=tuple(each for each in self.revisions if each.name not in dropped))

    def _name(self, content: Content) -> str:
        """A kept revision is found by comparing, since a later release may hash the same content differently."""
        same = (each.name for each in self.revisions if each.content.digest == content.digest)
        return next(same, f"{self.service}-{content.digest}")


def _retired(revision: Revision) -> Revision:
    failed = revision.record.state is RevisionState.FAILED
    return revision.recording(state=RevisionState.FAILED if failed else RevisionState.PREVIOUS, withdrawn=True)
