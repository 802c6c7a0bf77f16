"""What every queue must do, seen only through the `Queue` protocol."""

import os
import select
import time
from contextlib import closing

import pytest

from executor.model.errors import MAX_MESSAGE, ErrorKind, InputError
from executor.model.evidence import Cleanup, CleanupVerdict, Phase
from executor.model.exchange import Answer, Heartbeat, Report
from executor.model.job import Check, JobState
from executor.model.lifecycle import MAX_HAND_BACKS
from executor.model.outcome import Classification
from executor.model.records import replace
from tests.queue.backends import connect
from tests.queue.cast import (
    FakeHost,
    failure,
    job,
    on_branch,
    race,
    refusal,
    submit_shared_and_own,
    success,
    work_until_empty,
)

QUEUED, RUNNING, SUCCEEDED, FAILED, CANCELLED, PARKED = JobState
SURVIVORS = Cleanup(CleanupVerdict.FAILED, survivors=1)


def states(queue):
    return [record.state for record in queue.jobs()]


def with_lease(claim, **changes):
    return replace(claim, lease=replace(claim.lease, **changes))


class TestSubmitting:
    def test_a_job_is_read_back_whole_by_another_connection(self, queue, queue_settings):
        checks = [Check(name="tests", run="pytest", timeout=5.0)]
        new = on_branch(prompt="é\n" * 500_000, argv=["a b"], env={"A": "1"}, checks=checks)
        [job_id] = queue.submit([new])
        with closing(connect(queue_settings)) as another:
            assert another.get(job_id).job == new.job

    def test_a_known_key_gives_the_same_job_also_within_a_batch(self, queue):
        first, other, again = queue.submit([job(key="k"), job(), job(key="k", priority=9)])
        assert first == again != other
        assert queue.submit([job(key="k")]) == [first]
        assert [record.job.priority for record in queue.jobs()] == [0, 0]

    def test_keys_in_after_become_ids_of_earlier_or_later_jobs(self, queue):
        [earlier] = queue.submit([job(key="earlier")])
        waiting = job(after=[earlier], after_keys=["later", "earlier"])
        first, later = queue.submit([waiting, job(key="later")])
        assert queue.get(first).job.after == [earlier, later]

    @pytest.mark.parametrize(
        ("fields", "cause"),
        [
            ({"after": [99]}, "no job 99"),
            ({"after": [1]}, "no job 1"),
            ({"after": [10**30]}, "1000"),
            ({"after_keys": ["nope"]}, "'nope'"),
            ({"key": "self", "after_keys": ["self"]}, "cycle.*'self'"),
        ],
    )
    def test_one_bad_job_refuses_the_batch_and_names_its_place(self, queue, fields, cause):
        with pytest.raises(InputError, match=f"^jobs.jsonl, line 2: after: .*{cause}"):
            queue.submit([job(), job(place="jobs.jsonl, line 2", **fields)])
        assert queue.jobs() == []

    def test_jobs_that_wait_for_each_other_are_refused(self, queue):
        with pytest.raises(InputError, match=r"cycle.*'a', 'b'"):
            queue.submit([job(key="a", after_keys=["b"]), job(key="b", after_keys=["a"])])

    def test_text_that_is_not_utf8_is_refused(self, queue):
        with pytest.raises(InputError, match="not UTF-8"):
            queue.submit([job(), job(argv=["caf\udce9"])])
        assert queue.jobs() == []

    def test_only_a_publishing_job_gets_a_branch_named_after_its_id(self, queue):
        first, second = queue.submit([on_branch(None), on_branch(None, "command")])
        assert queue.get(first).job.branch == f"executor/job-{first}"
        assert queue.get(second).job.branch is None

    def test_processes_that_first_open_a_queue_together_share_it(self, queue_settings):
        shared, own = zip(*race(6, submit_shared_and_own, queue_settings), strict=True)
        assert len(set(shared)) == 1
        assert len({*shared, *own}) == 7


