"""What every queue does when one host's id comes from more than one copy of its home."""

import pytest

from executor.model.exchange import Answer, Report
from executor.model.records import replace
from tests.queue.cast import FakeHost, failure, job


@pytest.fixture
def seated(queue):
    def seated(seat, **fields):
        host = FakeHost(queue, "alpha")
        host.identity = replace(host.identity, seat=seat, **fields)
        return host

    queue.submit([job(), job(), job()])
    return seated


def interrupt(host, claim):
    report = Report(lease=claim.lease, outcome=failure())
    return host.exchange(reports=[report], heartbeat_seconds=60).answers.get(claim.lease.token)


def test_a_new_seat_claims_at_once_and_takes_its_attempts_along_when_it_proves_a_twin(seated):
    first, twin = seated("one"), seated("two")
    theirs, own = first.claim(), twin.claim()
    assert twin.exchange(heartbeats=[]).forgotten == [own]
    assert first.exchange(heartbeats=[]).forgotten == [theirs]
    new_id = twin.exchange().new_host_id
    assert new_id and new_id == twin.exchange().new_host_id
    assert first.exchange().new_host_id is None
    twin.identity = replace(twin.identity, id=new_id)
    assert (twin.report(own), first.report(theirs)) == (Answer.ACCEPTED, Answer.ACCEPTED)


def test_clones_of_a_busy_host_cannot_end_its_attempt(seated):
    first, clones = seated("one"), [seated("two"), seated("three")]
    claim = first.claim()
    assert [interrupt(clone, claim) for clone in (*clones, clones[0])] == [None] * 3
    assert first.beat(claim) is Answer.ACCEPTED
    assert [interrupt(clone, claim) for clone in clones] == [Answer.STALE] * 2
    assert first.report(claim) is Answer.ACCEPTED


def test_a_rebooted_host_reports_once_its_old_heartbeats_are_overdue(seated, store):
    claim = seated("one").claim()
    with store.transaction(write=True) as tx:
        tx.change("UPDATE attempts SET expires_at = expires_at - 200")
    assert interrupt(seated("two"), claim) is Answer.ACCEPTED


def test_a_late_goodbye_makes_no_twin(seated):
    seated("one").exchange()
    seated("two").exchange()
    seated("one", state="stopped").exchange()
    assert seated("two").exchange().new_host_id is None
