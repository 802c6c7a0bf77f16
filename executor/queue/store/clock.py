"""This module keeps a step of the wall clock from ending a lease or a delay, or lengthening one.

Deadlines are stored as times of the database's wall clock, the only clock that all servers share.
Each machine notes how far that clock leads its own seconds since boot, which nobody can set. When
the lead changes, the clock was stepped, and every deadline is moved by as much. Times that record
what happened, and a time that a user named, stay as they are.
"""

from functools import cache

from executor.process.clock import lease_now
from executor.queue.db.protocol import Conflict, Transaction

SMALLEST_STEP = 0.5  # Seconds. Less is taken for noise, until it has added up.

_MOVES = (
    "UPDATE attempts SET expires_at = expires_at + ? WHERE status = 'running'",
    """UPDATE jobs SET not_before = not_before + ?
       WHERE state = 'queued' AND not_before > 0 AND last_attempt > retried_after""",
    "UPDATE jobs SET kept_until = kept_until + ? WHERE state = 'queued' AND kept_until > 0",
    "UPDATE hosts SET seen_at = seen_at + ?",
    "UPDATE hosts SET unsure_until = unsure_until + ? WHERE unsure_until > 0",
    "UPDATE notices SET queued_at = queued_at + ?",
    "UPDATE notices SET due_at = due_at + ? WHERE due_at > 0",
    "UPDATE notices SET claimed_until = claimed_until + ? WHERE claimed_until > 0",
    "UPDATE polls SET held_until = held_until + ? WHERE held_until > 0",
    "UPDATE upload_parts SET stored_at = stored_at + ?",
    "UPDATE receipts SET stored_at = stored_at + ?",
    "UPDATE sessions SET expires_at = expires_at + ?",
    "UPDATE clock_steps SET taken_at = taken_at + ?",
)


class StepWatch:
    """Notices the steps of one database's clock. While there is none, it runs no statement."""

    def __init__(self) -> None:
        self._lead: float | None = None  # Only ever as read, so a rollback cannot make it untrue.

    def forget(self) -> None:
        """Has the next `follow` read the lead again, which another machine may have deleted."""
        self._lead = None

    def follow(self, tx: Transaction, asked_at: float) -> None:
        """Moves the deadlines if the clock was stepped. It must come first in its transaction.

        `asked_at` is `lease_now` from before the transaction. The database read its clock at some
        moment since, so a slow answer or a wait for a lock is never taken for a step.
        """
        least, most = tx.now - lease_now(), tx.now - asked_at

        def step_from(lead: float) -> float:
            step = min(max(lead, least), most) - lead
            return step if abs(step) >= SMALLEST_STEP else 0.0

        if self._lead is not None and not step_from(self._lead):
            return
        self._lead = lead = _stored_lead(tx)
        if lead is None:
            # A machine may boot with its clock behind. Only the last heartbeat can show that.
            [(seen_at,)] = tx.rows("SELECT coalesce(max(seen_at), 0) FROM hosts")
            if (behind := seen_at - tx.now - (lease_now() - asked_at)) >= SMALLEST_STEP:
                _move_deadlines(tx, least + behind, -behind)
            tx.change("INSERT INTO clocks VALUES (?, ?) ON CONFLICT DO NOTHING", _boot_id(), least)
        elif step := step_from(lead):
            self._lead = None
            _move_deadlines(tx, lead, step)


def is_watched(tx: Transaction) -> bool:
    """Says whether this machine would know of a step that has just been made."""
    return _stored_lead(tx) is not None


def ago(tx: Transaction, seconds: float) -> float:
    """Returns a recorded time that is at least so long ago, however the clock was stepped since."""
    lead = _stored_lead(tx)
    unnoticed = 0.0 if lead is None else tx.now - lease_now() - lead
    then = tx.now - seconds - (unnoticed if seconds and unnoticed >= SMALLEST_STEP else 0.0)
    query = "SELECT coalesce(sum(seconds), 0) FROM clock_steps WHERE taken_at > ?"
    return then - float(tx.rows(query, then)[0][0])


def _move_deadlines(tx: Transaction, lead: float, step: float) -> None:
    import logging  # Commands open the store too, and start faster without it.

    # A transaction that read the clock before the step must not store a deadline after this one.
    if not tx.try_alone():
        raise Conflict("The queue's clock was stepped, and its deadlines have yet to be moved.")
    tx.exclude_writers()
    for move in _MOVES:
        tx.change(move, step)
    if step > 0:
        tx.change("INSERT INTO clock_steps VALUES (?, ?)", tx.now, step)
    # The other machines start afresh, or each would move the deadlines again.
    tx.change("DELETE FROM clocks")
    tx.change("INSERT INTO clocks VALUES (?, ?)", _boot_id(), lead + step)
    message = "the queue's clock was stepped by %+.0fs; leases and delays move with it"
    logging.getLogger(__name__).warning(message, step)


def _stored_lead(tx: Transaction) -> float | None:
    rows = tx.rows("SELECT lead FROM clocks WHERE boot_id = ?", _boot_id())
    return float(rows[0][0]) if rows else None


@cache
def _boot_id() -> str:
    from executor.process.tree import boot_id  # Most commands never ask.

    return boot_id()
