"""The slot's state machine, alone and on a fake clock."""

from pathlib import Path
from signal import SIGKILL, SIGTERM

import pytest

from executor.attempt.protocol import Hold, Order, Release, Renewed, Stop
from executor.attempt.record import Record
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase
from executor.model.exchange import Lease
from executor.process.clock import NEVER
from executor.supervisor.slot import (
    DEADLINE_SLACK,
    LONGEST_CHECKPOINT,
    WIND_UP,
    Instant,
    Slot,
    State,
)

# By these, an attempt is stopped 280 seconds after its last renewal, and killed after 295.
SETTINGS = Settings(home=Path("/nowhere"), lease=300, grace=10)
CANCELLED = AttemptError(ErrorKind.CANCELLED, "Cancelled.")
STOP = Stop(ErrorKind.CANCELLED, "Cancelled.")


def at(time, suspended=0):
    return Instant(time, time + suspended)


def waiting(timeout=3600):
    lease = Lease(job_id=1, number=1, token="token")
    record = Record(lease=lease, submitted_at=0, repo=None, boot_id="boot")
    return Slot(record, SETTINGS, began=0, renewed_at=0, timeout=timeout)


def running(timeout=3600):
    slot = waiting(timeout)
    slot.started(pid=100)
    return slot


@pytest.mark.parametrize(
    ("timeout", "due", "kind", "killed_at"),
    [
        (60, 60 + DEADLINE_SLACK, "timeout", 60 + DEADLINE_SLACK + 10 + WIND_UP),
        (3600, 280, "lease_lost", 295),
    ],
)
def test_an_attempt_is_stopped_and_then_killed_by_the_earlier_of_deadline_and_lease(
    timeout, due, kind, killed_at
):
    slot = running(timeout)
    assert slot.step(at(due - 1)) == ([], due)

    [order, signal], next_step = slot.step(at(due))
    assert (order.instruction.kind, signal, next_step) == (kind, SIGTERM, killed_at)
    assert slot.step(at(killed_at - 1)) == ([], killed_at)

    assert slot.step(at(killed_at)) == ([SIGKILL], NEVER)
    assert (slot.step(at(killed_at + 1)), slot.state) == (([], NEVER), State.KILLED)


def test_a_renewal_is_passed_on_and_puts_the_stop_off():
    slot = running()
    slot.renew(200, held=False)
    assert slot.step(at(290)) == ([Renewed(200)], 480)


def test_many_causes_send_one_order_and_one_signal_and_the_first_is_the_reason():
    slot = running(timeout=1)
    slot.terminate(CANCELLED)
    slot.terminate(AttemptError(ErrorKind.SHUTDOWN))
    assert slot.step(at(5))[0] == [Order(1, STOP), SIGTERM]
    assert (slot.step(at(6))[0], slot.reason) == ([], CANCELLED)


def test_orders_are_numbered_and_each_precedes_the_renewal_that_came_with_it():
    slot = running()
    slot.renew(1, held=True)
    slot.renew(2, held=True)
    slot.terminate(CANCELLED)
    slot.renew(3, held=False)
    assert slot.step(at(3))[0] == [
        *(Order(1, Hold()), Renewed(1), Renewed(2)),
        *(Order(2, STOP), SIGTERM),
        *(Order(3, Release()), Renewed(3)),
    ]


def test_a_suspend_ends_the_lease_but_leaves_the_attempt_a_chance_to_stop():
    slot = running(timeout=60)
    [order, _], killed_at = slot.step(at(10, suspended=3600))
    assert (order.instruction.kind, killed_at) == ("lease_lost", 10 + 15)


def test_an_attempt_has_longer_only_while_it_saves_work():
    slot = running()
    slot.terminate(CANCELLED)
    slot.phase = Phase.CHECKPOINT
    assert slot.step(at(0))[1] == 10 + WIND_UP + LONGEST_CHECKPOINT
    slot.phase = Phase.VERIFY
    assert slot.step(at(100))[0] == [SIGKILL]


def test_a_slot_with_no_process_only_remembers_why_it_should_end():
    never_started, exited = waiting(), running()
    exited.renew(1, held=True)
    exited.exited()
    for slot in (never_started, exited):
        slot.terminate(CANCELLED)
        slot.renew(2, held=True)
        assert (slot.step(at(9999)), slot.reason) == (([], NEVER), CANCELLED)


def test_each_recovery_gets_its_whole_time_whatever_the_lease_and_is_never_told_to_stop():
    slot, allowed = running(), 10 + WIND_UP + LONGEST_CHECKPOINT
    for began in (1000, 2000):
        slot.exited()
        slot.recovering(pid=began)
        slot.terminate(CANCELLED)
        assert slot.step(at(began)) == ([], began + allowed)
        assert slot.step(at(began + allowed)) == ([SIGKILL], NEVER)
