"""What one caller is told, from what the services have said of its key.

Nothing here depends on whether the thing that was asked for exists, so no caller learns of a model that it cannot use.
"""

from collections.abc import Sequence

from textgen_runtime.http.errors import ApiError, not_ready
from textgen_runtime.protocol.gateway import Backend
from textgen_runtime.router.gateway.inquiry import Answer, Card, Verdict
from textgen_runtime.router.gateway.table import without_preset
from textgen_runtime.server.keys import ASK_FOR_KEY, unauthorized

_MOST_NAMED = 20


class Reach:
    def __init__(self, backends: Sequence[Backend], answers: Sequence[Answer], *, has_key: bool) -> None:
        self._answers = list(zip(backends, answers, strict=True))
        self._has_key = has_key
        self._accepted = [(backend, answer) for backend, answer in self._answers if answer.verdict is Verdict.ACCEPTED]
        self._secrets = {backend.keys for backend, answer in self._accepted if answer.by_key}
        """The Secrets that hold the caller's key."""

    @property
    def cards(self) -> list[Card]:
        """A service speaks only for the names that the table gives it."""
        listed = ((backend, card) for backend, answer in self._accepted for card in answer.cards)
        return [card for backend, card in listed if without_preset(card.id) in backend.models]

    def may_send_key_to(self, wanted: Backend, *, route_checks_it: bool) -> bool:
        """A service that is down is vouched for by any other that has its Secret."""
        verdict = next(answer.verdict for backend, answer in self._answers if backend is wanted)
        is_vouched_for = verdict is Verdict.SILENT and wanted.keys is not None and wanted.keys in self._secrets
        return verdict is Verdict.ACCEPTED or (verdict is Verdict.UNCHECKED and route_checks_it) or is_vouched_for

    def require_any(self) -> None:
        if not self._accepted and (error := self._fault_of_key()):
            raise error

    def only_service(self, route: str) -> Backend:
        """Returns the service for a request that names none."""
        self.require_any()
        backends = [backend for backend, _ in self._accepted if backend.models]
        if len(backends) == 1:
            return backends[0]
        if not backends:
            raise not_ready("no model is up behind this gateway")
        services = _listed([backend.name for backend in backends])
        remedy = f"set model to one of {self._models}, or call /services/NAME{route}, where NAME is one of {services}"
        raise ApiError("invalid_request", f"the request names no model, and there are several: {remedy}", "model")

    def refusal(self, wanted: str) -> ApiError:
        """Returns the error for a model or a service that is not there, or not for this key."""
        choice = f"choose one of {self._models}" if self._models else "no model is up"
        if error := self._fault_of_key(f"; without one, {choice}" if self._models else ""):
            return error
        for_whom = " for this API key" if self._secrets else ""
        return ApiError("model_not_found", f"there is no {wanted}{for_whom}: {choice}", "model")

    @property
    def _models(self) -> str:
        return _listed([card.id for card in self.cards if without_preset(card.id) == card.id])

    def _fault_of_key(self, hint: str = "") -> ApiError | None:
        """Returns None if some service accepts the key, or none asks for one."""
        others = [(backend, answer) for backend, answer in self._answers if answer.verdict is not Verdict.ACCEPTED]
        if self._secrets or not any(backend.keys or answer.verdict is not Verdict.SILENT for backend, answer in others):
            return None
        if not self._has_key:
            return unauthorized(ASK_FOR_KEY + hint)
        if any(answer.verdict is Verdict.SILENT and backend.keys and not backend.stopped for backend, answer in others):
            # It may be the key of the service that is down, and a client that gets a 401 does not try again.
            cause = "no service that is up accepts this API key: it is wrong, or its model is not ready"
            return not_ready(cause + hint)
        return unauthorized(f"the API key is not valid for any model that is running{hint}")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", and more" if len(names) > _MOST_NAMED else "")
