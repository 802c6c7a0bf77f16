"""Jobs that a report queues, and what a job on a pull request is told of those before it."""

from dataclasses import replace

from executor.model.evidence import Evidence
from executor.model.job import Job, Submission, Until
from executor.model.job_type import Proof, Start
from executor.queue.db.protocol import Transaction
from executor.queue.store import submit
from executor.queue.store.columns import ATTEMPT, attempt_record

CHOSEN = ("type", "key", "pr", "branch", "base", "expected_head", "merge_commit", "until", "stack")
MOST_FOLLOW_UPS, MOST_PUBLICATIONS = 10, 50


def queue_follow_ups(tx: Transaction, parent_id: int, parent: Job, follow_ups: list[Job]) -> None:
    """A host can only take the job's own pull request as far as the job asked, with its worker."""
    [(identity,)] = tx.rows("SELECT repo FROM jobs WHERE id = ?", parent_id)
    jobs = [
        replace(parent, after=[], recurring=None, **{name: getattr(job, name) for name in CHOSEN})
        for job in follow_ups[:MOST_FOLLOW_UPS]
        if _is_on_the_way(job, parent)
    ]
    submit.submit(tx, [Submission(job=job, repo_identity=identity) for job in jobs], parent_id)
    tx.has_news = True


def _is_on_the_way(job: Job, parent: Job) -> bool:
    if parent.until is None or job.until not in (None, parent.until):
        return False
    if job.traits.proof is Proof.PULL_MERGED:
        return parent.until is Until.MERGED
    return job.traits.start is Start.PULL


def wake_parent(tx: Transaction, job_id: int) -> None:
    tx.has_news |= (
        tx.change(
            """UPDATE jobs SET gate = 'open', not_before = 0
           WHERE id = (SELECT parent FROM jobs WHERE id = ?) AND gate = 'time'""",
            job_id,
        )
        > 0
    )


def note_publication(tx: Transaction, job_id: int, number: int, evidence: Evidence) -> None:
    if publication := evidence.publication:
        tx.change(
            """INSERT INTO publications (job_id, number, repo, branch, pr, published_at)
               SELECT id, ?, repo, ?, ?, ? FROM jobs WHERE id = ? ON CONFLICT DO NOTHING""",
            *(number, publication.branch, publication.pr, tx.now, job_id),
        )


def publications(tx: Transaction, repo: str | None, job: Job) -> list[Evidence]:
    """On the job's branch, or on the branch of its pull request. Newest first."""
    query = "SELECT min(branch) FROM publications WHERE repo = ? AND pr = ?"
    branch = job.branch or tx.rows(query, repo, job.pr)[0][0]
    rows = tx.rows(
        f"""SELECT {ATTEMPT} FROM publications p
            JOIN attempts a ON a.job_id = p.job_id AND a.number = p.number
            WHERE p.repo = ? AND p.branch = ? ORDER BY p.published_at DESC LIMIT ?""",
        *(repo, branch, MOST_PUBLICATIONS),
    )
    return [record.outcome.evidence for record in map(attempt_record, rows) if record.outcome]
