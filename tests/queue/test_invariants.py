"""Whatever hosts and operators do, in any order, the queue stays sound and can be worked empty."""

import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from executor.config.settings import Settings
from executor.model.errors import ErrorKind, InputError
from executor.model.evidence import Cleanup, CleanupVerdict
from executor.model.exchange import Answer
from executor.model.job import JobState
from executor.model.records import replace
from executor.queue import open_queue
from tests.queue.cast import FakeHost, failure, job, on_branch, refusal, work_until_empty

DEAD = {JobState.FAILED, JobState.CANCELLED}
PICK = st.integers(0, 20)
JOB = st.tuples(st.sampled_from([None, "a", "b"]), st.lists(PICK, max_size=2), st.integers(1, 2))
OUTCOME = st.sampled_from(
    [None, failure(), refusal(), failure(cleanup=Cleanup(CleanupVerdict.FAILED, survivors=1))]
)


def pick(items, number):
    return items[-1 - number % len(items)]


@seed(1)
@settings(
    max_examples=60,
    stateful_step_count=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
class BusyQueue(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.queue = open_queue(Settings(home=Path(self.folder.name)))
        self.host = FakeHost(self.queue, "alpha")
        self.job_ids, self.claims, self.answers, self.succeeded = [], [], {}, set()

    @initialize(jobs=st.lists(JOB, min_size=3, max_size=6))
    def begin(self, jobs):
        for shape in jobs:
            self.submit(shape)

    @rule(shape=JOB)
    def submit(self, shape):
        branch, picks, max_attempts = shape
        after = [pick(self.job_ids, number) for number in picks if self.job_ids]
        new = on_branch(branch) if branch else job()
        new = replace(new, job=replace(new.job, after=after, max_attempts=max_attempts))
        self.job_ids += self.queue.submit([new])

    @rule(lease_seconds=st.sampled_from([0.0, 600.0]), wanted=st.integers(0, 2))
    def claim(self, lease_seconds, wanted):
        self.claims += self.host.exchange(wanted=wanted, lease_seconds=lease_seconds).claims
        self.host.exchange()

    @precondition(lambda self: self.claims)
    @rule(number=PICK, outcome=OUTCOME)
    def report(self, number, outcome):
        claim = pick(self.claims, number)
        latest = len(self.queue.get(claim.lease.job_id).attempts) == claim.lease.number
        expected = self.answers.setdefault(claim.lease, Answer.ACCEPTED if latest else Answer.STALE)
        assert self.host.report(claim, outcome) is expected

    @rule(number=PICK)
    def cancel(self, number):
        self.queue.cancel([pick(self.job_ids, number)])

    @rule(numbers=st.lists(PICK, min_size=1, max_size=2))
    def retry(self, numbers):
        before = self.queue.jobs()
        try:
            self.queue.retry([pick(self.job_ids, number) for number in numbers])
        except InputError:
            assert self.queue.jobs() == before

    @invariant()
    def each_job_agrees_with_its_attempts_and_its_after_jobs(self):
        states = self.queue.states(self.job_ids)
        for record in self.queue.jobs():
            after = {states[job_id] for job_id in record.job.after}
            unfinished = sum(attempt.outcome is None for attempt in record.attempts)
            assert unfinished == (record.state is JobState.RUNNING)
            assert (record.finished_at is not None) == record.state.ended
            assert not record.attempts or after <= {JobState.SUCCEEDED}
            assert record.state is not JobState.QUEUED or not after & DEAD
            assert "None" not in (record.waiting_for or "")
            assert record.error_kind is not ErrorKind.DEPENDENCY_FAILED or after

    @invariant()
    def a_branch_runs_one_job_at_a_time(self):
        running = self.queue.jobs(state=JobState.RUNNING)
        branches = Counter(record.job.branch for record in running if record.job.branch)
        assert set(branches.values()) <= {1}

    @invariant()
    def success_is_final_and_never_follows_a_cancel(self):
        records = self.queue.jobs(state=JobState.SUCCEEDED)
        assert not any(record.stop_requested for record in records)
        assert self.succeeded <= {record.id for record in records}
        self.succeeded = {record.id for record in records}

    def teardown(self):
        try:
            self.every_job_can_still_be_brought_to_success()
        finally:
            self.queue.close()
            self.folder.cleanup()

    def every_job_can_still_be_brought_to_success(self):
        for claim in self.claims:
            self.host.report(claim)
        stuck = DEAD | {JobState.PARKED}
        self.queue.retry([record.id for record in self.queue.jobs() if record.state in stuck])
        work_until_empty(self.queue, "alpha")
        assert self.queue.counts()[JobState.SUCCEEDED] == len(self.job_ids)


TestBusyQueue = BusyQueue.TestCase
