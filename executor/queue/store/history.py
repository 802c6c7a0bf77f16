"""This module gathers for a claim what earlier attempts did, on its job and on its branch."""

from executor.model.evidence import Evidence
from executor.model.exchange import Claim, Lease
from executor.model.job import Job
from executor.model.job_type import Start
from executor.model.outcome import AttemptRecord, JobRecord
from executor.queue.db.protocol import Transaction
from executor.queue.store import messages, operator, read, troubled_checks
from executor.queue.store.columns import (
    ATTEMPT,
    attempt_record,
    decode_job,
)

MOST_PUBLICATIONS = 50  # That a claim tells of.
WAS_SANDBOXED = '%"sandboxed":true%'  # Matches the outcome of such an attempt.


def describe(tx: Transaction, lease: Lease) -> Claim:
    """Builds the claim for a lease, with all that the attempt must know of earlier ones."""
    [(spec, note, by, submitted_at, repo, lane, parent, retried_after, boot_id, told)] = tx.rows(
        """SELECT s.spec, s.note, s.submitters, j.submitted_at, j.repo, j.lane, j.parent,
                  j.retried_after, a.boot_id, j.last_message
           FROM attempts a JOIN jobs j ON j.id = a.job_id JOIN specs s ON s.job_id = a.job_id
           WHERE a.job_id = ? AND a.number = ?""",
        lease.job_id,
        lease.number,
    )
    job = decode_job(spec)
    inherited = _saved_on_lane(tx, lease, lane) if job.traits.start is Start.SAVED_WORK else None
    follows, on_pull = job.traits.follows, job.traits.start is Start.PULL
    sleeps = job.traits.forge_only
    continued = None if job.traits.start is Start.BASE or not repo else branch_of(tx, repo, job)
    return Claim(
        lease=lease,
        job=job,
        submitted_at=submitted_at,
        boot_id=boot_id,
        previous=_own_latest(tx, lease, "slept = 1" if sleeps else "launched = 1") or inherited,
        saved=_own_latest(tx, lease, "saved = 1") or inherited,
        spent=_spent(tx, lease),
        parent=parent,
        first_submitted_at=operator.ancestor(tx, lease.job_id)[1]
        if parent and job.ticket
        else None,
        round=retried_after,
        published=publications(tx, repo, job) if on_pull or job.recurring else [],
        children=_awaited(tx, lease, repo, job) if follows else [],
        note=note,
        submitters=by.split(),
        sandboxed_heads=sandboxed_heads(tx, repo, job.base, continued),
        messages=tuple(messages.of_job(tx, lease.job_id)) if told else (),
        troubled_checks=troubled_checks.lately(tx, repo, lease.job_id)
        if job.agent and not follows
        else (),
    )


def _awaited(tx: Transaction, lease: Lease, repo: str | None, job: Job) -> list[JobRecord]:
    """Returns a `follow`'s children, and the ordered changes that it must wait for like them."""
    from executor.queue.store.orders import unfinished_changes

    return read.children(tx, lease.job_id) + unfinished_changes(tx, repo, job.pr)


def sandboxed_heads(tx: Transaction, repo: str | None, *branches: str | None) -> list[str]:
    """Returns the latest heads that jobs with a sandboxed worker published on these branches."""
    query = f"""SELECT {ATTEMPT} FROM publications p
                JOIN attempts a ON a.job_id = p.job_id AND a.number = p.number
                WHERE p.repo = ? AND p.branch = ? AND a.outcome LIKE ?
                  AND EXISTS (SELECT 1 FROM attempts WHERE job_id = a.job_id AND launched = 1)
                ORDER BY p.published_at DESC LIMIT {MOST_PUBLICATIONS}"""
    rows = (row for name in branches if name for row in tx.rows(query, repo, name, WAS_SANDBOXED))
    seen = (each.outcome.evidence for each in map(attempt_record, rows) if each.outcome)
    return [each.publication.head for each in seen if each.publication and each.sandboxed]


def branch_of(tx: Transaction, repo: str | None, job: Job) -> str | None:
    """Returns the job's branch, or else the one that its pull request was published from."""
    query = "SELECT min(branch) FROM publications WHERE repo = ? AND pr = ?"
    branch: str | None = job.branch or tx.rows(query, repo, job.pr)[0][0]
    return branch


def publications(tx: Transaction, repo: str | None, job: Job) -> list[Evidence]:
    """Returns the publications on the job's branch or its pull request's, newest first."""
    rows = tx.rows(
        f"""SELECT {ATTEMPT} FROM publications p
            JOIN attempts a ON a.job_id = p.job_id AND a.number = p.number
            WHERE p.repo = ? AND p.branch = ? ORDER BY p.published_at DESC LIMIT ?""",
        *(repo, branch_of(tx, repo, job), MOST_PUBLICATIONS),
    )
    return [record.outcome.evidence for record in map(attempt_record, rows) if record.outcome]


def _spent(tx: Transaction, lease: Lease) -> float:
    if lease.number == 1:
        return 0.0
    query = """SELECT coalesce(sum(a.cost), 0) FROM attempts a JOIN jobs j ON j.id = a.job_id
               WHERE a.job_id = ? AND a.number > j.retried_after"""
    return float(tx.rows(query, lease.job_id)[0][0])


def _own_latest(tx: Transaction, lease: Lease, condition: str) -> AttemptRecord | None:
    if lease.number == 1:
        return None
    rows = tx.rows(
        f"""SELECT {ATTEMPT} FROM attempts a WHERE job_id = ? AND {condition}
            ORDER BY number DESC LIMIT 1""",
        lease.job_id,
    )
    return attempt_record(rows[0]) if rows else None


def _saved_on_lane(tx: Transaction, lease: Lease, lane: str | None) -> AttemptRecord | None:
    """Returns the latest attempt of another job whose work a `resume` may take over.

    What a command left behind, or a half resolved conflict, does not count as the branch's work.
    """
    for job_id, number in tx.rows(
        """SELECT job_id, number FROM attempts
           WHERE lane = ? AND saved = 1 AND passed_over = 0 AND job_id <> ?
           ORDER BY turn DESC""",
        lane,
        lease.job_id,
    ):
        query = f"SELECT {ATTEMPT} FROM attempts a WHERE job_id = ? AND number = ?"
        saved = attempt_record(tx.rows(query, job_id, number)[0])
        was_pushed = saved.outcome and saved.outcome.evidence.publication
        if was_pushed or read.job(tx, job_id).traits.can_be_resumed:
            return saved
    return None
