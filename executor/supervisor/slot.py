"""The supervisor's side of one attempt. It enforces a second time what the attempt should do."""

from collections.abc import Callable

from executor.attempt.protocol import Finished, LeaseTerms, Progress, Renewed, Stop
from executor.attempt.record import Record
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase
from executor.model.exchange import Heartbeat
from executor.model.outcome import Outcome
from executor.process.child import KILL_PATIENCE, Termination
from executor.process.clock import NEVER, from_lease_clock, now
from executor.process.fork import Fork

# How long the attempt has to notice its own deadline, and to wind up once its worker is dead.
DEADLINE_SLACK = 2.0
WIND_UP = KILL_PATIENCE + 3.0
LONGEST_CHECKPOINT = 330.0


class Slot:
    """Lives from the claim to the outcome, through the attempt's process and any that salvage."""

    def __init__(
        self, record: Record, settings: Settings, renewed_at: float, deadline: float
    ) -> None:
        self.record = record  # As known before the fork. The attempt keeps its own on disk.
        self.lease = record.lease
        self.settings = settings
        self.began = now()
        self.phase = Phase.ADMIT
        self.head: str | None = None
        self.outcome: Outcome | None = None
        self.reason: AttemptError | None = None
        self.salvages = 0
        self.needs = frozenset[str]()  # Its job's.
        self.process: Fork | None = None
        # Set while an earlier attempt of the job is still here. Takes the time of the last renewal.
        self.deferred_start: Callable[[float], None] | None = None
        self.terms = LeaseTerms.of(settings)
        self.renewed_at, self._deadline = renewed_at, deadline + DEADLINE_SLACK
        self._stopped_at = NEVER
        self._termination: Termination | None = None

    def __str__(self) -> str:
        return f"attempt {self.lease}"

    def attach(self, process: Fork) -> None:
        self.process, self._termination = process, Termination(process.send_signal)
        if self.salvages:
            self.phase, self._stopped_at = Phase.CHECKPOINT, now()

    def detach(self) -> int:
        assert self.process and self._termination
        self._termination.release()
        process, self.process, self._termination = self.process, None, None
        return process.reap()

    def hear(self, message: object, confirm_lease: Callable[[], None]) -> None:
        match message:
            case Progress(phase, head):
                self.phase, self.head = phase, head
            case Finished(outcome):
                self.outcome = outcome
            case _:
                confirm_lease()

    def heartbeat(self) -> Heartbeat:
        pid = self.process.pid if self.process else None
        return Heartbeat(lease=self.lease, phase=self.phase, head=self.head, pid=pid)

    def renew(self, as_of: float, held: bool) -> None:
        self.renewed_at = as_of
        if self.process:
            self.process.channel.send(Renewed(as_of, held))

    def terminate(self, reason: AttemptError) -> None:
        if self.deferred_start:
            self.reason = self.reason or reason
        if self.reason or self.salvages or not self.process or not self._termination:
            return
        self.reason, self._stopped_at = reason, now()
        self.process.channel.send(Stop(reason.kind, reason.message))
        self._termination.request(NEVER)

    def enforce(self) -> float:
        """Gives the time at which to look again."""
        if not self._termination:
            return NEVER
        lease_stop = from_lease_clock(self.renewed_at + self.terms.stop_after)
        if now() >= lease_stop:
            self.terminate(AttemptError(ErrorKind.LEASE_LOST, "The lease could not be renewed."))
        elif now() >= self._deadline:
            self.terminate(AttemptError(ErrorKind.TIMEOUT))
        if self._stopped_at == NEVER:
            return min(lease_stop, self._deadline)
        if now() < (kill_at := self._kill_at()):
            return kill_at
        self._termination.request(kill_at)
        self._termination.enforce()
        return NEVER

    def _kill_at(self) -> float:
        wound_up = self._stopped_at + self.settings.grace + WIND_UP
        if self.phase is Phase.CHECKPOINT:
            return wound_up + LONGEST_CHECKPOINT  # No program of the job's runs in this phase.
        lease_kill = from_lease_clock(self.renewed_at + self.terms.kill_after)
        # After a suspend that moment is long past, and the attempt has had no chance to act.
        fair_chance = self._stopped_at + self.terms.kill_after - self.terms.stop_after
        return min(wound_up, max(lease_kill, fair_chance))
