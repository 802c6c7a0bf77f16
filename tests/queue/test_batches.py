"""Batches, the filters by repository and batch, and `not_before`, on every kind of queue."""

import pytest

from executor.model.errors import ErrorKind, InputError
from executor.model.job import Until, in_one_batch
from executor.model.moments import parse_moment
from executor.model.records import replace
from executor.model.selection import JobFilter
from tests.queue.cast import FakeHost, failure, job, on_branch, success

LATER = "2200-01-01T00:00:00Z"


def ids(records):
    return [record.id for record in records]


def let_time_pass(store):
    store.write(lambda tx: tx.change("UPDATE jobs SET not_before = 1 WHERE not_before > 0"))


def test_jobs_of_one_submit_share_a_batch_unless_they_name_their_own(queue):
    queue.submit([job()])
    queue.submit(in_one_batch([job(), job(batch="mine / ours"), job()]))

    assert [each.job.batch for each in queue.jobs()] == [None, "batch-2", "mine / ours", "batch-2"]
    assert queue.batch_states("batch-2") == {2: "queued", 4: "queued"}
    assert [(b.name, b.jobs["queued"]) for b in queue.batches(None)] == [
        ("mine / ours", 1),
        ("batch-2", 2),
    ]
    assert [each.name for each in queue.batches(1)] == ["batch-2"]


@pytest.mark.parametrize("method", ["batch_states", "cancel_batch", "retry_batch"])
def test_an_unknown_batch_is_refused(queue, method):
    with pytest.raises(InputError, match="there is no batch 'typo'"):
        getattr(queue, method)("typo")


def test_readings_keep_to_a_repository_and_a_batch(queue, host):
    places = [("/a", "x"), ("/b", "x"), ("/a", "y"), ("/a", None)]
    queue.submit([on_branch(None, repo=at, identity=at, batch=name) for at, name in places])
    host.report(host.claim(), failure(ErrorKind.INVALID_JOB))
    in_a, in_x = JobFilter(repo="/a", repo_identity="/a"), JobFilter(batch="x")

    assert ids(queue.jobs(among=in_a)) == [1, 3, 4]
    assert ids(queue.jobs(among=in_x, since=0)) == [1, 2]
    assert ids(queue.jobs(among=replace(in_a, batch="y"))) == [3]
    assert ids(queue.jobs(among=in_a, limit=1, before_id=4)) == [3]
    assert [queue.totals(0, in_a).jobs[state] for state in ("queued", "failed")] == [2, 1]


def test_a_batch_is_cancelled_with_its_follow_ups_and_retried_where_it_stopped(queue, host):
    queue.submit([on_branch(name, batch="b", until=Until.MERGED) for name in "ab"] + [job()])
    claim = host.claim()
    follow = replace(claim.job, type="follow", pr=1)
    host.report(claim, replace(success(claim), follow_ups=[follow]))

    assert queue.cancel_batch("b") == [2, 4]
    assert queue.states([1, 2, 3]) == {1: "succeeded", 2: "cancelled", 3: "queued"}
    assert queue.retry_batch("b") == [2, 4]
    assert queue.batch_states("b") == {1: "succeeded", 2: "queued", 4: "queued"}


def test_retrying_a_batch_leaves_what_another_try_cannot_help(queue, host):
    [outside] = queue.submit([job()])
    asks, fails = queue.submit([job(batch="b"), job(batch="b")])
    inside, stuck = queue.submit([job(batch="b", after=[each]) for each in (fails, outside)])
    queue.submit([job(batch="b", after=[stuck])])
    for kind in (ErrorKind.INVALID_JOB, ErrorKind.QUESTION, ErrorKind.INVALID_JOB):
        host.report(host.claim(), failure(kind))

    assert queue.retry_batch("b", timeout=5) == [fails, inside]
    assert (queue.get(asks).state, queue.get(fails).job.timeout) == ("parked", 5)


def test_retrying_a_batch_gives_more_time_to_those_that_ran_out_of_it(queue, host):
    both = queue.submit([job(batch="b", timeout=60, max_attempts=1)] * 2)
    for kind in (ErrorKind.TIMEOUT, ErrorKind.WORKER_FAILED):
        host.report(host.claim(), failure(kind))

    assert queue.retry_batch("b") == both
    assert [queue.get(each).job.timeout for each in both] == [120, 60]


def test_a_rehearsal_refuses_what_a_submit_would_and_queues_nothing(queue):
    queue.submit([job(key="old")])
    assert queue.rehearse([job(key="new"), job(key="old")]) == [None, 1]
    with pytest.raises(InputError, match="line 2: after: there is no job 9"):
        queue.rehearse([job(), job(after=[9], place="line 2")])
    assert queue.submit([job()]) == [2]


@pytest.mark.parametrize("make", [job, on_branch])
def test_a_job_is_not_claimed_before_its_time_whatever_else_it_waited_for(queue, store, host, make):
    [first] = queue.submit([job()])
    alone = queue.submit([make(not_before=LATER)])
    other_branch = {} if make is job else {"branch": "other"}
    dependent = queue.submit([make(not_before=LATER, after=[first], **other_branch)])
    host.report(host.claim())
    queue.cancel(alone)
    queue.retry(alone)

    assert host.claim_all() == []
    assert queue.get(*dependent).waiting_for.startswith(f"its time, {LATER}")
    let_time_pass(store)
    assert host.claim_all() == alone + dependent


def test_hosts_are_told_when_a_job_is_due_and_those_of_the_last_release_may_run_it(queue):
    queue.submit([job(not_before=parse_moment("1h"))])
    past = queue.submit([job(not_before="2001-01-01T00:00:00Z", batch="b")])

    reply = FakeHost(queue, "old", released=True).exchange(wanted=2)

    assert [claim.lease.job_id for claim in reply.claims] == past
    assert 3000 < reply.ready_in <= 3601


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize("among", [JobFilter(batch="b"), JobFilter(repo_identity="/app")])
def test_a_filter_reads_no_more_in_a_long_queue(store, among):
    def steps():
        counted = []
        store._database._connection.set_progress_handler(lambda: counted.append(1), 10)
        assert len(store.jobs(among=among, limit=50)) == len(store.batch_states("b")) == 1
        return len(counted)

    store.submit([on_branch(batch="b")])
    short = steps()
    store.submit([on_branch(None, repo="/other", identity="/other", batch="c")] * 1000)
    assert steps() < 2 * short
