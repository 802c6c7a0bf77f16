"""This module starts attempts, and gets a report out of each, however it ends.

An attempt that ends well sends its own report. If its process dies without one, the supervisor
sweeps what it left running and forks another child to recover its work. If that fails too, the
supervisor writes the report itself. Each attempt has a `Slot`, which decides when it must stop.

The code of `executor.attempt` is imported inside the functions, so that a run that finds no job
never pays for it.
"""

import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from signal import Signals
from typing import TYPE_CHECKING

from executor.attempt.protocol import Assignment, ConfirmLease, Finished, Progress, attempt_channel
from executor.attempt.record import Record, read_record, record_path
from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.installation import Installation
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Cleanup, CleanupVerdict
from executor.model.exchange import Claim, Lease, Report
from executor.model.outcome import Outcome
from executor.process.clock import lease_now, now
from executor.process.fork import Fork
from executor.supervisor.loading import Loader
from executor.supervisor.loop import Loop
from executor.supervisor.orphans import Orphans
from executor.supervisor.prefork import IdleChildren
from executor.supervisor.slot import Instant, Slot, State

if TYPE_CHECKING:
    from executor.supervisor.handover import Handover, SavedSlot

log = logging.getLogger(__name__)

MAX_RECOVERIES = 3


class Attempts:
    """Holds the attempts that run on this host, and the reports of those that have ended."""

    def __init__(
        self, loop: Loop, home: Home, cgroups: Path | None, installation: Installation
    ) -> None:
        self.slots = Registry()
        self.outbox: dict[str, Report] = {}  # By token, until the queue acknowledges them.
        self.confirmation_wanted = False  # An attempt waits for a heartbeat before it goes on.
        self.loader = Loader(installation)
        self.idle_children = IdleChildren(loop, home, cgroups)
        self._loop, self._home = loop, home
        self.orphans = Orphans()
        self._deferred: dict[Slot, Claim] = {}  # Waiting for an earlier attempt of the same job.

    @property
    def recovering(self) -> bool:
        """Says whether an earlier supervisor's attempts may still have processes running."""
        return any(slot.inherited for slot in self.slots)

    @property
    def in_flux(self) -> bool:
        """Says whether a restart must wait: for a sweep, or for news of a process that is gone."""
        if any(slot.state is State.EXITED for slot in self.slots):
            return True
        return any(self._loop.children[s.pid].await_exit(0) for s in self.slots if s.pid)

    def saved_slots(self) -> "list[SavedSlot]":
        """Returns the slots as a restart hands them over."""
        from executor.supervisor.handover import SavedSlot

        children, claims = self._loop.children, self._deferred
        return [SavedSlot.of(s, children.get(s.pid or 0), claims.get(s)) for s in self.slots]

    def adopt(self, handover: "Handover", settings: Settings) -> None:
        """Goes on with the attempts and reports that this process had before its restart."""
        self.orphans.spare_only(handover.strangers, handover.dismissed)
        self.outbox = {report.lease.token: report for report in handover.outbox}
        for saved in handover.slots:
            slot = saved.slot(settings)
            slot.adopted = slot.state is not State.WAITING
            self.slots.register(slot.lease.token, slot)
            if saved.claim:
                self._deferred[slot] = saved.claim
            if child := saved.child():
                self._watch(slot, child)

    def take_over_records(self, settings: Settings) -> None:
        """Takes over the records that an earlier supervisor left on disk, unless it has them."""
        adopted = {str(each.lease) for each in self.slots}
        adopted |= {str(report.lease) for report in self.outbox.values()}
        for path in self._home.records.iterdir():
            if path.stem in adopted:
                continue
            if (record := read_record(path)) is None:
                path.unlink()  # The queue still knows the claim, and will say so.
            elif record.finished:
                self._post(record.lease, record.outcome)
            else:
                self._inherit(record, settings)

    def take_over(self, claim: Claim, settings: Settings) -> None:
        """Closes a claim that the queue holds for this host, unless it has a slot or a report."""
        if not self.slots.get(claim.lease.token) and claim.lease.token not in self.outbox:
            record = read_record(record_path(self._home, claim.lease))
            self._inherit(record or Record.blank(claim), settings)

    def start(self, claim: Claim, settings: Settings, claimed_at: float) -> None:
        """Starts the attempt for a claim, or hands the claim back if it cannot be started."""
        job, lease = claim.job, claim.lease
        if self.slots.shutdown:
            # A child could launch its worker before it heard of the stop, and so cost an attempt.
            self._hand_back(lease, self.slots.shutdown)
            return
        if blocker := self.loader.load_for(claim, settings):
            self._hand_back(lease, AttemptError(ErrorKind.HOST_FAULT, blocker.text))
            return
        slot = Slot(Record.blank(claim), settings, now(), claimed_at, job.timeout, job.needs)
        if earlier := [each for each in self.slots if each.lease.job_id == lease.job_id]:
            # As after a suspend: the queue gave up on an attempt that has yet to wind up.
            earlier[0].terminate(AttemptError(ErrorKind.LEASE_LOST))
            self._deferred[slot] = claim
            self.slots.register(lease.token, slot)
            return
        is_routine = job.traits.follows and lease.number > 1
        _log(logging.DEBUG if is_routine else logging.INFO, lease, f"started: {job.type}")
        try:
            child = self.idle_children.assign(Assignment(claim, claimed_at), settings)
        except OSError as error:
            reason = AttemptError(ErrorKind.HOST_FAULT, f"The supervisor could not fork: {error}")
            self._hand_back(lease, reason)
        else:
            slot.started(child.pid)
            self._watch(slot, child)
            self.slots.register(lease.token, slot)

    def step(self) -> float:
        """Carries out what each slot asks for. Returns the time at which to call this again."""
        due = self.orphans.step(self._loop.children)
        instant = Instant(now(), lease_now())
        for slot in self.slots:
            actions, slot_due = slot.step(instant)
            due = min(due, slot_due)
            for action in actions:
                assert slot.pid
                if isinstance(action, Signals):
                    self._loop.children[slot.pid].send_signal(action)
                else:
                    self._loop.children[slot.pid].channel.send(action)
        return due

    def _watch(self, slot: Slot, child: Fork) -> None:
        self._loop.listen(child.channel, partial(self._hear, slot))
        self._loop.on_exit(child, partial(self._exited, slot))

    def _hear(self, slot: Slot, message: object) -> None:
        match message:
            case Progress(phase, head, heard, cost):
                slot.phase, slot.head, slot.heard, slot.cost = phase, head, heard, cost
            case Finished(outcome):
                slot.outcome = outcome
                # It holds nothing by now, and its exit takes a tenth of a short job's time.
                if not outcome.evidence.cleanup.survivors:
                    self._finish(slot, outcome)
            case ConfirmLease():
                self.confirmation_wanted = True

    def _exited(self, slot: Slot, status: int) -> None:
        if slot.outcome and not slot.outcome.evidence.cleanup.survivors:
            return
        slot.exited()
        from executor.process.child import describe_exit

        if not slot.outcome:
            log.warning("the process of %s %s, with no report", slot, describe_exit(status))
        message = f"The attempt's process {describe_exit(status)}."
        slot.terminate(AttemptError(ErrorKind.ATTEMPT_LOST, message))
        self.orphans.sweep(then=partial(self._swept, slot))

    def _swept(self, slot: Slot, cleanup: Cleanup) -> None:
        if slot.outcome:
            self._finish(slot, slot.outcome)
            return
        slot.record = read_record(record_path(self._home, slot.lease)) or slot.record
        # The processes of an inherited attempt never fell to us, so our sweep proves nothing.
        self._recover(slot, None if slot.inherited else cleanup)

    def _inherit(self, record: Record, settings: Settings) -> None:
        log.warning("recovering attempt %s", record.lease)
        slot = Slot(record, settings, now(), lease_now())
        slot.terminate(AttemptError(ErrorKind.SHUTDOWN, "The supervisor died, or lost the claim."))
        slot.inherited = True
        self.slots.register(record.lease.token, slot)
        self._recover(slot, None)

    def _recover(self, slot: Slot, swept: Cleanup | None) -> None:
        """Forks a child to finish for a dead attempt. Failing that, reports without its work."""
        from executor.attempt.journal import fail
        from executor.supervisor.children import recover

        slot.recoveries += 1
        if slot.recoveries <= MAX_RECOVERIES:
            try:
                child = Fork(partial(recover, slot, swept, os.getpid()), attempt_channel)
            except OSError as error:
                log.error("could not fork for %s: %s", slot, error)
            else:
                slot.recovering(child.pid)
                slot.adopted = False  # This process runs on the present build.
                self._watch(slot, child)
                return
        if not swept and slot.record.ownership_token:
            from executor.process.marked import kill_marked

            kill_marked(slot.record.ownership_token)
        outcome = slot.record.outcome
        outcome.evidence.cleanup = swept or Cleanup(CleanupVerdict.UNCONFIRMED)
        assert slot.reason
        fail(outcome, slot.reason)
        self._finish(slot, outcome)

    def _finish(self, slot: Slot, outcome: Outcome) -> None:
        self.slots.deregister(slot.lease.token)
        self._post(slot.lease, outcome)
        self._start_deferred(slot.lease.job_id)

    def _start_deferred(self, job_id: int) -> None:
        waiting = [slot for slot in self._deferred if slot.lease.job_id == job_id]
        # All of them leave first, or `start` would take each for an earlier attempt of the next.
        for slot in waiting:
            self.slots.deregister(slot.lease.token)
        for slot in waiting:
            claim = self._deferred.pop(slot)
            if slot.reason:
                self._hand_back(slot.lease, slot.reason)
            else:
                self.start(claim, slot.settings, slot.renewed_at)

    def _hand_back(self, lease: Lease, reason: AttemptError) -> None:
        """Reports on a claim for which nothing was started."""
        from executor.attempt.journal import fail

        outcome = Outcome()
        fail(outcome, reason)
        self._post(lease, outcome)

    def _post(self, lease: Lease, outcome: Outcome) -> None:
        self.outbox[lease.token] = Report(lease=lease, outcome=outcome)
        if kind := outcome.error_kind:
            event = f"ended with {kind}: {outcome.error_message}"
            _log(logging.WARNING, lease, event, error_kind=kind)
        elif outcome.wake_in is None:
            _log(logging.INFO, lease, "succeeded")


