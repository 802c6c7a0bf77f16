"""This module defines what an attempt and its supervisor tell each other, and the lease's terms.

The supervisor sends an `Assignment`, and after that `Renewed` and `Order`. The attempt sends
`Progress` and `ConfirmLease`, and at last `Finished`.
"""

from typing import Self

from msgspec import Struct

from executor.config.settings import Settings
from executor.model.errors import ErrorKind
from executor.model.evidence import Phase
from executor.model.exchange import Claim
from executor.model.outcome import JobMessage, Outcome
from executor.process.messages import Message, channel_for

LONGEST_MARGIN = 10.0


class Assignment(Message):
    """Gives a child that was forked in advance the claim that it is to run."""

    claim: Claim
    claimed_at: float  # By the lease clock, before the queue was asked.


class Renewed(Message):
    """Says that the queue has renewed the lease."""

    as_of: float  # By the lease clock, before the queue was asked.


class Stop(Message):
    """Tells the attempt to end its programs, save its work and report this error."""

    kind: ErrorKind
    message: str = ""


class Hold(Message):
    """Tells the attempt that the operator has put its job on hold."""


class Release(Message):
    """Ends a hold."""


class Say(Message):
    """Gives the attempt a message for its worker. Its number tells one that comes twice."""

    message: JobMessage


Instruction = Stop | Hold | Release | Say


class Order(Message):
    """Carries an instruction. An attempt obeys each number once, so one may be sent again."""

    number: int  # Counts from 1 for each attempt.
    instruction: Instruction


class Progress(Message):
    """Tells the supervisor what to say in its heartbeats."""

    phase: Phase
    head: str | None
    heard: int = 0  # The number of the last message that was delivered.
    cost: float | None = None


class ConfirmLease(Message):
    """Asks for a heartbeat now."""


class Finished(Message):
    """Carries the attempt's report."""

    outcome: Outcome


attempt_channel = channel_for(Assignment | Renewed | Order | Progress | ConfirmLease | Finished)


class LeaseTerms(Struct, frozen=True):
    """Says when to give up on a lease, so that the worker is dead before the job is given away.

    All are in seconds. `length`, `stop_after` and `kill_after` count from the last renewal.
    """

    length: float
    heartbeat: float
    grace: float
    stop_after: float  # The attempt terminates its worker.
    kill_after: float  # The supervisor kills an attempt that has not.

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Returns the terms for these settings, shortening what would not fit in the lease."""
        length = settings.lease
        grace, margin = min(settings.grace, length / 4), min(length / 6, LONGEST_MARGIN)
        heartbeat = min(settings.heartbeat, length / 4)
        return cls(length, heartbeat, grace, length - margin - grace, length - margin / 2)
