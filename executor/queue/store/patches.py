"""The patch of each job's latest work."""

from executor.model.outcome import Outcome
from executor.model.patch import bounded_patch
from executor.queue.db.protocol import Transaction
from executor.queue.store import read as reading
from executor.queue.store.columns import storable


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
