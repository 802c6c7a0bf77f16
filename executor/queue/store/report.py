"""An attempt ends by its report or by its lease running out, and its job then moves on.

`model.lifecycle` decides what an outcome means. This module stores that decision.
"""

from typing import NamedTuple

from executor.model.encoding import storable
from executor.model.errors import ErrorKind, bounded
from executor.model.evidence import Cleanup, CleanupVerdict, Evidence
from executor.model.exchange import Answer, Report, Request
from executor.model.job import Job, JobState
from executor.model.lifecycle import AttemptCounts, Decision, audit, decide
from executor.model.outcome import Classification, MessageKind, Outcome
from executor.model.records import replace
from executor.queue.db.protocol import Transaction
from executor.queue.store import (
    counters,
    gates,
    messages,
    operator,
    patches,
    retention,
    troubled_checks,
)
from executor.queue.store.columns import (
    as_stored,
    decode_job,
    encode_outcome,
    possible_ids,
)

LAPSED = Outcome(
    classification=Classification.LOST,
    error_kind=ErrorKind.LEASE_LOST,
    error_message="The lease ran out with no word from the host.",
    evidence=Evidence(cleanup=Cleanup(CleanupVerdict.UNCONFIRMED)),
)


class _Attempt(NamedTuple):
    """Holds an attempt and its job as they stood before this report."""

    job_id: int
    number: int
    token: str
    status: str
    charged: int
    charged_before: int
    hand_backs_before: int
    state: str
    lane: str | None
    has_turn: bool | None
    last_attempt: int
    retried_after: int
    stop_requested: int
    retry_requested: int
    has_unheard: bool
    parent: int | None
    has_dependents: bool
    spec: str


ATTEMPTS = f"""
    SELECT a.job_id, a.number, a.token, a.status, a.charged, a.charged_before, a.hand_backs_before,
           j.state, j.lane, {gates.HAS_TURN}, j.last_attempt, j.retried_after, j.stop_requested,
           j.retry_requested, j.last_message > j.last_heard,
           j.parent, EXISTS (SELECT 1 FROM dependencies WHERE after_id = j.id), s.spec
    FROM attempts a JOIN jobs j ON j.id = a.job_id JOIN specs s ON s.job_id = a.job_id"""


def take_report(tx: Transaction, request: Request, report: Report, *, bare: bool = False) -> Answer:
    """Stores a report and applies it. A report that is sent twice is applied once.

    With `bare`, its evidence is left out, because the database has refused it.
    """
    attempt = _find(tx, request, report)
    if attempt is None or attempt.status == "superseded":
        return Answer.STALE
    if attempt.status == "reported":
        return Answer.ACCEPTED
    outcome = as_stored(without_evidence(report.outcome) if bare else report.outcome)
    if outcome.error_message:
        outcome = replace(outcome, error_message=bounded(storable(outcome.error_message)))
    if attempt.number < attempt.last_attempt:
        _store(tx, attempt, "superseded", _never_a_success(outcome), bool(attempt.charged))
        return Answer.STALE
    job = decode_job(attempt.spec)
    if outcome.heard:
        messages.note_heard(tx, attempt.job_id, attempt.number, outcome.heard)
    if job.repo:
        troubled_checks.note(tx, attempt.job_id, outcome.evidence.verification.checks)
    _settle(tx, attempt, job, "reported", audit(job, outcome), request.retry_delay)
    patches.keep(tx, attempt.job_id, attempt.number, outcome)
    if attempt.job_id % counters.FOLD_EVERY == 0:
        counters.fold(tx)
    return Answer.ACCEPTED


def expire_leases(tx: Transaction, retry_delay: float) -> None:
    """Ends the attempts whose leases have run out. A late report may still replace that end."""
    lapsed = ATTEMPTS + " WHERE a.status = 'running' AND a.expires_at <= ? {skip_locked}"
    for attempt in map(_Attempt._make, tx.rows(lapsed, tx.now)):
        _settle(tx, attempt, decode_job(attempt.spec), "expired", LAPSED, retry_delay)