class TestClaiming:
    def test_higher_priority_goes_first_then_the_oldest_whatever_their_needs(self, queue, host):
        low, old, high, new = queue.submit([job(priority=-1), on_branch(), job(priority=5), job()])
        assert [host.claim().lease.job_id for _ in range(4)] == [high, old, new, low]

    def test_a_host_gets_only_jobs_whose_needs_it_offers(self, queue, host):
        special, plain = queue.submit([job(requires=["gpu"], priority=9), job()])
        assert queue.get(plain).waiting_for == "a free slot"
        assert host.claim_all(only=[special]) == []
        assert host.claim_all() == [plain]
        assert queue.get(special).waiting_for == "a host with label:gpu"
        assert FakeHost(queue, "big", ["label:gpu"]).claim_all() == [special]

    def test_only_narrows_claims_and_passes_no_gate(self, queue, host):
        _, named, blocked = queue.submit([job(key="a"), job(), job(after_keys=["a"])])
        assert host.claim_all(only=[]) == []
        assert host.claim_all(only=[named, blocked, 404]) == [named]

    def test_racing_hosts_run_each_job_exactly_once(self, queue, queue_settings):
        job_ids = queue.submit([on_branch(f"b{n % 20}") if n % 2 else job() for n in range(300)])
        done = race(4, work_until_empty, queue_settings)
        assert sorted(job_id for some in done for job_id in some) == job_ids
        assert queue.counts()[SUCCEEDED] == 300

    def test_a_claim_carries_the_last_launched_and_the_last_saved_attempt(self, queue, host):
        queue.submit([on_branch()])
        for outcome in (failure(checkpoint="c1"), failure(), refusal()):
            host.report(host.claim(), outcome)
        claim = host.claim()
        assert (claim.lease.number, claim.previous.number, claim.saved.number) == (4, 2, 1)

    def test_only_a_resume_inherits_what_another_job_saved_on_its_branch(self, queue, host):
        first, *_ = queue.submit([on_branch(max_attempts=1), on_branch("other", max_attempts=1)])
        host.report(host.claim(), failure(checkpoint="mine"))
        host.report(host.claim(), failure(checkpoint="elsewhere"))
        queue.submit([on_branch(max_attempts=1), on_branch(type="resume")])
        fresh = host.claim()
        assert fresh.previous is fresh.saved is None
        host.report(fresh, failure())
        resume = host.claim()
        assert resume.previous == resume.saved == queue.get(first).attempts[0]


class TestLeases:
    def test_a_heartbeat_renews_the_lease_and_shows_the_phase(self, queue, host):
        [job_id] = queue.submit([job()])
        assert host.beat(host.claim(lease_seconds=0.0)) is Answer.ACCEPTED
        assert host.claim_all() == []
        [attempt] = queue.get(job_id).attempts
        assert (attempt.host, attempt.phase, attempt.outcome) == ("alpha", Phase.WORK, None)

    def test_a_lapsed_lease_is_a_lost_attempt_and_frees_the_job(self, queue, host, other_host):
        queue.submit([job()])
        lost = host.claim(lease_seconds=0.0)
        claim = other_host.claim(retry_delay=60.0)
        outcome = claim.previous.outcome
        assert claim.lease.token != lost.lease.token
        assert outcome.classification is Classification.LOST
        assert outcome.error_kind is ErrorKind.LEASE_LOST
        assert outcome.evidence.cleanup.verdict is CleanupVerdict.UNCONFIRMED

    def test_a_heartbeat_of_an_expired_or_finished_attempt_is_stale(self, queue, host):
        queue.submit([job()])
        assert host.beat(host.claim_and_vanish()) is Answer.STALE
        claim = host.claim()
        host.report(claim)
        assert host.beat(claim) is Answer.STALE

    def test_a_report_is_acknowledged_beside_a_heartbeat_of_its_attempt(self, queue, host):
        queue.submit([job()])
        claim = host.claim()
        heartbeats = [Heartbeat(lease=claim.lease, phase=Phase.PUBLISH)]
        assert host.report(claim, heartbeats=heartbeats) is Answer.ACCEPTED

    def test_attempts_missing_from_a_round_of_heartbeats_are_named(self, queue, host, other_host):
        queue.submit([job(), job(), job(), job()])
        held, dropped, _ = host.claim(), host.claim(), other_host.claim()
        assert host.exchange().forgotten == []
        heartbeats = [Heartbeat(lease=held.lease, phase=Phase.WORK)]
        assert host.exchange(heartbeats=heartbeats, wanted=1).forgotten == [dropped]

    @pytest.mark.parametrize(
        "wrong", [{"token": "guess"}, {"number": 2}, {"job_id": 404}, {"job_id": 10**30}]
    )
    def test_a_lease_that_was_never_given_changes_nothing(self, queue, host, wrong):
        queue.submit([job()])
        claim, before = with_lease(host.claim(), **wrong), queue.jobs()
        assert host.report(claim) is host.beat(claim) is Answer.STALE
        assert queue.jobs() == before

    def test_a_host_cannot_speak_for_anothers_attempt(self, queue, host, other_host):
        queue.submit([job()])
        claim, before = host.claim(), queue.jobs()
        assert other_host.report(claim) is other_host.beat(claim) is Answer.STALE
        assert queue.jobs() == before


