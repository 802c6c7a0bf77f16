"""The registry holds a supervisor's attempts, and makes sure that none misses a shutdown.

A shutdown is sticky: whatever registers after it is terminated on the spot.
"""

import logging
from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

from executor.model.errors import AttemptError

log = logging.getLogger(__name__)


class Terminable(Protocol):
    """Can be asked to end."""

    def terminate(self, reason: AttemptError) -> None: ...


T = TypeVar("T", bound=Terminable)


class Registry(Generic[T]):
    """Holds members by their lease's token. It may be changed while it is iterated over."""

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
        """Adds a member, and terminates it if the shutdown has begun."""
        self._members[token] = member
        if self.shutdown:
            _terminate(member, self.shutdown)

    def deregister(self, token: str) -> None:
        del self._members[token]

    def shut_down(self, reason: AttemptError) -> None:
        """Terminates every member, even if one fails to. Only the first call counts."""
        if self.shutdown is None:
            self.shutdown = reason
            for member in self:
                _terminate(member, reason)


def _terminate(member: Terminable, reason: AttemptError) -> None:
    try:
        member.terminate(reason)
    except Exception:
        log.exception("could not terminate %s", member)