def _log(level: int, lease: Lease, event: str, **fields: str) -> None:
    extra = {"job_id": lease.job_id, "attempt": lease.number, **fields}
    log.log(level, "job %d: attempt %d %s", lease.job_id, lease.number, event, extra=extra)


class Registry:
    """Holds slots by their lease's token. It may be changed while it is iterated over.

    A shutdown is sticky, so that no attempt misses it: a slot that registers later is terminated
    on the spot.
    """

    def __init__(self) -> None:
        self.shutdown: AttemptError | None = None
        self._slots: dict[str, Slot] = {}

    def __iter__(self) -> Iterator[Slot]:
        return iter(list(self._slots.values()))

    def __len__(self) -> int:
        return len(self._slots)

    def get(self, token: str) -> Slot | None:
        return self._slots.get(token)

    def register(self, token: str, slot: Slot) -> None:
        """Adds a slot, and terminates it if the shutdown has begun."""
        self._slots[token] = slot
        if self.shutdown:
            _terminate(slot, self.shutdown)

    def deregister(self, token: str) -> None:
        del self._slots[token]

    def shut_down(self, reason: AttemptError) -> None:
        """Terminates every slot, even if one fails to. Only the first call counts."""
        if self.shutdown is None:
            self.shutdown = reason
            for slot in self:
                _terminate(slot, reason)


def _terminate(slot: Slot, reason: AttemptError) -> None:
    try:
        slot.terminate(reason)
    except Exception:
        log.exception("could not terminate %s", slot)