class TestReports:
    def test_a_repeated_report_is_accepted_and_changes_nothing(self, queue, host):
        queue.submit([job()])
        first = host.claim()
        host.report(first, failure())
        host.claim()
        before = queue.jobs()
        assert host.report(first, failure()) is host.report(first) is Answer.ACCEPTED
        assert queue.jobs() == before

    def test_an_unsupported_success_is_parked_beside_what_was_observed(self, queue, host):
        [job_id] = queue.submit([on_branch(checks=[Check(name="tests", run="true")])])
        assert host.report(host.claim()) is Answer.ACCEPTED
        record = queue.get(job_id)
        outcome = record.attempts[0].outcome
        assert (record.state, record.error_kind) == (PARKED, ErrorKind.UNSUPPORTED_SUCCESS)
        assert (outcome.classification, outcome.exit_code) == (Classification.CLEAN_EXIT, 0)

    def test_a_message_is_bounded_and_odd_bytes_cost_no_report(self, queue, host):
        [job_id] = queue.submit([job(max_attempts=1)])
        host.report(host.claim(), failure(message="\udcff\0" * 9000, artifacts=["caf\udce9"]))
        record = queue.get(job_id)
        assert len(record.error_message) <= MAX_MESSAGE
        assert record.attempts[0].outcome.evidence.artifacts == ["caf?"]

    @pytest.mark.parametrize("max_attempts", [1, 3])
    def test_a_late_report_replaces_the_lost_outcome(self, queue, host, max_attempts):
        [job_id] = queue.submit([job(max_attempts=max_attempts)])
        claim = host.claim_and_vanish()
        assert host.report(claim) is Answer.ACCEPTED
        record = queue.get(job_id)
        assert (record.state, record.error_kind) == (SUCCEEDED, None)
        assert [attempt.outcome for attempt in record.attempts] == [success(claim)]

    def test_a_late_hand_back_refunds_the_attempt(self, queue, host):
        queue.submit([job(max_attempts=2)])
        host.report(host.claim_and_vanish(), refusal())
        host.report(host.claim(), failure())
        assert states(queue) == [QUEUED]

    def test_a_late_success_does_not_undo_a_cancel(self, queue, host):
        job_ids = queue.submit([job()])
        claim = host.claim_and_vanish()
        queue.cancel(job_ids)
        assert host.report(claim) is Answer.ACCEPTED
        assert states(queue) == [CANCELLED]

    def test_a_late_failure_does_not_undo_a_retry(self, queue, host):
        job_ids = queue.submit([job(max_attempts=1)])
        claim = host.claim_and_vanish()
        queue.retry(job_ids)
        assert host.report(claim, failure()) is Answer.ACCEPTED
        assert host.claim_all() == job_ids

    def test_a_late_report_revives_jobs_that_failed_only_for_it(self, queue, host):
        lost, broken = queue.submit([job(max_attempts=1), job(max_attempts=1)])
        child, grandchild, both = queue.submit(
            [job(key="c", after=[lost]), job(after_keys=["c"]), job(after=[lost, broken])]
        )
        claim = host.claim_and_vanish()
        host.report(host.claim(), failure())
        assert states(queue) == [FAILED] * 5
        host.report(claim)
        assert host.claim_all() == [child]
        assert queue.get(grandchild).waiting_for == f"job {child} to succeed"
        assert f"job {broken}" in queue.get(both).error_message

    def test_a_late_report_does_not_take_back_a_turn_that_was_passed_on(self, queue, host):
        first, second = queue.submit([on_branch(max_attempts=1), on_branch()])
        late, running = host.claim_and_vanish(), host.claim()
        host.report(late, refusal())
        assert queue.get(first).waiting_for == f"job {second}, on the same branch"
        host.report(running)
        assert host.claim_all() == [first]

    def test_a_superseded_attempt_delivers_its_evidence_but_no_success(self, queue, host):
        [job_id] = queue.submit([job()])
        late, current = host.claim_and_vanish(), host.claim()
        assert host.report(late) is host.report(late) is Answer.STALE
        record = queue.get(job_id)
        assert record.state is RUNNING
        assert record.attempts[0].outcome.error_kind is ErrorKind.LEASE_LOST
        assert record.attempts[0].outcome.evidence == success(late).evidence
        assert host.beat(current) is Answer.ACCEPTED


