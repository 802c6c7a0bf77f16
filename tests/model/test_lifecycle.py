import pytest

from executor.model.errors import ErrorKind, Next
from executor.model.evidence import (
    CheckResult,
    Cleanup,
    CleanupVerdict,
    Evidence,
    Publication,
    Verdict,
    Verification,
)
from executor.model.job import Check, Job, JobState
from executor.model.job_type import NoPush
from executor.model.lifecycle import MAX_DELAY, MAX_HAND_BACKS, AttemptCounts, audit, decide
from executor.model.outcome import Classification, Outcome
from executor.model.records import replace

JOB = Job(type="implement", branch="fix", base="main", checks=[Check(name="t", run="true")])
COMMAND = Job(type="command", max_attempts=1)
GREEN = CheckResult(name="t", exit_code=0)
VERIFIED = Verification(verdict=Verdict.PASSED, tested_head="abc", checks=[GREEN])
PUBLISHED = Publication(branch="fix", head="abc", base="main")


def success(**changes):
    evidence = replace(Evidence(verification=VERIFIED, publication=PUBLISHED), **changes)
    return Outcome(classification=Classification.CLEAN_EXIT, exit_code=0, evidence=evidence)


def failure(kind, classification=Classification.CRASHED):
    return Outcome(classification=classification, error_kind=kind, error_message="It broke.")


def decision(outcome, job=JOB, **counts):
    return decide(job, outcome, AttemptCounts(**counts), 10.0)


def test_a_success_with_whole_evidence_stands():
    assert audit(JOB, success()) == success()
    assert decision(success()).state is JobState.SUCCEEDED


@pytest.mark.parametrize(
    "outcome",
    [
        replace(success(), exit_code=1),
        replace(success(), classification=Classification.TIMEOUT),
        success(cleanup=Cleanup(CleanupVerdict.UNCONFIRMED)),
        success(verification=replace(VERIFIED, verdict=Verdict.STALE)),
        success(verification=replace(VERIFIED, verdict=Verdict.NOT_DECLARED, checks=[])),
        success(verification=replace(VERIFIED, checks=[replace(GREEN, exit_code=1)])),
        success(verification=replace(VERIFIED, checks=[replace(GREEN, timed_out=True)])),
        success(verification=replace(VERIFIED, checks=[replace(GREEN, name="another")])),
        success(publication=None),
        success(publication=replace(PUBLISHED, head="untested")),
        success(publication=replace(PUBLISHED, branch="another")),
        success(publication=replace(PUBLISHED, base="another")),
    ],
)
def test_a_success_with_a_gap_is_refused_and_its_observations_are_kept(outcome):
    audited = audit(JOB, outcome)
    assert audited.error_kind is ErrorKind.UNSUPPORTED_SUCCESS
    assert replace(audited, error_kind=None, error_message=None) == outcome
    assert decision(audited).state is JobState.PARKED


def test_the_repositorys_checks_may_join_the_jobs_own():
    checks = [CheckResult(name="lint", from_repository=True, exit_code=0), GREEN]
    assert audit(JOB, success(verification=replace(VERIFIED, checks=checks))).error_kind is None


def test_only_a_recurring_job_succeeds_with_no_change():
    idle = replace(success(publication=None), no_push=NoPush.NO_CHANGE)
    assert audit(replace(JOB, recurring="nightly"), idle).error_kind is None
    assert audit(JOB, idle).error_kind is ErrorKind.UNSUPPORTED_SUCCESS


def test_a_stop_request_wins_over_success_and_survivors_over_both():
    assert decision(success(), stop_requested=True).state is JobState.CANCELLED
    haunted = success(cleanup=Cleanup(CleanupVerdict.FAILED, survivors=1))
    assert decision(haunted, stop_requested=True).state is JobState.PARKED


@pytest.mark.parametrize("kind", ErrorKind)
def test_each_error_kind_leads_where_it_says(kind):
    ends = {Next.END: JobState.FAILED, Next.PARK: JobState.PARKED, Next.CANCEL: JobState.CANCELLED}
    assert decision(failure(kind)).state is ends.get(kind.next, JobState.QUEUED)


def test_the_last_charged_attempt_fails_the_job():
    assert decision(failure(ErrorKind.TIMEOUT), charged=1).state is JobState.QUEUED
    assert decision(failure(ErrorKind.TIMEOUT), charged=2).state is JobState.FAILED


def test_a_shutdown_is_free_unless_it_interrupted_a_command():
    assert not decision(failure(ErrorKind.SHUTDOWN)).charged
    assert not decision(failure(ErrorKind.SHUTDOWN, Classification.NOT_LAUNCHED), COMMAND).charged
    assert decision(failure(ErrorKind.SHUTDOWN), COMMAND).state is JobState.FAILED


def test_a_failed_setup_is_charged_though_no_worker_was_launched():
    assert decision(failure(ErrorKind.SETUP_FAILED, Classification.NOT_LAUNCHED)).charged


def test_hand_backs_wait_twice_as_long_each_time_and_are_bounded():
    busy = failure(ErrorKind.BUSY)
    delays = [decision(busy, hand_backs=count).delay for count in range(MAX_HAND_BACKS)]
    assert (delays[:3], delays[-1]) == ([10, 20, 40], MAX_DELAY)
    assert decision(busy, hand_backs=MAX_HAND_BACKS).state is JobState.PARKED


def test_only_the_first_interruption_is_retried_at_once():
    assert decision(failure(ErrorKind.SHUTDOWN)).delay == 0
    assert decision(failure(ErrorKind.SHUTDOWN), hand_backs=1).delay > 0
