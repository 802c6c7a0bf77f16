"""This module stores the notifications that are owed, and which events have been noticed.

Endings are found from the jobs' rows, so none is missed, however a job came to end. A target is
one `[[notify]]` entry, and a notice is one event that is owed to one target.
"""

from collections.abc import Collection
from typing import NamedTuple

from executor.model.outcome import JobRecord
from executor.queue.db.protocol import Transaction
from executor.queue.store import read

# The condition of the index `jobs_unnoticed`, word for word.
UNNOTICED = "finished_at <> noticed_end"
DUE = "target = ? AND due_at <= ? AND claimed_until <= ?"


class Notice(NamedTuple):
    """Holds one event that is owed to one target."""

    id: str
    target: str
    event: str
    queued_at: float
    failures: int


def subscribe(tx: Transaction, target: str) -> float:
    """Registers a target and makes its notices due. Returns when it was first registered."""
    tx.change("INSERT INTO notice_targets VALUES (?, ?) ON CONFLICT DO NOTHING", target, tx.now)
    tx.change("UPDATE notices SET due_at = 0 WHERE target = ?", target)
    return float(tx.rows("SELECT since FROM notice_targets WHERE id = ?", target)[0][0])


def any_endings(tx: Transaction) -> bool:
    """Says whether any job has ended that `take_endings` has not taken."""
    return bool(tx.rows(f"SELECT 1 FROM jobs WHERE {UNNOTICED} LIMIT 1"))


def take_endings(tx: Transaction, since: float, limit: int) -> list[JobRecord]:
    """Returns jobs that have ended, each ending only once. Those before `since` are dropped."""
    query = f"SELECT id, finished_at FROM jobs WHERE {UNNOTICED} ORDER BY finished_at LIMIT ?"
    rows = tx.rows(query, limit)
    mark = "UPDATE jobs SET noticed_end = finished_at WHERE id = ?"
    tx.change_each(mark, [row[:1] for row in rows])
    return [read.get(tx, job_id) for job_id, finished_at in rows if finished_at >= since]


def noticed_pauses(tx: Transaction) -> Collection[tuple[str, str, str]]:
    """Returns the host, agent and end of the last pause noticed for each agent on each host."""
    return set(tx.rows("SELECT host_id, agent, until FROM noticed_pauses"))


def note_pause(tx: Transaction, host_id: str, agent: str, until: str) -> None:
    """Remembers a pause, so that it is told only once."""
    tx.change(
        """INSERT INTO noticed_pauses VALUES (?, ?, ?)
           ON CONFLICT (host_id, agent) DO UPDATE SET until = excluded.until""",
        *(host_id, agent, until),
    )


def add(tx: Transaction, event_id: str, target: str, event: str) -> None:
    """Stores an event for a target, due at once."""
    tx.change("INSERT INTO notices VALUES (?, ?, ?, ?, 0, 0, 0)", event_id, target, event, tx.now)


def first_due(tx: Transaction, target: str) -> Notice | None:
    """Returns the next notice to send to a target, if one is due and unclaimed."""
    rows = tx.rows(
        f"""SELECT id, target, event, queued_at, failures FROM notices
            WHERE {DUE} ORDER BY due_at, queued_at LIMIT 1""",
        *(target, tx.now, tx.now),
    )
    return Notice._make(rows[0]) if rows else None


def claim(tx: Transaction, notice: Notice, seconds: float) -> bool:
    """Reserves a notice for so long. Says whether it did: of several servers, only one can."""
    change = f"UPDATE notices SET claimed_until = ? WHERE id = ? AND {DUE}"
    return bool(tx.change(change, tx.now + seconds, notice.id, notice.target, tx.now, tx.now))


def put_off(tx: Transaction, notice: Notice, seconds: float) -> None:
    """Counts a failure to send a notice, and makes it due again after so long."""
    tx.change(
        """UPDATE notices SET due_at = ?, claimed_until = 0, failures = failures + 1
           WHERE target = ? AND id = ?""",
        *(tx.now + seconds, notice.target, notice.id),
    )


def remove(tx: Transaction, notice: Notice) -> None:
    tx.change("DELETE FROM notices WHERE target = ? AND id = ?", notice.target, notice.id)


def expire(tx: Transaction, age: float) -> None:
    """Removes old notices. Those of a target that left the settings would stay for ever."""
    tx.change("DELETE FROM notices WHERE queued_at < ?", tx.now - age)