class TestAttempts:
    def test_a_job_fails_once_its_charged_attempts_are_spent(self, queue, host):
        [job_id] = queue.submit([job(max_attempts=2)])
        for outcome in (failure(), refusal(), failure(ErrorKind.SHUTDOWN), failure()):
            host.report(host.claim(), outcome)
        record = queue.get(job_id)
        assert (record.state, record.error_message) == (FAILED, "It broke.")
        assert [attempt.charged for attempt in record.attempts] == [True, False, False, True]

    def test_endless_hand_backs_park_the_job(self, queue, host):
        queue.submit([job()])
        for _ in range(MAX_HAND_BACKS + 1):
            host.report(host.claim(), refusal())
        assert states(queue) == [PARKED]

    def test_a_permanent_refusal_ends_the_job_at_once(self, queue, host):
        queue.submit([job()])
        host.report(host.claim(), refusal(ErrorKind.STALE_BRANCH))
        assert states(queue) == [FAILED]

    def test_a_retry_is_not_claimed_before_its_delay(self, queue, host):
        [job_id] = queue.submit([job()])
        assert host.exchange().ready_in is None
        host.report(host.claim(), failure(), retry_delay=500.0)
        reply = host.exchange(wanted=1)
        assert reply.claims == []
        assert 400 < reply.ready_in <= 500
        assert queue.get(job_id).waiting_for.startswith("its retry in ")

    def test_a_retry_is_claimed_after_its_delay(self, queue, host):
        job_ids = queue.submit([job()])
        host.report(host.claim(), failure(), retry_delay=0.05)
        deadline = time.monotonic() + 10
        while host.exchange().ready_in is not None:
            assert time.monotonic() < deadline
        assert host.claim_all() == job_ids


class TestOrder:
    def test_a_job_waits_until_all_its_after_jobs_have_succeeded(self, queue, host):
        after = queue.submit([job(), job()])
        [last] = queue.submit([job(after=after, priority=9)])
        first, second = host.claim(), host.claim()
        host.report(first)
        assert host.claim_all() == []
        assert queue.get(last).waiting_for == f"job {after[1]} to succeed"
        reply = host.exchange(
            reports=[Report(lease=second.lease, outcome=success(second))], wanted=1
        )
        assert [claim.lease.job_id for claim in reply.claims] == [last]

    def test_a_failure_ends_a_chain_of_any_length_and_says_why(self, queue, host):
        chain = [job(key=f"k{n}", after_keys=[f"k{n + 1}"]) for n in range(1100)]
        job_ids = queue.submit([*chain, job(key="k1100", max_attempts=1)])
        host.report(host.claim(), failure())
        record = queue.get(job_ids[0])
        assert queue.counts()[FAILED] == len(job_ids)
        assert record.error_kind is ErrorKind.DEPENDENCY_FAILED
        assert f"job {job_ids[1]}, which failed" in record.error_message

    def test_a_job_submitted_after_ended_ones_takes_their_ending_into_account(self, queue, host):
        good, bad = queue.submit([job(), job()])
        host.report(host.claim())
        queue.cancel([bad])
        ready, doomed = queue.submit([job(after=[good]), job(after=[bad])])
        assert host.claim_all() == [ready]
        assert f"job {bad}, which was cancelled" in queue.get(doomed).error_message

    def test_a_parked_job_keeps_dependents_waiting_and_passes_its_turn_on(self, queue, host):
        parked, next_in_line = queue.submit([on_branch(), on_branch()])
        queue.submit([job(after=[parked])])
        host.report(host.claim(), failure(cleanup=SURVIVORS))
        assert host.claim_all() == [next_in_line]
        assert states(queue) == [PARKED, RUNNING, QUEUED]

    def test_jobs_on_one_repository_and_branch_run_in_turn(self, queue, host):
        first, second, *others = queue.submit(
            [
                on_branch(),
                on_branch(repo="file:///app", priority=9),
                on_branch("other"),
                on_branch(identity="/other"),
            ]
        )
        claim = host.claim()
        assert (claim.lease.job_id, host.claim_all()) == (first, others)
        host.report(claim)
        assert host.claim_all() == [second]

    def test_a_job_keeps_its_turn_through_a_delay_until_it_is_cancelled(self, queue, host):
        first, second = queue.submit([on_branch(), on_branch()])
        host.report(host.claim(), failure(), retry_delay=500.0)
        assert host.claim_all() == []
        queue.cancel([first])
        assert host.claim_all() == [second]

    def test_a_job_does_not_hold_the_turn_against_the_one_it_waits_for(self, queue, host):
        waiting = replace(on_branch(), after_keys=["k"])
        first, _ = queue.submit([waiting, on_branch(key="k")])
        host.report(host.claim())
        assert host.claim_all() == [first]


