"""What every queue does for many hosts: their list, drains, logs, outages and unusable values."""

import math
import select

import pytest

from executor.model.errors import ErrorKind, InputError
from executor.model.evidence import Phase
from executor.model.exchange import Answer, Heartbeat, LogPiece, Report
from executor.model.job import JobState
from executor.model.records import replace
from executor.queue.store.logs import LARGEST_READ
from tests.queue.cast import FakeHost, failure, job, on_branch, success


def send(host, claim, offset, data):
    piece = LogPiece(lease=claim.lease, offset=offset, data=data)
    return host.exchange(logs=[piece]).log_sizes.get(claim.lease.token)


def test_hosts_are_listed_by_name_as_they_last_spoke_with_their_jobs(queue, host, other_host):
    job_ids = queue.submit([job()])
    other_host.claim()
    host.exchange()
    host.identity = replace(host.identity, state="paused", slots=3, faults=("disk full",))
    host.exchange()
    alpha, beta = queue.hosts()
    assert (alpha.state, alpha.slots, alpha.faults, alpha.running) == (
        "paused",
        3,
        ["disk full"],
        [],
    )
    assert (beta.name, beta.offers, beta.running) == (
        "beta",
        ["git", "protocol:2", "repo:*", "sandbox", "submitter:*", "type:*"],
        job_ids,
    )


def test_a_drain_stops_one_hosts_claims_until_its_supervisor_starts_again(queue, host, other_host):
    queue.submit([job(), job(), job()])
    running = host.claim()
    queue.drain("alpha")
    reply = host.exchange(wanted=1)
    assert (reply.drain, reply.claims, queue.hosts()[0].state) == (True, [], "draining")
    assert host.report(running) is Answer.ACCEPTED
    assert other_host.claim()
    host.identity = replace(host.identity, run="next")
    assert host.claim()


def test_a_drain_refuses_a_name_that_no_host_has_or_that_two_have(queue, host, other_host):
    other_host.identity = replace(other_host.identity, name="alpha")
    host.exchange()
    other_host.exchange()
    for name, cause in [("gamma", "no host is named"), ("alpha", "several hosts")]:
        with pytest.raises(InputError, match=cause):
            queue.drain(name)
    queue.drain("id-beta")
    assert (host.exchange().drain, other_host.exchange().drain) == (False, True)


def test_a_log_keeps_each_byte_once_whatever_is_repeated_or_skipped(queue, host):
    [job_id] = queue.submit([job()])
    claim = host.claim()
    pieces = [(0, b"ab\0"), (0, b"ab\0"), (2, b"\0\xffc"), (9, b"gap"), (5, b"d")]
    assert [send(host, claim, *piece) for piece in pieces] == [3, 3, 5, 5, 6]
    whole = b"ab\0\xffcd"
    assert [queue.read_log(job_id, 1, at) for at in range(8)] == [whole[at:] for at in range(8)]
    assert queue.read_log(job_id, 2, 0) == queue.read_log(404, 1, 0) == b""


def test_a_long_log_is_read_in_parts(queue, host):
    [job_id] = queue.submit([job()])
    claim, size = host.claim(), LARGEST_READ // 2
    pieces = [bytes([number]) * size for number in range(5)]
    for number, piece in enumerate(pieces):
        send(host, claim, number * size, piece)
    first = queue.read_log(job_id, 1, 0)
    assert len(first) < 5 * size
    assert first + queue.read_log(job_id, 1, len(first)) == b"".join(pieces)


def test_only_its_own_host_adds_to_a_log_even_after_the_report(queue, host, other_host):
    [job_id] = queue.submit([job()])
    claim = host.claim()
    host.report(claim)
    assert (send(other_host, claim, 0, b"theirs"), send(host, claim, 0, b"mine")) == (None, 4)
    assert queue.read_log(job_id, 1, 0) == b"mine"


