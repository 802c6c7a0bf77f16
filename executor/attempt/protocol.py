"""What an attempt and its supervisor tell each other.

When to give up on a lease, so that the worker is dead before the queue gives its job away.
"""

from dataclasses import dataclass
from typing import NamedTuple

from executor.config.settings import Settings
from executor.model.errors import ErrorKind
from executor.model.evidence import Phase
from executor.model.outcome import Outcome


class Progress(NamedTuple):
    phase: Phase
    head: str | None


class ConfirmLease(NamedTuple):
    """Asks for a heartbeat now."""


class Finished(NamedTuple):
    outcome: Outcome


class Renewed(NamedTuple):
    as_of: float  # By the lease clock, before the queue was asked.
    held: bool = False


class Stop(NamedTuple):
    kind: ErrorKind
    message: str = ""


LONGEST_MARGIN = 10.0


@dataclass(frozen=True)
class LeaseTerms:
    """Seconds. All but `heartbeat` and `grace` count from the last renewal."""

    length: float
    heartbeat: float
    grace: float
    stop_after: float  # The attempt terminates its worker.
    kill_after: float  # The supervisor kills an attempt that has not.

    @classmethod
    def of(cls, settings: Settings) -> "LeaseTerms":
        length = settings.lease
        grace, margin = min(settings.grace, length / 4), min(length / 6, LONGEST_MARGIN)
        heartbeat = min(settings.heartbeat, length / 4)
        return cls(length, heartbeat, grace, length - margin - grace, length - margin / 2)
