"""This module keeps a repository to its `max_open_pulls`.

Hosts count our open pull requests on the forge from time to time. To that count the queue adds
those published since, and those that running jobs will open. A job for which there is no room waits
at the `time` gate, with no attempt, until a count finds room.
"""

import json
from collections import defaultdict
from collections.abc import Mapping

from executor.model.intake import OpenPulls
from executor.queue.db.protocol import Transaction, rows_among
from executor.queue.store.columns import decode_job

WAITING = "room among the open pull requests (max_open_pulls)"
RECHECK = 600.0  # In case the limit is lifted, and nobody counts any more.


def note(tx: Transaction, repo: str, count: OpenPulls) -> None:
    """Stores a count, and lets the waiting jobs go if it shows room."""
    query = "UPDATE polls SET open_pulls = ?, counted_at = ? WHERE repo = ?"
    tx.change(query, json.dumps(count.branches), count.as_of, repo)
    if len(_occupied(tx, repo) or ()) < count.limit:
        query = """UPDATE jobs SET gate = 'open', not_before = 0, waiting_for = NULL
                   WHERE gate = 'time' AND repo = ? AND waiting_for = ?"""
        tx.has_news |= tx.change(query, repo, WAITING) > 0


def hold_back(tx: Transaction, limits: Mapping[str, int]) -> None:
    """Delays the ready jobs that would open more pull requests than their repository may have."""
    query = """SELECT j.id, j.repo, s.spec FROM jobs j JOIN specs s ON s.job_id = j.id
               WHERE j.gate = 'open' AND j.repo IS NOT NULL AND j.repo IN (...)
               ORDER BY j.priority DESC, j.id"""
    ready = defaultdict(list)
    for job_id, repo, spec in rows_among(tx, query, limits):
        if (job := decode_job(spec)).traits.opens_pull:
            ready[repo].append((job_id, job.branch))
    for repo, jobs in ready.items():
        occupied = _occupied(tx, repo)
        new = [job_id for job_id, branch in jobs if branch not in (occupied or ())]
        room = 0 if occupied is None else max(0, limits[repo] - len(occupied))
        tx.change_each(
            """UPDATE jobs SET gate = 'time', not_before = ?, waiting_for = ?
               WHERE id = ? AND gate = 'open'""",
            ((tx.now + RECHECK, WAITING, job_id) for job_id in new[room:]),
        )


def _occupied(tx: Transaction, repo: str) -> set[str | None] | None:
    """Returns the branches that have a pull request or are getting one, or None before any count.

    They are read in the order in which a job passes through them, so none slips between two reads.
    """
    query = """SELECT s.spec FROM jobs j JOIN specs s ON s.job_id = j.id
               WHERE j.state = 'running' AND j.repo = ?"""
    running = [decode_job(spec) for (spec,) in tx.rows(query, repo)]
    query = "SELECT open_pulls, counted_at FROM polls WHERE repo = ? AND open_pulls IS NOT NULL"
    if not (rows := tx.rows(query, repo)):
        return None
    [(counted, counted_at)] = rows
    query = """SELECT branch FROM publications
               WHERE repo = ? AND pr IS NOT NULL AND published_at >= ?"""
    return {
        *json.loads(counted),
        *(branch for (branch,) in tx.rows(query, repo, counted_at)),
        *(job.branch for job in running if job.traits.opens_pull),
    }