def _find(tx: Transaction, request: Request, report: Report) -> _Attempt | None:
    lease = report.lease
    if not possible_ids([lease.job_id]):
        return None
    query = ATTEMPTS + " WHERE a.job_id = ? AND a.token = ? AND a.host_id = ? {for_update}"
    found = map(_Attempt._make, tx.rows(query, lease.job_id, lease.token, request.host.id))
    return next((attempt for attempt in found if attempt.number == lease.number), None)


def without_evidence(outcome: Outcome) -> Outcome:
    """Returns what is kept of an outcome that cannot be stored. A success is parked."""
    cleanup = outcome.evidence.cleanup
    message = "Its report held a value that the queue cannot store, so its evidence is left out."
    return Outcome(
        classification=outcome.classification,
        error_kind=outcome.error_kind or ErrorKind.UNSUPPORTED_SUCCESS,
        error_message=f"{message} {outcome.error_message or ''}".strip(),
        evidence=Evidence(cleanup=cleanup and Cleanup(cleanup.verdict)),
    )


def _never_a_success(outcome: Outcome) -> Outcome:
    if outcome.error_kind:
        return outcome
    message = "It was reported after the queue had given the job to a later attempt."
    return replace(outcome, error_kind=ErrorKind.LEASE_LOST, error_message=message)


def _settle(
    tx: Transaction, attempt: _Attempt, job: Job, status: str, outcome: Outcome, retry_delay: float
) -> None:
    counts = AttemptCounts(
        charged=attempt.charged_before,
        hand_backs=attempt.hand_backs_before,
        stop_requested=bool(attempt.stop_requested),
        retry_requested=bool(attempt.retry_requested),
    )
    decision = decide(job, outcome, counts, retry_delay)
    if _store(tx, attempt, status, outcome, decision.charged) and _decision_applies(
        attempt, decision
    ):
        _move_job(tx, attempt, decision, outcome)
        _pass_on_words(tx, attempt, decision, outcome)
        if attempt.retry_requested:
            operator.finish_retry(tx, attempt.job_id)
        _move_others(
            tx, attempt, JobState.FAILED if _objects(decision, outcome) else decision.state
        )
        if outcome.evidence.checkpoint and outcome.error_kind not in (None, ErrorKind.SHUTDOWN):
            gates.keep_for_its_host(tx, attempt.job_id)
        if decision.state is JobState.CANCELLED:
            operator.withdraw(tx, attempt.job_id, job)
        if outcome.memory and decision.waits:
            gates.move_to_train(tx, attempt.job_id, attempt.lane, outcome.memory.train)
        if outcome.follow_ups and decision.error_kind is None and not attempt.retry_requested:
            operator.queue_follow_ups(tx, attempt.job_id, job, outcome.follow_ups)


def _pass_on_words(
    tx: Transaction, attempt: _Attempt, decision: Decision, outcome: Outcome
) -> None:
    """Leaves a reviewer's findings for the worker, and flags a message that came too late."""
    review = outcome.evidence.review
    if outcome.error_kind is ErrorKind.REVIEW_FINDINGS and review and review.findings:
        text = "\n".join(f"- {finding}" for finding in review.findings)
        messages.add(tx, attempt.job_id, MessageKind.FINDINGS, text, review.agent.name)
    if attempt.has_unheard and decision.state is JobState.SUCCEEDED:
        change = "UPDATE jobs SET flagged = 1 WHERE id = ? AND last_message > last_heard"
        tx.change(change, attempt.job_id)


def _decision_applies(attempt: _Attempt, decision: Decision) -> bool:
    """Says whether a decision still counts, given that the operator may have retried the job.

    A late failure does not undo a `retry`, unless it leaves processes running.
    """
    return (
        attempt.number > attempt.retried_after
        or decision.state is JobState.SUCCEEDED
        or decision.error_kind is ErrorKind.SURVIVORS
    )