class TestOperator:
    def test_cancel_asks_a_running_job_to_stop_and_wins_over_its_success(self, queue, host):
        job_ids = queue.submit([job()])
        claim = host.claim()
        queue.cancel(job_ids)
        assert states(queue) == [RUNNING]
        assert host.exchange().answers == {claim.lease.token: Answer.STOP}
        assert host.beat(claim) is Answer.STOP
        assert host.report(claim) is Answer.ACCEPTED
        assert states(queue) == [CANCELLED]

    def test_cancel_ends_queued_and_parked_jobs_and_leaves_ended_ones(self, queue, host):
        job_ids = queue.submit([job(), job(), job(key="k"), job(after_keys=["k"])])
        host.report(host.claim())
        host.report(host.claim(), failure(cleanup=SURVIVORS))
        queue.cancel(job_ids)
        assert states(queue) == [SUCCEEDED, CANCELLED, CANCELLED, CANCELLED]

    @pytest.mark.parametrize("method", ["cancel", "retry", "states"])
    @pytest.mark.parametrize("unknown", [404, -1, 10**30])
    def test_an_unknown_id_is_refused_and_nothing_changes(self, queue, host, method, unknown):
        job_ids = queue.submit([job()])
        host.report(host.claim(), failure(cleanup=SURVIVORS))
        with pytest.raises(InputError, match=f"no job {unknown}"):
            getattr(queue, method)([*job_ids, unknown])
        with pytest.raises(InputError, match=f"no job {unknown}"):
            queue.get(unknown)
        assert states(queue) == [PARKED]

    def test_retry_gives_back_all_attempts_with_a_note_and_a_timeout(self, queue, host):
        job_ids = queue.submit([job(max_attempts=2)])
        host.report(host.claim(), failure())
        queue.cancel(job_ids)
        queue.retry(job_ids, note="Try harder.", timeout=5.0)
        for number in (2, 3):
            claim = host.claim()
            assert (claim.lease.number, claim.note, claim.job.timeout) == (number, "Try harder.", 5)
            host.report(claim, failure())
        queue.retry(job_ids)
        claim = host.claim()
        assert (claim.note, claim.job.timeout) == (None, 5)

    def test_retry_refuses_a_job_that_is_unfinished_or_has_succeeded(self, queue, host):
        job_ids = queue.submit([job(), job(), job()])
        host.report(host.claim())
        host.claim()
        for job_id, why in zip(job_ids, ["has succeeded", "is running", "is queued"], strict=True):
            with pytest.raises(InputError, match=f"job {job_id} {why}"):
                queue.retry([job_id])

    def test_a_dependent_is_retried_only_with_the_job_that_failed_it(self, queue, host):
        first, second = queue.submit([job(key="k"), job(after_keys=["k"])])
        queue.cancel([first])
        with pytest.raises(InputError, match=f"retry job {first} with it"):
            queue.retry([second])
        queue.retry([second, first])
        host.report(host.claim())
        assert host.claim_all() == [second]

    def test_a_list_holds_the_newest_jobs_oldest_first(self, queue, host):
        job_ids = queue.submit([job() for _ in range(5)])
        host.claim()
        assert queue.jobs() == [queue.get(job_id) for job_id in job_ids]
        assert [record.id for record in queue.jobs(limit=2)] == job_ids[3:]
        assert [record.id for record in queue.jobs(state=RUNNING, limit=2)] == job_ids[:1]
        assert queue.counts() == dict.fromkeys(JobState, 0) | {QUEUED: 4, RUNNING: 1}

    def test_submit_cancel_and_retry_each_ring_the_doorbell(self, queue, queue_settings):
        bell = queue.doorbell()
        with closing(connect(queue_settings)) as operator:
            steps = [(operator.submit, [job()]), (operator.cancel, [1]), (operator.retry, [1])]
            for act, argument in steps:
                assert not select.select([bell], [], [], 0)[0]
                act(argument)
                assert select.select([bell], [], [], 10)[0]
                assert os.read(bell, 4096)
        assert not select.select([bell], [], [], 0)[0]
