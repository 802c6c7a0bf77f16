"""This module stores the messages for a job's worker, and which attempt delivered each.

A message is offered to the running attempt in every reply, and to each later one in its claim,
until a heartbeat or a report says that it was heard. They are heard in order, so one number says
how far delivery has got.
"""

import msgspec

from executor.model.encoding import storable
from executor.model.job import CURRENT_HOST
from executor.model.outcome import JobMessage, MessageKind
from executor.queue.db.protocol import Transaction
from executor.queue.store.columns import decode_needs

COLUMNS = ("number", "kind", "text", "question", "sender", "sent_at", "sent_after", "heard_in")


def add(
    tx: Transaction,
    job_id: int,
    kind: MessageKind,
    text: str,
    sender: str | None,
    question: str | None = None,
) -> None:
    """Stores a message. From then on the job needs a host that can deliver one."""
    [(number, attempt, needs)] = tx.rows(
        "SELECT last_message + 1, last_attempt, needs FROM jobs WHERE id = ? {for_update}", job_id
    )
    needs = msgspec.json.encode(sorted(decode_needs(needs) | {CURRENT_HOST})).decode()
    tx.change("UPDATE jobs SET last_message = ?, needs = ? WHERE id = ?", number, needs, job_id)
    tx.change(
        "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
        *(job_id, number, kind.value, storable(text), question and storable(question)),
        *(sender and storable(sender), tx.now, attempt),
    )


def of_job(tx: Transaction, job_id: int, *, after: int = 0) -> list[JobMessage]:
    """Returns the job's messages whose numbers are above `after`, in order."""
    query = (
        f"SELECT {', '.join(COLUMNS)} FROM messages WHERE job_id = ? AND number > ? ORDER BY number"
    )
    rows = tx.rows(query, job_id, after)
    return [msgspec.convert(dict(zip(COLUMNS, row, strict=True)), JobMessage) for row in rows]


def note_heard(tx: Transaction, job_id: int, attempt: int, heard: int) -> None:
    """Marks the messages up to this number as delivered, unless an earlier attempt did that."""
    if tx.change(
        "UPDATE messages SET heard_in = ? WHERE job_id = ? AND number <= ? AND heard_in IS NULL",
        *(attempt, job_id, heard),
    ):
        tx.change(
            """UPDATE jobs SET last_heard = (
                   SELECT max(number) FROM messages WHERE job_id = jobs.id AND heard_in IS NOT NULL)
               WHERE id = ?""",
            job_id,
        )
