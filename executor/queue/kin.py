"""Jobs that a report queues, and what a job on a pull request is told of those before it."""

from dataclasses import replace

from executor.model.evidence import Evidence
from executor.model.job import Job, Submission
from executor.queue import submitting
from executor.queue.columns import ATTEMPT, attempt_record
from executor.queue.database import Transaction

MOST_FOLLOW_UPS, MOST_PUBLICATIONS = 10, 50


def queue_follow_ups(tx: Transaction, parent_id: int, parent: Job, follow_ups: list[Job]) -> None:
    """A host can only ask for more work on the repository that it was given."""
    [(identity,)] = tx.rows("SELECT repo FROM jobs WHERE id = ?", parent_id)
    jobs = [replace(job, repo=parent.repo, after=[]) for job in follow_ups[:MOST_FOLLOW_UPS]]
    submitting.submit(tx, [Submission(job=job, repo_identity=identity) for job in jobs], parent_id)
    tx.has_news = True


def wake_parent(tx: Transaction, job_id: int) -> None:
    tx.has_news |= tx.change(
        """UPDATE jobs SET gate = 'open', not_before = 0
           WHERE id = (SELECT parent FROM jobs WHERE id = ?) AND gate = 'time'""",
        job_id,
    ) > 0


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
