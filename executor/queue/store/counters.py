"""This module counts jobs and attempts, at a cost that does not grow with the queue's history.

`tallies` counts each job under the state in its column `tallied`. The few jobs that are in another
state by now have an index of their own, and correct the sum. So a change of state writes no shared
row, and the counts are exact however seldom `fold` runs.

`meters` holds running totals for the metrics. Each attempt is added to them once, so they outlast
the jobs and never fall.
"""

from collections import Counter, defaultdict

from executor.model.job import JobState
from executor.queue.db.protocol import Row, Transaction
from executor.queue.store.columns import ATTEMPT, attempt_record

FOLD_EVERY = 64  # Jobs.
UNTALLIED = "state <> tallied"
ENDED = "state IN ('succeeded', 'failed', 'cancelled', 'parked')"


def counts(tx: Transaction) -> dict[JobState, int]:
    """Returns how many jobs are in each state."""
    found = _corrections(tx, UNTALLIED)
    found.update(dict(tx.rows("SELECT state, jobs FROM tallies")))
    return {state: found[state] for state in JobState}


def fold(tx: Transaction) -> None:
    """Moves the corrections for ended jobs into `tallies`.

    The caller must have the writers' turn, during which no job ends or is queued again.
    """
    if corrections := _corrections(tx, f"{UNTALLIED} AND {ENDED}"):
        _add(tx, corrections)
        tx.change(f"UPDATE jobs SET tallied = state WHERE {UNTALLIED} AND {ENDED}")


def subtract(tx: Transaction, job_ids: list[int]) -> None:
    """Takes jobs that are about to be deleted out of `tallies`."""
    query = "SELECT tallied FROM jobs WHERE id = ?"
    gone = Counter(state for job_id in job_ids for (state,) in tx.rows(query, job_id))
    _add(tx, {state: -count for state, count in gone.items()})


def _corrections(tx: Transaction, condition: str) -> Counter[str]:
    query = f"SELECT state, tallied, count(*) FROM jobs WHERE {condition} GROUP BY state, tallied"
    corrections: Counter[str] = Counter()
    for state, tallied, count in tx.rows(query):
        corrections[state] += count
        corrections[tallied] -= count
    return corrections


def _add(tx: Transaction, changes: dict[str, int]) -> None:
    tx.change_each(
        """INSERT INTO tallies VALUES (?, ?)
           ON CONFLICT (state) DO UPDATE SET jobs = tallies.jobs + excluded.jobs""",
        ((state, count) for state, count in changes.items() if state),
    )


DURATION_BOUNDS = (1.0, 10.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 4 * 3600.0, float("inf"))
AT_ONCE = 1000

# The condition of the index `attempts_unmetered`, word for word.
UNMETERED = "status <> metered_as"

Totals = defaultdict[tuple[str, str], float]  # By name and label.


def is_behind(tx: Transaction) -> bool:
    """Says whether any attempt has yet to be added to the running totals."""
    return bool(tx.rows(f"SELECT 1 FROM attempts WHERE {UNMETERED} LIMIT 1"))


def catch_up(tx: Transaction) -> None:
    """Adds the next batch of ended attempts to the running totals."""
    query = f"SELECT {ATTEMPT}, status, metered_as FROM attempts a WHERE {UNMETERED} LIMIT ?"
    rows = tx.rows(query, AT_ONCE)
    gains: Totals = defaultdict(float)
    for *columns, status, metered_as in rows:
        attempt = attempt_record(tuple(columns))
        gains["cost", ""] += 0.0 if status == "expired" else attempt.cost or 0.0
        # A late report adds only its cost: the attempt was counted when its lease ran out.
        if metered_as == "running" and attempt.outcome and attempt.finished_at:
            seconds = max(0.0, attempt.finished_at - attempt.started_at)
            gains["attempts", str(attempt.outcome.error_kind or "none")] += 1
            gains["seconds", ""] += seconds
            for bound in DURATION_BOUNDS:
                gains["within", str(bound)] += seconds <= bound
    mark = "UPDATE attempts SET metered_as = status WHERE job_id = ? AND number = ?"
    tx.change_each(mark, [row[:2] for row in rows])
    tx.change_each(
        """INSERT INTO meters VALUES (?, ?, ?)
           ON CONFLICT (name, label) DO UPDATE SET total = meters.total + excluded.total""",
        [(*key, gain) for key, gain in gains.items()],
    )


def totals(tx: Transaction) -> Totals:
    """Returns the running totals."""
    rows = tx.rows("SELECT name, label, total FROM meters")
    return defaultdict(float, {(name, label): total for name, label, total in rows})


def oldest_ready_age(tx: Transaction) -> float:
    """Returns for how many seconds the oldest ready job has waited for a host."""
    [(since,)] = tx.rows(
        """SELECT min(CASE WHEN not_before > submitted_at THEN not_before ELSE submitted_at END)
           FROM (SELECT submitted_at, not_before FROM jobs WHERE gate = 'open'
                 UNION ALL
                 SELECT submitted_at, not_before FROM jobs WHERE gate = 'time' AND not_before <= ?
           ) ready""",
        tx.now,
    )
    return 0.0 if since is None else max(0.0, tx.now - float(since))


def spending(tx: Transaction, start: float, end: float) -> tuple[int, float]:
    """Returns how many attempts ended between these times, and the dollars that they spent."""
    query = """SELECT count(*), coalesce(sum(cost), 0) FROM attempts
               WHERE finished_at >= ? AND finished_at < ?"""
    [(attempts, dollars)] = tx.rows(query, start, end)
    return attempts, dollars


def spans(tx: Transaction, since: float, limit: int) -> list[Row]:
    """Returns the running attempts, and the latest `limit` of those that ended since then.

    Each row holds the start, end, host id, job id, number and encoded outcome.
    """
    attempts = "SELECT started_at, finished_at, host_id, job_id, number, outcome FROM attempts"
    ended = f"{attempts} WHERE finished_at > ? ORDER BY finished_at DESC LIMIT ?"
    return tx.rows(f"{attempts} WHERE status = 'running'") + tx.rows(ended, since, limit)