def _store(tx: Transaction, attempt: _Attempt, status: str, outcome: Outcome, charged: bool) -> int:
    """Writes the attempt's end, and returns 0 if it had already been reported."""
    launched = outcome.classification is not Classification.NOT_LAUNCHED
    saved = bool(outcome.evidence.checkpoint or outcome.evidence.publication)
    unpublished = saved and decode_job(attempt.spec).traits.publishes
    cost = outcome.evidence.cost  # A lost attempt has none, and keeps that of its last heartbeat.
    slept = outcome.wake_in is not None and outcome.error_kind is None
    stored = tx.change(
        """UPDATE attempts SET status = ?, finished_at = ?, outcome = ?, charged = ?,
                               launched = ?, saved = ?, unpublished = ?,
                               cost = coalesce(?, cost), slept = ?
           WHERE job_id = ? AND number = ? AND token = ? AND status IN ('running', 'expired')""",
        *(status, tx.now, encode_outcome(replace(outcome, follow_ups=[], diff=None)), int(charged)),
        *(int(launched), int(saved), int(unpublished), cost, int(slept)),
        *(attempt.job_id, attempt.number, attempt.token),
    )
    if stored and (publication := outcome.evidence.publication):
        query = """SELECT coalesce(max(published_at), 0) FROM publications
                   WHERE repo = (SELECT repo FROM jobs WHERE id = ?) AND branch = ?"""
        [(latest,)] = tx.rows(query, attempt.job_id, publication.branch)
        published_at = max(tx.now, latest + 0.001)  # In order, even if the clock has stepped back.
        tx.change(
            """INSERT INTO publications (job_id, number, repo, branch, pr, published_at)
               SELECT id, ?, repo, ?, ?, ? FROM jobs WHERE id = ? ON CONFLICT DO NOTHING""",
            *(attempt.number, publication.branch, publication.pr, published_at, attempt.job_id),
        )
        if status != "superseded":
            retention.note_publication(tx, attempt.job_id, attempt.lane)
    return stored


def _objects(decision: Decision, outcome: Outcome) -> bool:
    """Says whether the job has succeeded with a verdict that stops the jobs after it."""
    judgement = outcome.judgement
    return decision.state is JobState.SUCCEEDED and bool(judgement and not judgement.approves)


def _move_job(tx: Transaction, attempt: _Attempt, decision: Decision, outcome: Outcome) -> None:
    waiting_for = outcome.waiting_for if decision.waits else None
    kind, message = decision.error_kind, decision.error_message
    ending = (tx.now, kind and kind.value, message) if decision.state.ended else (None, None, None)
    tx.change(
        """UPDATE jobs SET state = ?, gate = ?, not_before = ?, charged = ?, hand_backs = ?,
                           finished_at = ?, error_kind = ?, error_message = ?, waiting_for = ?,
                           objects = ?, flagged = ?
           WHERE id = ? AND last_attempt = ? AND state <> 'succeeded'""",
        decision.state.value,
        _next_gate(attempt, decision),
        tx.now + decision.delay if decision.delay else 0.0,
        attempt.charged_before + decision.charged,
        0 if decision.charged or decision.waits else attempt.hand_backs_before + 1,
        *ending,
        bounded(storable(waiting_for)) if waiting_for else None,
        int(_objects(decision, outcome)),
        int(any(each.needs_person for each in outcome.attention)),
        *(attempt.job_id, attempt.number),
    )


def _next_gate(attempt: _Attempt, decision: Decision) -> str | None:
    if decision.state.ended:
        return None
    if attempt.lane and not attempt.has_turn:  # It passed the turn on when its lease ran out.
        return "lane"
    return "time" if decision.delay else "open"


def _move_others(tx: Transaction, attempt: _Attempt, state: JobState) -> None:
    """Updates the jobs that wait for this one: its dependents, its parent and its lane.

    `state` is the job's as its dependents see it.
    """
    lanes = [attempt.lane]
    tx.has_news |= state is JobState.QUEUED
    if attempt.state in gates.DEAD_ENDS:  # Those that stay failed get the new cause.
        gates.revive_dependents(tx, attempt.job_id)
    if state in gates.DEAD_ENDS:
        gates.fail_dependents(tx, attempt.job_id, state)
    if state is JobState.SUCCEEDED and attempt.has_dependents:
        lanes += gates.release_dependents(tx, attempt.job_id)
    if state.ended and attempt.parent:
        gates.wake_parent(tx, attempt.job_id)
    gates.pass_turns(tx, lanes)
