"""The attempts of one supervisor run, and the shutdown that none of them can miss."""

import logging
from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

from executor.model.errors import AttemptError

log = logging.getLogger(__name__)


class Terminable(Protocol):
    def terminate(self, reason: AttemptError) -> None: ...


T = TypeVar("T", bound=Terminable)


class Registry(Generic[T]):
    """Shutdown is sticky: whatever registers after it is terminated on the spot."""

    def __init__(self) -> None:
        self.shutdown: AttemptError | None = None
        self._members: dict[str, T] = {}

    def __iter__(self) -> Iterator[T]:
        return iter(list(self._members.values()))

    def __len__(self) -> int:
        return len(self._members)

    def get(self, token: str) -> T | None:
        return self._members.get(token)

    def register(self, token: str, member: T) -> None:
        self._members[token] = member
        if self.shutdown:
            _ask(member, self.shutdown)

    def deregister(self, token: str) -> None:
        del self._members[token]

    def shut_down(self, reason: AttemptError) -> None:
        if self.shutdown is None:
            self.shutdown = reason
            for member in self:
                _ask(member, reason)


def _ask(member: Terminable, reason: AttemptError) -> None:
    try:
        member.terminate(reason)
    except Exception:
        log.exception("could not terminate %s", member)
