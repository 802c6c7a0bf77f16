"""How many jobs are in each state, at a cost that does not grow with those that have ended.

`tallies` counts each job under the state in its column `tallied`. The few jobs whose state is
another have an index of their own, and correct the sum. So a change of state writes no shared
row, and the counts are exact however seldom `fold` runs.
"""

from collections import Counter

from executor.model.job import JobState
from executor.queue.database import Transaction

FOLD_EVERY = 64  # Jobs.
UNTALLIED = "state <> tallied"
ENDED = "state IN ('succeeded', 'failed', 'cancelled', 'parked')"


def counts(tx: Transaction) -> dict[JobState, int]:
    found = _corrections(tx, UNTALLIED)
    found.update(dict(tx.rows("SELECT state, jobs FROM tallies")))
    return {state: found[state] for state in JobState}


def fold(tx: Transaction) -> None:
    """Only in the writers' turn, during which no job ends or is queued again."""
    if corrections := _corrections(tx, f"{UNTALLIED} AND {ENDED}"):
        _add(tx, corrections)
        tx.change(f"UPDATE jobs SET tallied = state WHERE {UNTALLIED} AND {ENDED}")


def strike_off(tx: Transaction, job_ids: list[int]) -> None:
    """Before these jobs are deleted."""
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
