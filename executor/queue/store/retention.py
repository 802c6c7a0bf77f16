"""This module tells which ended jobs may be forgotten, and which hold unpublished work."""

from collections.abc import Sequence

from executor.model.errors import InputError
from executor.model.job import JobState
from executor.model.job_type import Start
from executor.queue.db.protocol import Transaction, rows_among
from executor.queue.protocol import Fate, JobStamp
from executor.queue.store import clock, counters, read
from executor.queue.store.columns import possible_ids

HOLDS_WORK = """(j.state IN ('failed', 'cancelled', 'parked')
    AND EXISTS (SELECT 1 FROM attempts WHERE job_id = j.id AND unpublished = 1))"""

# A job that did not succeed outlasts its dependents: retried without it, they would wait for ever.
# So does a review that did not approve.
EXPIRED = f"""j.state IN ('succeeded', 'failed', 'cancelled') AND NOT {HOLDS_WORK}
    AND NOT EXISTS (
        SELECT 1 FROM dependencies d JOIN jobs w ON w.id = d.job_id WHERE d.after_id = j.id
        AND (j.state <> 'succeeded' OR j.objects = 1 OR w.state IN ('queued', 'running', 'parked')))
    AND j.finished_at <= ?"""


def expired(tx: Transaction, age: float, after: int, limit: int) -> list[int]:
    """Returns the next ids of jobs that ended `age` seconds ago and that nothing needs."""
    query = f"SELECT j.id FROM jobs j WHERE {EXPIRED} AND j.id > ? ORDER BY j.id LIMIT ?"
    return [job_id for (job_id,) in tx.rows(query, clock.ago(tx, age), after, limit)]


def forget(tx: Transaction, job_ids: Sequence[int], age: float) -> list[int]:
    """Deletes those of the jobs that are still expired, and returns their ids."""
    query = f"SELECT j.id FROM jobs j WHERE {EXPIRED} AND j.id = ? {{for_update}}"
    then = clock.ago(tx, age)
    rows = [row for id in possible_ids(job_ids) for row in tx.rows(query, then, id)]
    tx.change_each("DELETE FROM dependencies WHERE after_id = ?", rows)
    own = ("dependencies", "publications", "patches", "messages", "troubled_checks")
    for table in (*own, "log_pieces", "parcel_pieces", "attempts", "specs"):
        tx.change_each(f"DELETE FROM {table} WHERE job_id = ?", rows)
    counters.subtract(tx, forgotten := list(dict.fromkeys(job_id for (job_id,) in rows)))
    tx.change_each("DELETE FROM jobs WHERE id = ?", rows)
    return forgotten


def unpublished(tx: Transaction) -> list[int]:
    """Returns the ended jobs whose checkpoint nothing has published."""
    return [id for (id,) in tx.rows(f"SELECT j.id FROM jobs j WHERE {HOLDS_WORK} ORDER BY j.id")]


def fates(tx: Transaction, stamps: Sequence[JobStamp]) -> list[Fate]:
    """Says of each job whether this queue has it, has forgotten it, or never had it."""
    [(last_id, first_at)] = tx.rows("SELECT last_id, first_submitted_at FROM job_counter")
    query = "SELECT id, submitted_at FROM jobs WHERE id IN (...)"
    known: dict[int, float] = dict(rows_among(tx, query, possible_ids(id for id, _ in stamps)))

    def fate(job_id: int, second: int) -> Fate:
        if job_id in known:
            return Fate.KNOWN if int(known[job_id]) == second else Fate.FOREIGN
        return Fate.FORGOTTEN if 0 < job_id <= last_id and second >= int(first_at) else Fate.FOREIGN

    return [fate(*stamp) for stamp in stamps]


def discard(tx: Transaction, job_ids: Sequence[int]) -> None:
    """Gives up ended jobs' checkpoints, so that no retry or `resume` starts from them."""
    for job_id, state in read.states(tx, job_ids, lock=True).items():
        if state in (JobState.QUEUED, JobState.RUNNING):
            raise InputError(f"job {job_id} is {state}: cancel it before discarding its work")
        _pass_over_earlier_work(tx, job_id)
        tx.change(
            """DELETE FROM patches WHERE job_id = ? AND EXISTS (
                   SELECT 1 FROM attempts WHERE job_id = patches.job_id AND unpublished = 1)""",
            job_id,
        )
        tx.change(
            """UPDATE attempts SET unpublished = 0, saved = 0, launched = 0
               WHERE job_id = ? AND unpublished = 1""",
            job_id,
        )


def note_publication(tx: Transaction, job_id: int, lane: str | None) -> None:
    """Marks a job's work as published.

    A `resume` also publishes the work that it took over. Any other job began without earlier work.
    """
    published = [job_id]
    for earlier, unpublished in tx.rows(
        """SELECT job_id, max(unpublished) FROM attempts
           WHERE lane = ? AND saved = 1 AND passed_over = 0 AND job_id <> ?
           GROUP BY job_id ORDER BY max(turn) DESC""",
        lane,
        job_id,
    ):
        if read.job(tx, published[-1]).traits.start is not Start.SAVED_WORK:
            break
        if unpublished:
            published.append(earlier)
        elif read.job(tx, earlier).traits.publishes:
            break
    tx.change_each("UPDATE attempts SET unpublished = 0 WHERE job_id = ?", zip(published))
    _pass_over_earlier_work(tx, job_id)


def _pass_over_earlier_work(tx: Transaction, job_id: int) -> None:
    """Marks older work on the job's branch, so that no `resume` falls back on it."""
    [(lane, turn)] = tx.rows(
        "SELECT max(lane), max(turn) FROM attempts WHERE job_id = ? AND saved = 1", job_id
    )
    tx.change(
        """UPDATE attempts SET passed_over = 1
           WHERE lane = ? AND saved = 1 AND passed_over = 0 AND turn <= ? AND job_id <> ?""",
        *(lane, turn, job_id),
    )
