"""The link is an attempt's line to its supervisor, attended whenever the attempt waits.

It takes in orders and renewals of the lease, and it stops the attempt if the lease runs out or the
supervisor dies. Only the supervisor holds the channel's other end, so its death closes the channel.
"""

import select
from collections.abc import Callable, Container, Iterator

from executor.attempt.protocol import (
    ConfirmLease,
    Hold,
    Instruction,
    LeaseTerms,
    Order,
    Progress,
    Release,
    Renewed,
    Say,
    Stop,
)
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase
from executor.model.outcome import JobMessage
from executor.process.channel import Channel
from executor.process.clock import NEVER, from_lease_clock, lease_now, now
from executor.process.scope import Scope

BRIEF_PHASE = 0.05
SHORTEST_SUSPEND = 2.0


class Link:
    """Watches the channel and the lease for an attempt's scope."""

    def __init__(
        self,
        scope: Scope,
        channel: Channel,
        terms: LeaseTerms,
        renewed_at: float,
        note: Callable[[str], None],
    ) -> None:
        self.send = channel.send
        self.grace = terms.grace  # As long as anything may go on once the lease is in doubt.
        self._scope, self._channel, self._terms, self._note = scope, channel, terms, note
        self._renewed_at = renewed_at
        self.held = False  # Whether the job is on hold, as of the last renewal.
        self.messages: dict[int, JobMessage] = {}  # For the worker, by number.
        self._orders_obeyed = 0
        self._lapsed = False
        self._told = Phase.ADMIT
        self._progress: Progress | None = None
        self._progress_due = NEVER
        self._time_suspended = lease_now() - now()
        scope.watchers.append(self)
        if channel.has_unread:  # It came along with the claim, so no poll will announce it.
            self._read()

    def report_progress(self, progress: Progress) -> None:
        """Tells the supervisor of a new phase, unless that phase is over in a moment.

        The start and end of a checkpoint are told at once, since the supervisor gives an attempt
        more time while it saves work.
        """
        self._progress, self._progress_due = progress, min(self._progress_due, now() + BRIEF_PHASE)
        if Phase.CHECKPOINT in (progress.phase, self._told):
            self._tell_progress()

    def _tell_progress(self) -> None:
        if self._progress:
            self.send(self._progress)
            self._told, self._progress, self._progress_due = self._progress.phase, None, NEVER

    def confirm_lease(self) -> None:
        """Returns only once the queue has said, after this call began, that the job is ours."""
        asked_at = lease_now()
        self._tell_progress()
        self.send(ConfirmLease())
        while self._renewed_at < asked_at:
            if self._scope.reason and (self._lapsed or not self._channel.connected):
                raise self._scope.reason  # Even under a shield, since no answer will come.
            self._scope.wait()
            self._scope.raise_if_interrupted()
        self._scope.check()

    def descriptors(self) -> Iterator[tuple[int, int]]:
        if self._channel.connected:
            writing = select.POLLOUT if self._channel.backlogged else 0
            yield self._channel.fd, select.POLLIN | writing

    def due(self) -> float:
        return min(self._progress_due, NEVER if self._lapsed else from_lease_clock(self._stop_at))

    def attend(self, ready: Container[int]) -> None:
        if self._channel.fd in ready:
            self._read()
        if now() >= self._progress_due:
            self._tell_progress()
        self._notice_suspend()
        if not self._lapsed and lease_now() >= self._stop_at:
            self._lapsed = True
            reason = AttemptError(ErrorKind.LEASE_LOST, "The lease could not be renewed in time.")
            self._scope.stop(reason, self._terms.grace)

    @property
    def _stop_at(self) -> float:
        return self._renewed_at + self._terms.stop_after

    def _read(self) -> None:
        self._channel.flush()
        for message in self._channel.receive():
            match message:
                case Renewed(as_of):
                    self._renewed_at = as_of
                case Order(number, instruction) if number > self._orders_obeyed:
                    self._orders_obeyed = number
                    self._obey(instruction)
        if not self._channel.connected:
            self._scope.stop(AttemptError(ErrorKind.SHUTDOWN, "The supervisor died."))

    def _obey(self, instruction: Instruction) -> None:
        match instruction:
            case Stop(kind, text):
                self._scope.stop(AttemptError(kind, text))
            case Hold():
                self.held = True
            case Release():
                self.held = False
            case Say(message):
                self.messages[message.number] = message

    def _notice_suspend(self) -> None:
        suspended = lease_now() - now() - self._time_suspended
        if suspended >= SHORTEST_SUSPEND:
            self._time_suspended += suspended
            self._note(f"the host was suspended for {suspended:.0f}s")
