"""A slot is the supervisor's side of one attempt, from the claim to the outcome.

An attempt watches its own deadline and lease. Its slot enforces both a second time, in case the
attempt hangs. The slot is a state machine that does no I/O and reads no clock: its methods note
what has happened, and `step` returns what the supervisor must do about it.

    RUNNING ──> STOPPING ──> KILLED        the attempt's process; it may exit in any of the three
       EXITED <──> RECOVERING              where it left no report, another process finishes for it
    WAITING                                stands in until an earlier attempt of the job is gone
"""

from enum import Enum, auto
from signal import Signals
from typing import NamedTuple

from executor.attempt.protocol import (
    Hold,
    Instruction,
    LeaseTerms,
    Order,
    Release,
    Renewed,
    Say,
    Stop,
)
from executor.attempt.record import Record
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase
from executor.model.exchange import Heartbeat
from executor.model.outcome import JobMessage, Outcome
from executor.process.clock import NEVER
from executor.process.scope import KILL_PATIENCE

DEADLINE_SLACK = 2.0  # How long the attempt has to notice its own deadline.
WIND_UP = KILL_PATIENCE + 3.0  # How long it has to report once its worker's grace is over.
LONGEST_CHECKPOINT = 330.0

Action = Order | Renewed | Signals  # To be sent to the slot's process.


class Instant(NamedTuple):
    """Holds one moment by both clocks. Only the lease clock runs on through a suspend."""

    time: float
    lease_time: float


class State(Enum):
    """Says what the slot's process is doing, if it has one."""

    WAITING = auto()  # None has been started.
    RUNNING = auto()
    STOPPING = auto()  # It has been told to stop.
    KILLED = auto()  # It did not stop in time.
    EXITED = auto()  # It is gone, and what it left is being swept.
    RECOVERING = auto()  # It is saving the work of an attempt that died, and is never told to stop.


class Slot:
    """Follows one attempt through its own process and any that recover it.

    A restart keeps only the attributes that `handover.py` names.
    """

    def __init__(
        self,
        record: Record,
        settings: Settings,
        began: float,
        renewed_at: float,
        timeout: float = NEVER,
        needs: frozenset[str] = frozenset(),
    ) -> None:
        self.state = State.WAITING
        self.record = record  # As known before the fork. The attempt keeps its own on disk.
        self.lease, self.settings, self.terms = record.lease, settings, LeaseTerms.of(settings)
        self.began, self.needs = began, needs
        self.renewed_at = renewed_at  # By the lease clock.
        self.pid: int | None = None
        self.phase = Phase.ADMIT
        self.head: str | None = None
        self.cost: float | None = None
        self.heard = self._passed_on = 0  # Numbers of messages for the worker.
        self.outcome: Outcome | None = None
        self.reason: AttemptError | None = None  # The first that was given for ending it.
        self.inherited = False  # This supervisor did not start it.
        self.adopted = False  # It was started before a restart in place.
        self.recoveries = 0
        self._deadline = began + timeout + DEADLINE_SLACK
        self._stopped_at = NEVER  # The first step in STOPPING or RECOVERING.
        self._held = False
        self._orders_given = 0
        self._actions: list[Action] = []

    def __str__(self) -> str:
        return f"attempt {self.lease}"

    def started(self, pid: int) -> None:
        """Notes that the attempt's own process has its claim."""
        self.state, self.pid = State.RUNNING, pid

    def recovering(self, pid: int) -> None:
        """Notes that a process was forked to finish for the attempt."""
        self.state, self.pid, self.phase = State.RECOVERING, pid, Phase.CHECKPOINT
        self._stopped_at = NEVER

    def exited(self) -> None:
        """Notes that the process is gone, and drops whatever was still to be sent to it."""
        self.state, self.pid, self._actions = State.EXITED, None, []

    def renew(self, as_of: float, held: bool) -> None:
        """Notes the queue's answer to a heartbeat."""
        self.renewed_at = as_of
        if self.state not in (State.RUNNING, State.STOPPING):
            return
        # A hold goes first, or an attempt that waits for this renewal would publish.
        if held != self._held:
            self._held = held
            self._order(Hold() if held else Release())
        self._actions.append(Renewed(as_of))

    def say(self, messages: list[JobMessage]) -> None:
        """Passes new messages on. The queue repeats each until the worker has heard it."""
        for message in messages:
            if self.state is State.RUNNING and message.number > self._passed_on:
                self._passed_on = message.number
                self._order(Say(message))

    def terminate(self, reason: AttemptError) -> None:
        """Ends the attempt. However many causes ask, its process gets one order and one SIGTERM."""
        self.reason = self.reason or reason
        if self.state is State.RUNNING:
            self.state = State.STOPPING
            self._order(Stop(reason.kind, reason.message))
            self._actions.append(Signals.SIGTERM)

    def heartbeat(self) -> Heartbeat:
        return Heartbeat(
            lease=self.lease,
            phase=self.phase,
            head=self.head,
            pid=self.pid,
            heard=self.heard,
            cost=self.cost,
        )

    def step(self, now: Instant) -> tuple[list[Action], float]:
        """Returns what to send to the process, in order, and the time of the next step."""
        renewed = now.time - (now.lease_time - self.renewed_at)
        due = NEVER
        if self.state is State.RUNNING:
            due = self._stop_if_overdue(now.time, renewed + self.terms.stop_after)
        if self.state in (State.STOPPING, State.RECOVERING):
            self._stopped_at = min(self._stopped_at, now.time)
            due = self._kill_at(renewed + self.terms.kill_after)
            if now.time >= due:
                self.state, due = State.KILLED, NEVER
                self._actions.append(Signals.SIGKILL)
        actions, self._actions = self._actions, []
        return actions, due

    def _order(self, instruction: Instruction) -> None:
        self._orders_given += 1
        self._actions.append(Order(self._orders_given, instruction))

    def _stop_if_overdue(self, now: float, lease_stop: float) -> float:
        if now >= lease_stop:
            self.terminate(AttemptError(ErrorKind.LEASE_LOST, "The lease could not be renewed."))
        elif now >= self._deadline:
            self.terminate(AttemptError(ErrorKind.TIMEOUT))
        return min(lease_stop, self._deadline)

    def _kill_at(self, lease_kill: float) -> float:
        wound_up = self._stopped_at + self.settings.grace + WIND_UP
        if self.phase is Phase.CHECKPOINT:
            return wound_up + LONGEST_CHECKPOINT  # No program of the job's runs in this phase.
        # After a suspend, `lease_kill` is long past, yet the attempt has had no chance to act.
        fair_chance = self._stopped_at + self.terms.kill_after - self.terms.stop_after
        return min(wound_up, max(lease_kill, fair_chance))
