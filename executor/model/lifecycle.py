"""The lifecycle decides what a report means for its job.

The queue applies it; nothing restates it.
"""

from dataclasses import dataclass

from executor.model.errors import ErrorKind, Fault, Next, asking, bounded
from executor.model.evidence import CleanupVerdict
from executor.model.job import Job, JobState, Until
from executor.model.job_type import Proof, Worker
from executor.model.outcome import Account, Classification, Outcome, Status
from executor.model.pull import PullState
from executor.model.records import replace

MAX_HAND_BACKS = 12
MAX_DELAY = 900.0

# The job did nothing wrong and the cause is already over, so the first retry need not wait.
INTERRUPTIONS = frozenset({ErrorKind.SHUTDOWN, ErrorKind.ATTEMPT_LOST, ErrorKind.LEASE_LOST})


@dataclass(frozen=True, kw_only=True)
class AttemptCounts:
    """Counts a job's attempts before the one in question. The operator's `retry` clears it."""

    charged: int = 0
    hand_backs: int = 0  # In a row: a charged attempt starts the count again.
    stop_requested: bool = False
    retry_requested: bool = False  # While it was stopping.


@dataclass(frozen=True)
class Decision:
    """Holds a job's next state.

    `charged` says whether the attempt counts towards `max_attempts`.
    """

    state: JobState
    charged: bool
    error_kind: ErrorKind | None = None
    error_message: str | None = None
    delay: float = 0.0
    waits: bool = False  # For something that holds claims off by itself, so it is no hand-back.


def audit(job: Job, outcome: Outcome) -> Outcome:
    """Refuses a success that its evidence does not support. What was observed stays as it is.

    A `no_change` gets the worker's reason, and is a `question` where that reason asks one.
    """
    if outcome.error_kind is ErrorKind.NO_CHANGE and outcome.account and outcome.account.summary:
        return _with_reason(outcome, outcome.account)
    if outcome.error_kind is None and (gap := _gap_in_evidence(job, outcome)):
        return replace(outcome, error_kind=ErrorKind.UNSUPPORTED_SUCCESS, error_message=gap)
    return outcome


def decide(job: Job, outcome: Outcome, counts: AttemptCounts, retry_delay: float) -> Decision:
    """Returns the job's next state, given an audited outcome."""
    kind, message = outcome.error_kind, outcome.error_message
    charged = _is_charged(job, outcome)
    if outcome.evidence.cleanup.survivors:
        return Decision(JobState.PARKED, charged, ErrorKind.SURVIVORS, ErrorKind.SURVIVORS.meaning)
    if counts.retry_requested:
        return Decision(JobState.QUEUED, False, waits=True)
    if counts.stop_requested or kind is ErrorKind.CANCELLED:
        cancelled = ErrorKind.CANCELLED
        return Decision(JobState.CANCELLED, charged, cancelled, cancelled.meaning)
    if kind is None and outcome.wake_in is not None:
        return Decision(JobState.QUEUED, False, delay=outcome.wake_in, waits=True)
    if kind is None:
        return Decision(JobState.SUCCEEDED, charged)
    if kind.next is Next.WAIT:
        return Decision(JobState.QUEUED, charged, kind, message, outcome.wake_in or 0.0, waits=True)
    if kind.next is Next.PARK:
        return Decision(JobState.PARKED, charged, kind, message)
    # With no worker launched, a retry would only meet the same end, unless the attempt was
    # verifying saved work again: the next one gives that work back to the worker.
    mendable = kind is ErrorKind.TIMEOUT or (
        job.traits.worker is Worker.ANY and outcome.evidence.checkpoint
    )
    hopeless = kind.fault is Fault.WORKER and not charged and not mendable
    # A worker that has said why it changed nothing would only say so again.
    hopeless |= kind is ErrorKind.NO_CHANGE and bool(outcome.account and outcome.account.summary)
    if kind.next is Next.END or hopeless or (charged and counts.charged + 1 >= job.max_attempts):
        return Decision(JobState.FAILED, charged, kind, message)
    if not charged and counts.hand_backs >= MAX_HAND_BACKS:
        message = f"Handed back {MAX_HAND_BACKS + 1} times in a row. {message}"
        return Decision(JobState.PARKED, charged, kind, message)
    earlier = counts.charged if charged else counts.hand_backs
    return Decision(JobState.QUEUED, charged, kind, message, _delay(kind, earlier, retry_delay))


def _with_reason(outcome: Outcome, account: Account) -> Outcome:
    words = account.summary
    if account.status is not Status.DONE and (account.question or account.asks):
        words = account.question or words
        outcome = replace(outcome, account=replace(account, question=words))
        return replace(outcome, error_kind=ErrorKind.QUESTION, error_message=asking(words))
    return replace(outcome, error_message=bounded(f"{outcome.error_message} It says: {words}"))


def _is_charged(job: Job, outcome: Outcome) -> bool:
    kind = outcome.error_kind
    if kind is ErrorKind.QUESTION:
        return False
    if outcome.classification is Classification.NOT_LAUNCHED:
        return kind in (ErrorKind.SETUP_FAILED, ErrorKind.OVER_LIMIT)
    return kind is None or kind.next not in (Next.HAND_BACK, Next.WAIT) or not job.traits.repeatable


def _delay(kind: ErrorKind, earlier: int, first: float) -> float:
    if kind in INTERRUPTIONS and not earlier:
        return 0.0
    return min(first * 2.0 ** min(earlier, 20), max(first, MAX_DELAY))


def _gap_in_evidence(job: Job, outcome: Outcome) -> str | None:
    """Says what a success lacks, or returns None if it lacks nothing."""
    evidence, traits = outcome.evidence, job.traits
    verification, publication = evidence.verification, evidence.publication
    if evidence.cleanup.verdict is not CleanupVerdict.CONFIRMED or evidence.cleanup.survivors:
        return "The cleanup was not confirmed."
    if outcome.wake_in is not None:
        return None if traits.forge_only else "Only a job that waits on a forge can sleep."
    if traits.forge_only:
        return _gap_on_forge(job, outcome)
    exited_cleanly = (outcome.classification, outcome.exit_code) == (Classification.CLEAN_EXIT, 0)
    needed_none = outcome.classification is Classification.NOT_LAUNCHED and (
        publication or traits.proof is Proof.CHECKS
    )
    if not (exited_cleanly or needed_none):
        return "The worker did not exit cleanly."
    if publication is None and outcome.no_push in job.no_push:
        return None
    if not verification.allows_success:
        return f"The checks do not show a pass: their verdict is {verification.verdict}."
    reported = [(c.name, c.deferred) for c in verification.checks if not c.from_repository]
    if reported != [(check.name, check.defer_to_ci) for check in job.checks]:
        return "The evidence names other checks than the job declared."
    if traits.publishes and (
        publication is None
        or (publication.branch, publication.head)
        != (job.branch or publication.branch, verification.tested_head)
        or (publication.base != (job.base or publication.base) and not job.stack)
    ):
        return "The tested commit was not seen on the job's branch, against the job's base."
    return None


def _gap_on_forge(job: Job, outcome: Outcome) -> str | None:
    pull = outcome.evidence.pull
    if pull is None or pull.number != (job.pr or pull.number):
        return "The job's pull request was not seen on the forge."
    merges = job.traits.proof is Proof.PULL_MERGED
    if (merges or job.until is Until.MERGED) and pull.state != PullState.MERGED:
        return "The pull request was not seen merged."
    if merges and not pull.head.startswith(job.expected_head or ""):
        return "The pull request was merged at another head than the job names."
    return None
