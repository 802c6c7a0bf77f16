"""Every queue keeps a message until it is heard, and takes a retry of a job that is stopping."""

import pytest

from executor.model.errors import ErrorKind, InputError
from executor.model.evidence import CheckResult, Phase, Verification
from executor.model.exchange import Heartbeat
from executor.model.outcome import Account, Status
from executor.model.records import replace
from executor.queue.store import read
from tests.queue.cast import FakeHost, failure, job, on_branch, success

OFFERS = ("git", "sandbox", "agent:*")
ASKS = replace(
    failure(ErrorKind.QUESTION), account=Account(status=Status.BLOCKED, question="Which?")
)


def for_agent(branch="fix", **fields):
    return on_branch(branch, argv=None, agent="claude", prompt="Work.", **fields)


@pytest.fixture
def host(queue):
    return FakeHost(queue, "alpha", OFFERS)


@pytest.fixture
def released(queue):
    return FakeHost(queue, "old", OFFERS, released=True)


def test_a_message_wakes_its_host_and_is_offered_until_it_is_heard(queue, store, host):
    [job_id] = queue.submit([for_agent()])
    claim = host.claim()
    assert not store.read(read.pending).orders
    queue.say(job_id, "One.")
    queue.say(job_id, "Two.")
    assert store.read(read.pending).orders

    def offered(heard):
        beat = Heartbeat(lease=claim.lease, phase=Phase.WORK, heard=heard)
        return [
            m.text for m in host.exchange(heartbeats=[beat]).messages.get(claim.lease.token, [])
        ]

    assert [offered(0), offered(0), offered(1), offered(0)] == [["One.", "Two."]] * 2 + [
        ["Two."]
    ] * 2
    host.report(claim, failure())
    again = host.claim()
    assert [message.heard_in for message in again.messages] == [1, None]
    host.report(again, replace(success(again), heard=2))
    record = queue.get(job_id)
    assert ([message.heard_in for message in record.messages], record.attention) == ([1, 2], [])
    assert store.forget([job_id], 0) == [job_id]


def test_a_message_that_came_too_late_calls_for_a_person(queue, host):
    [job_id] = queue.submit([for_agent()])
    claim = host.claim()
    queue.say(job_id, "Wait!")
    host.report(claim)
    assert [each.kind for each in queue.get(job_id).attention] == ["unheard_message"]
    assert queue.flagged(0) == [job_id]


def test_a_message_for_a_cancelled_job_is_refused_until_it_is_retried(queue, host):
    [job_id] = queue.submit([for_agent()])
    host.claim()
    queue.cancel([job_id])
    with pytest.raises(InputError, match="is stopping"):
        queue.say(job_id, "Wait!")
    queue.retry([job_id])
    queue.say(job_id, "Wait!")
    assert len(queue.get(job_id).messages) == 1


def test_a_released_host_loses_no_message_and_skips_no_reviewer(queue, host, released):
    [running] = queue.submit([for_agent("a")])
    released.claim()
    with pytest.raises(InputError, match="cannot pass a message on"):
        queue.say(running, "Hello.")
    told, reviewed = queue.submit([for_agent("b"), for_agent("c", reviewer="codex")])
    queue.say(told, "Hello.")
    queue.cancel([told])
    queue.retry([told], note="Again.")
    assert released.claim_all() == []
    assert host.claim_all() == [told, reviewed]


def test_an_answer_keeps_the_attempts_that_were_used_and_names_its_token(queue, store, host):
    [job_id] = queue.submit([for_agent(max_attempts=2)])
    host.report(host.claim(), failure())
    host.report(host.claim(), ASKS)
    with pytest.raises(InputError, match="use `answer`"):
        queue.say(job_id, "This.")
    store.answer(job_id, "This.", by=["guest"])
    with pytest.raises(InputError, match="no open question"):
        queue.answer(job_id, "That.")
    store.say(job_id, "And more.", by=["other"])
    claim = host.claim()
    assert {"guest", "other"} <= set(claim.submitters)
    assert (claim.messages[0].question, claim.messages[0].sender) == ("Which?", "guest")
    host.report(claim, failure())
    assert queue.get(job_id).state == "failed"


def test_a_message_that_no_agent_would_hear_is_refused(queue):
    [job_id] = queue.submit([on_branch()])
    with pytest.raises(InputError, match="has no agent"):
        queue.say(job_id, "Hello.")
    with pytest.raises(InputError, match="no job 99"):
        queue.answer(99, "Hello.")


def test_a_job_that_is_stopping_is_retried_once_it_has_stopped(queue, host):
    first, after = queue.submit([job(key="a", max_attempts=1), job(after_keys=["a"])])
    claim = host.claim()
    with pytest.raises(InputError, match="is running"):
        queue.retry([first])
    queue.cancel([first])
    queue.retry([first], note="Again.")
    assert host.beat(claim) == "stop"
    host.report(claim, failure(ErrorKind.CANCELLED))
    again = host.claim()
    assert (again.note, host.beat(again), queue.get(after).state) == (
        "Again.",
        "accepted",
        "queued",
    )
    queue.cancel([first])
    queue.retry([first])
    queue.cancel([first])
    host.report(again, failure(ErrorKind.CANCELLED))
    assert queue.get(first).state == "cancelled"


def test_a_claim_tells_of_the_troubled_checks_of_its_own_repository(queue, host):
    checks = [
        CheckResult(name="red", exit_code=1),
        CheckResult(name="shaky", exit_code=0, flaky=True),
        CheckResult(name="green", exit_code=0),
    ]
    queue.submit([on_branch("a", max_attempts=1)])
    host.report(host.claim(), failure(verification=Verification(checks=checks)))
    queue.submit([for_agent("b"), for_agent("c", repo="other", identity="/other")])
    assert sorted(host.claim().troubled_checks) == [("red", 1, 0), ("shaky", 0, 1)]
    assert host.claim().troubled_checks == ()
