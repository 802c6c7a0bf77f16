"""The patch of each job's latest work."""

from executor.model.outcome import Outcome
from executor.model.work import bounded_patch
from executor.queue import reading
from executor.queue.columns import storable
from executor.queue.database import Transaction


def keep(tx: Transaction, job_id: int, outcome: Outcome) -> None:
    """Newer work that comes with no patch, as from a dead attempt, makes the stored one untrue."""
    checkpoint = outcome.evidence.checkpoint
    if outcome.diff is not None:
        tx.change(
            """INSERT INTO diffs VALUES (?, ?, ?) ON CONFLICT (job_id)
               DO UPDATE SET checkpoint = excluded.checkpoint, patch = excluded.patch""",
            *(job_id, checkpoint or "", bounded_patch(storable(outcome.diff).encode())),
        )
    elif checkpoint:
        tx.change("DELETE FROM diffs WHERE job_id = ? AND checkpoint <> ?", job_id, checkpoint)


def read(tx: Transaction, job_id: int) -> str | None:
    reading.states(tx, [job_id])
    rows = tx.rows("SELECT patch FROM diffs WHERE job_id = ?", job_id)
    return str(rows[0][0]) if rows else None