@pytest.mark.parametrize("frees", ["dependent", "lane", "retry", "drain"])
def test_the_doorbell_rings_for_what_concerns_another_host(queue, host, frees):
    second = {"dependent": [job(after_keys=["k"])], "lane": [on_branch()]}.get(frees, [])
    queue.submit([on_branch(key="k"), *second])
    claim, bell = host.claim(), queue.doorbell()
    if frees == "drain":
        queue.drain("alpha")
    else:
        host.report(claim, failure() if frees == "retry" else None)
    assert select.select([bell], [], [], 30)[0]


@pytest.mark.parametrize("fields", [{"key": "a\0b"}, {"priority": 2**63}])
def test_a_value_that_a_database_cannot_hold_refuses_the_batch(queue, fields):
    with pytest.raises(InputError):
        queue.submit([job(), job(**fields)])
    assert queue.jobs() == []


def test_a_retry_refuses_a_timeout_that_is_no_number(store):
    job_ids = store.submit([job()])
    store.cancel(job_ids)
    with pytest.raises(InputError):
        store.retry(job_ids, timeout=math.nan)


@pytest.mark.parametrize("odd", [{"pr": 2**63}, {"branch": "a\0b"}])
def test_a_report_that_cannot_be_stored_parks_its_job_and_spoils_nothing_else(queue, host, odd):
    job_ids = queue.submit([on_branch(), job(), job(), job()])
    bad, good, running = host.exchange(wanted=3).claims
    outcome = success(bad)
    outcome.evidence.publication = replace(outcome.evidence.publication, **odd)
    reply = host.exchange(
        reports=[
            Report(lease=bad.lease, outcome=outcome),
            Report(lease=good.lease, outcome=success(good)),
        ],
        heartbeats=[Heartbeat(lease=running.lease, phase=Phase.WORK)],
        wanted=1,
    )
    assert list(reply.answers.values()) == [Answer.ACCEPTED] * 3
    assert list(queue.states(job_ids).values()) == ["parked", "succeeded", "running", "running"]
    assert "cannot store" in queue.get(job_ids[0]).error_message


def test_a_heartbeat_whose_details_cannot_be_stored_still_renews_its_lease(store):
    store.submit([job()])
    host = FakeHost(store, "alpha")
    lease = host.claim(lease_seconds=0.0).lease
    reply = host.exchange(
        heartbeats=[Heartbeat(lease=lease, phase=Phase.WORK, head="\0")], wanted=1
    )
    assert (reply.answers, reply.claims) == ({lease.token: Answer.ACCEPTED}, [])


class TestOutages:
    @pytest.fixture
    def let_pass(self, store):
        def let_pass(seconds):
            with store.transaction(write=True) as tx:
                tx.change("UPDATE hosts SET seen_at = seen_at - ?", seconds)
                tx.change("UPDATE attempts SET expires_at = expires_at - ?", seconds)

        return let_pass

    def test_the_first_host_back_leaves_the_others_time_to_report(
        self, queue, host, other_host, let_pass
    ):
        [job_id] = queue.submit([job()])
        claim = host.claim()
        let_pass(1000)
        assert other_host.claim_all() == FakeHost(queue, "gamma").claim_all() == []
        assert host.report(claim) is Answer.ACCEPTED
        assert queue.get(job_id).state is JobState.SUCCEEDED

    def test_a_host_that_stays_away_is_given_that_time_once(
        self, queue, host, other_host, let_pass
    ):
        queue.submit([job()])
        host.claim()
        let_pass(1000)
        other_host.exchange()
        let_pass(1000)
        assert other_host.claim().previous.outcome.error_kind is ErrorKind.LEASE_LOST

    def test_a_host_that_alone_was_silent_is_given_none(self, queue, host, other_host, let_pass):
        job_ids = queue.submit([job()])
        host.claim()
        for _ in range(2):
            let_pass(250)
            assert other_host.claim_all() == []
        let_pass(101)
        assert other_host.claim_all() == job_ids
        assert [known.state for known in queue.hosts()] == ["silent", "running"]
