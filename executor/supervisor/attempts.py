"""Forking attempts, and getting a report out of each however it ends."""

import logging
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path

from executor.agents.guard.launcher import ensure_launcher
from executor.attempt.attempt import Attempt
from executor.attempt.journal import fail
from executor.attempt.programs import describe_exit
from executor.attempt.protocol import Finished
from executor.attempt.record import Record, read_record, record_path
from executor.attempt.run import run_attempt
from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Cleanup, CleanupVerdict
from executor.model.exchange import Claim, Lease, Report
from executor.model.outcome import Outcome
from executor.process import marks, tree
from executor.process.channel import Channel
from executor.process.clock import NEVER, lease_now, now
from executor.process.fork import Fork
from executor.supervisor.loop import Loop
from executor.supervisor.orphans import Orphans
from executor.supervisor.prefork import Spares
from executor.supervisor.registry import Registry
from executor.supervisor.slot import Slot

log = logging.getLogger(__name__)

MAX_SALVAGES = 3


class Attempts:
    def __init__(self, loop: Loop, home: Home, cgroups: Path | None) -> None:
        self.slots: Registry[Slot] = Registry()
        self.outbox: dict[str, Report] = {}  # By token, until the queue acknowledges them.
        self.confirmation_wanted = False
        self._loop, self._home, self._cgroups = loop, home, cgroups
        ensure_launcher(home)
        self._orphans = Orphans()
        self.spares = Spares(loop, self._await_claim)
        self._inherited: set[str] = set()

    @property
    def recovering(self) -> bool:
        return bool(self._inherited)

    def recover(self, settings: Settings) -> None:
        """Take over what an earlier supervisor left on disk."""
        for path in self._home.records.iterdir():
            if (record := read_record(path)) is None:
                path.unlink()  # The queue still knows the claim, and will say so.
            elif record.finished:
                self._post(record, record.outcome)
            else:
                self._inherit(record, settings)

    def take_over(self, claim: Claim, settings: Settings) -> None:
        """A claim that the queue holds for us, and that no process here has run."""
        if not self.slots.get(claim.lease.token) and claim.lease.token not in self.outbox:
            record = read_record(record_path(self._home, claim.lease))
            self._inherit(record or Record.blank(claim), settings)

    def start(self, claim: Claim, settings: Settings, claimed_at: float) -> None:
        slot = Slot(Record.blank(claim), settings, claimed_at, now() + claim.job.timeout)
        slot.needs = claim.job.needs
        if self.slots.shutdown:
            # A fork could launch its worker before it heard of the stop, at the cost of an attempt.
            self._hand_back(slot, self.slots.shutdown)
            return
        if earlier := self._slots_of(claim.lease.job_id):
            # As after a suspend: the queue gave up on an attempt that has yet to wind up.
            earlier[0].terminate(AttemptError(ErrorKind.LEASE_LOST))
            slot.deferred_start = partial(self.start, claim, settings)
            self.slots.register(claim.lease.token, slot)
            return
        is_routine = claim.job.traits.follows and claim.lease.number > 1
        _log(
            logging.DEBUG if is_routine else logging.INFO, claim.lease, f"started: {claim.job.type}"
        )
        try:
            self._attach(slot, self.spares.assign(claim, settings, claimed_at))
        except OSError as error:
            reason = AttemptError(ErrorKind.HOST_FAULT, f"The supervisor could not fork: {error}")
            self._hand_back(slot, reason)
        else:
            self.slots.register(claim.lease.token, slot)

    def enforce(self, courier_pid: int | None) -> float:
        """Gives the time at which to look again."""
        due = min((slot.enforce() for slot in self.slots), default=NEVER)
        return min(due, self._orphans.step(lambda: {courier_pid, *self._pids(), *self.spares.pids}))

    def _hand_back(self, slot: Slot, reason: AttemptError) -> None:
        outcome = Outcome()
        fail(outcome, reason)
        self._post(slot.record, outcome)

    def _slots_of(self, job_id: int) -> list[Slot]:
        return [slot for slot in self.slots if slot.lease.job_id == job_id]

    def _start_deferred(self, job_id: int) -> None:
        waiting = [(s, s.deferred_start) for s in self._slots_of(job_id) if s.deferred_start]
        for slot, _ in waiting:
            self.slots.deregister(slot.lease.token)
        for slot, start in waiting:
            if slot.reason:
                self._hand_back(slot, slot.reason)
            else:
                start(slot.renewed_at)

    def _pids(self) -> list[int]:
        return [slot.process.pid for slot in self.slots if slot.process]

    def _fork(self, slot: Slot, main: Callable[[Channel], None]) -> bool:
        try:
            process = Fork(main)
        except OSError as error:
            log.error("could not fork for %s: %s", slot, error)
            return False
        self._attach(slot, process)
        return True

    def _attach(self, slot: Slot, process: Fork) -> None:
        slot.attach(process)
        pump = self._loop.listen(process.channel, partial(slot.hear, confirm_lease=self._confirm))
        self._loop.watch(process.pidfd, partial(self._exited, slot, process, pump))

    def _await_claim(self, settings: Settings, channel: Channel) -> None:
        """In the child."""
        if assignment := channel.await_message():
            # One that came while it waited was not meant for this job. Ours come with a message.
            signal.sigtimedwait([signal.SIGTERM], 0)
            claim, claimed_at = assignment
            attempt = Attempt.begin(claim, settings, self._home, channel, claimed_at, self._cgroups)
            run_attempt(attempt, claim.job.traits.run)
            channel.finish_sending(settings.grace)

    def _confirm(self) -> None:
        self.confirmation_wanted = True

    def _exited(self, slot: Slot, process: Fork, pump: Callable[[], None]) -> None:
        pump()
        self._loop.hang_up(process.channel)
        self._loop.forget(process.pidfd)
        code = slot.detach()
        if slot.outcome and not slot.outcome.evidence.cleanup.survivors:
            self._finish(slot, slot.outcome)
            return
        if not slot.outcome:
            log.warning("the process of %s %s, with no report", slot, describe_exit(code))
        message = f"The attempt's process {describe_exit(code)}."
        slot.reason = slot.reason or AttemptError(ErrorKind.ATTEMPT_LOST, message)
        self._orphans.sweep(then=partial(self._swept, slot))

    def _swept(self, slot: Slot, cleanup: Cleanup) -> None:
        if slot.outcome:
            self._finish(slot, slot.outcome)
            return
        slot.record = read_record(record_path(self._home, slot.lease)) or slot.record
        self._salvage(slot, None if slot.lease.token in self._inherited else cleanup)

    def _inherit(self, record: Record, settings: Settings) -> None:
        log.warning("recovering attempt %s", record.lease)
        slot = Slot(record, settings, lease_now(), NEVER)
        slot.reason = AttemptError(ErrorKind.SHUTDOWN, "The supervisor died, or lost the claim.")
        self._inherited.add(record.lease.token)
        self.slots.register(record.lease.token, slot)
        self._salvage(slot, None)

    def _salvage(self, slot: Slot, swept: Cleanup | None) -> None:
        assert slot.reason
        slot.salvages += 1
        main = partial(_salvage, slot, swept, os.getpid())
        if slot.salvages > MAX_SALVAGES or not self._fork(slot, main):
            if not swept and slot.record.ownership_token:
                marks.kill_bearers(slot.record.ownership_token)
            outcome = slot.record.outcome
            outcome.evidence.cleanup = swept or Cleanup(CleanupVerdict.UNCONFIRMED)
            fail(outcome, slot.reason)
            self._finish(slot, outcome)

    def _finish(self, slot: Slot, outcome: Outcome) -> None:
        self.slots.deregister(slot.lease.token)
        self._inherited.discard(slot.lease.token)
        self._post(slot.record, outcome)
        self._start_deferred(slot.lease.job_id)

    def _post(self, record: Record, outcome: Outcome) -> None:
        lease = record.lease
        self.outbox[lease.token] = Report(lease=lease, outcome=outcome)
        if kind := outcome.error_kind:
            _log(
                logging.WARNING,
                lease,
                f"ended with {kind}: {outcome.error_message}",
                error_kind=kind,
            )
        elif outcome.wake_in is None:
            _log(logging.INFO, lease, "succeeded")


def _log(level: int, lease: Lease, event: str, **fields: str) -> None:
    extra = {"job_id": lease.job_id, "attempt": lease.number, **fields}
    log.log(level, "job %d: attempt %d %s", lease.job_id, lease.number, event, extra=extra)


def _salvage(slot: Slot, swept: Cleanup | None, supervisor: int, channel: Channel) -> None:
    # The next supervisor salvages afresh, and two must not be at one worktree.
    tree.die_with(supervisor)
    from executor.phases.recover import salvage

    assert slot.reason
    channel.send(Finished(salvage(slot.record, slot.settings, slot.reason, swept)))
    channel.finish_sending(slot.settings.grace)
