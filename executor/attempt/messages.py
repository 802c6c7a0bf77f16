"""What an attempt and its supervisor tell each other."""

from typing import NamedTuple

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
