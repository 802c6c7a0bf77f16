"""The queue keeps a patch of each attempt's work, so that it can be read away from its host."""

from executor.model.encoding import storable
from executor.model.outcome import Outcome, bounded_patch
from executor.queue.db.protocol import Transaction


def keep(tx: Transaction, job_id: int, number: int, outcome: Outcome) -> None:
    """Stores an outcome's patch.

    Work that comes with none, as from a dead attempt, has that of an earlier attempt with the same
    checkpoint. Failing that it gets an empty row, so that no older patch passes for the latest.
    """
    checkpoint, patch = outcome.evidence.checkpoint, outcome.diff
    if patch is not None:
        patch = bounded_patch(storable(patch).encode())
    elif checkpoint:
        query = "SELECT max(patch) FROM patches WHERE job_id = ? AND checkpoint = ?"
        [(patch,)] = tx.rows(query, job_id, checkpoint)
    else:
        return
    tx.change("INSERT INTO patches VALUES (?, ?, ?, ?)", job_id, number, checkpoint or "", patch)


def latest(tx: Transaction, job_id: int) -> str | None:
    """Returns the patch of a job's latest work, if the queue has one."""
    query = "SELECT patch FROM patches WHERE job_id = ? ORDER BY number DESC LIMIT 1"
    return next((patch for (patch,) in tx.rows(query, job_id)), None)


def of_attempt(tx: Transaction, job_id: int, number: int) -> str | None:
    """Returns the patch of the work as one attempt left it, if the queue has one."""
    query = "SELECT patch FROM patches WHERE job_id = ? AND number = ?"
    return next((patch for (patch,) in tx.rows(query, job_id, number)), None)
