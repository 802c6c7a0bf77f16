from collections import Counter

from executor.model.advice import explained, next_command
from executor.model.errors import ErrorKind
from executor.model.evidence import AgentRun, Phase
from executor.model.exchange import Blocker, BlockerKind, Heartbeat
from executor.model.job import JobState
from executor.model.records import replace
from executor.queue.store.counters import FOLD_EVERY
from tests.queue.cast import failure, job, on_branch


def test_counts_stay_exact_as_jobs_end_return_and_are_forgotten(queue, host):
    def check():
        assert +Counter(queue.counts()) == Counter(record.state for record in queue.jobs())

    ids = queue.submit([job() for _ in range(FOLD_EVERY + 1)])
    queue.cancel(ids[:-3])
    check()
    for _ in range(3):
        host.report(host.claim())
        check()
    queue.retry(ids[:2])
    host.report(host.claim())
    check()
    assert len(queue.forget(ids + ids, 0)) == FOLD_EVERY
    check()


def test_a_span_holds_what_ended_in_it_and_all_that_is_unfinished(queue):
    old, waiting, new = queue.submit([job(), job(), job()])
    queue.cancel([old])
    queue.cancel([new])
    since = queue.get(new).finished_at
    assert [record.id for record in queue.jobs(since=since)] == [waiting, new]
    assert [record.id for record in queue.jobs(since=0, before_id=new, limit=1)] == [waiting]
    assert [record.id for record in queue.jobs(state=JobState.CANCELLED, before_id=new)] == [old]
    assert +Counter(queue.totals(since).jobs) == {"queued": 1, "cancelled": 1}


def test_a_patch_is_kept_apart_until_newer_work_replaces_it(queue, host):
    [job_id] = queue.submit([on_branch()])
    host.report(host.claim(), replace(failure(checkpoint="a"), diff="+one\0\n"))
    assert queue.get(job_id).attempts[0].outcome.diff is None
    host.report(host.claim(), failure())
    assert queue.diff(job_id) == "+one?\n"
    host.report(host.claim(), failure(checkpoint="b"))
    assert queue.diff(job_id) is None
    assert [queue.diff(job_id, number) for number in (1, 2, 3, 9)] == ["+one?\n", None, None, None]


def test_a_lost_attempt_keeps_the_cost_of_its_last_heartbeat_until_its_report_comes(queue, host):
    [job_id] = queue.submit([on_branch(max_attempts=3)])
    claim = host.claim()
    beat = Heartbeat(lease=claim.lease, phase=Phase.WORK, cost=4.0)
    host.exchange(heartbeats=[beat], lease_seconds=0.0)
    host.exchange()
    assert queue.get(job_id).attempts[0].outcome.error_kind is ErrorKind.LEASE_LOST
    assert queue.get(job_id).cost == queue.totals(0).cost_usd == host.claim().spent == 4.0
    run = AgentRun(name="a", kind="claude", program="a", version=None, home="1", cost_usd=4.5)
    host.report(claim, failure(agent=run))
    assert queue.get(job_id).cost == queue.totals(0).cost_usd == 4.5


def test_the_next_command_retries_a_job_with_the_one_that_it_failed_for(queue, host):
    [first] = queue.submit([job(max_attempts=1)])
    [second] = queue.submit([job(after=[first])])
    host.report(host.claim(), failure(ErrorKind.TIMEOUT))
    assert next_command(queue.get(first)) == f"executor-ctl retry {first} --timeout 2h"
    both = f"executor-ctl retry {first} --timeout 2h && executor-ctl retry {second}"
    assert next_command(queue.get(second)) == both


def test_the_next_command_is_no_retry_where_the_cause_lies_further_up_a_chain(queue, host):
    [first] = queue.submit([job(max_attempts=1)])
    [second] = queue.submit([job(after=[first])])
    [third] = queue.submit([job(after=[second])])
    host.report(host.claim(), failure(ErrorKind.TIMEOUT))
    assert next_command(queue.get(third)) == f"executor-ctl show {second}"


def test_a_ready_job_is_told_only_of_the_faults_that_hold_it_up(queue, host):
    queue.submit([on_branch(argv=None, agent="claude", prompt="Mend it."), job()])
    paused = "It rests."
    blockers = (
        Blocker(BlockerKind.PAUSE, paused, "agent:claude"),
        Blocker(BlockerKind.AGENT, "claude, sandbox and git are only words here.", "agent:codex"),
    )
    host.identity = replace(host.identity, blockers=blockers, slots=1)
    host.exchange()
    reasons = [explained(record, queue.hosts()).waiting_for for record in queue.jobs()]
    assert reasons == [f"alpha: {paused}", "a free slot"]


def test_a_released_hosts_faults_are_told_unless_a_lack_of_slots_explains_the_wait(queue, host):
    _, second = queue.submit([job(), job()])
    host.identity = replace(host.identity, faults=("The disk is full.",), slots=1)
    host.exchange()
    assert explained(queue.get(second), queue.hosts()).waiting_for == "alpha: The disk is full."
    host.claim()
    assert explained(queue.get(second), queue.hosts()).waiting_for == "a free slot"


def test_a_blocker_of_a_kind_that_only_a_newer_host_knows_is_carried_and_told(queue, host):
    [job_id] = queue.submit([job()])
    blocker = Blocker(BlockerKind("overheated"), "Too hot.")
    host.identity = replace(host.identity, blockers=(blocker,), slots=1)
    host.exchange()
    assert queue.hosts()[0].blockers == [blocker]
    assert explained(queue.get(job_id), queue.hosts()).waiting_for == "alpha: Too hot."
