"""This module reads jobs for the operator and the server. It changes nothing."""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from executor.model.advice import FREE_SLOT, OUT_OF_TIME
from executor.model.errors import ErrorKind, InputError, some_of
from executor.model.job import CURRENT_HOST, Job, JobState
from executor.model.outcome import AttemptRecord, JobRecord, Totals
from executor.model.quantities import format_duration
from executor.model.selection import EVERY_JOB, JobFilter
from executor.queue.db.protocol import Transaction, rows_among
from executor.queue.store import messages, patches
from executor.queue.store.columns import (
    ATTEMPT,
    attempt_record,
    decode_job,
    decode_needs,
    possible_ids,
)
from executor.queue.store.gates import HAS_TURN, open_needs
from executor.queue.store.hosts import UNOBEYED

MOST_READY = 100  # For each set of needs.
OVER = (JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED)


class NoSuchJob(InputError):
    """The queue has no job with this id, or none in this batch."""


@dataclass(frozen=True)
class Pending:
    """Holds all that a server needs to decide which of the waiting hosts to wake."""

    orders: dict[str, str]  # By host, a digest of any cancels, holds, messages, pause, drain.
    ready: list[tuple[frozenset[str], list[int]]]  # Needs, and the first jobs that have them.
    with_room: dict[str, frozenset[str]]  # The offers of hosts with a free slot.


class _JobRow(NamedTuple):
    id: int
    spec: str
    submitters: str
    state: str
    submitted_at: float
    finished_at: float | None
    error_kind: str | None
    error_message: str | None
    stop_requested: int
    gate: str | None
    not_before: float
    held: int
    parent: int | None
    waiting_for: str | None
    failed_by: int | None
    last_message: int
    needs: str
    retry_refused: int | None
    cause_is_over: int | None
    cause_kind: str | None
    blocker: int | None


JOBS = f"""
    SELECT j.id, s.spec, s.submitters,
           j.state, j.submitted_at, j.finished_at, j.error_kind, j.error_message,
           j.stop_requested, j.gate, j.not_before, j.held, j.parent, j.waiting_for, j.failed_by,
           j.last_message,
           j.needs, (SELECT coalesce(c.failed_by, c.objects) FROM jobs c WHERE c.id = j.failed_by),
           (SELECT c.state NOT IN ('failed', 'cancelled') FROM jobs c WHERE c.id = j.failed_by),
           (SELECT c.error_kind FROM jobs c WHERE c.id = j.failed_by),
           CASE j.gate
               WHEN 'after' THEN (
                   SELECT min(d.after_id) FROM dependencies d JOIN jobs b ON b.id = d.after_id
                   WHERE d.job_id = j.id AND b.state <> 'succeeded')
               WHEN 'lane' THEN (SELECT id FROM jobs WHERE lane = j.lane AND {HAS_TURN})
           END
    FROM jobs j JOIN specs s ON s.job_id = j.id"""


def get(tx: Transaction, job_id: int) -> JobRecord:
    """Returns a job with its attempts, or raises `NoSuchJob`."""
    states(tx, [job_id])
    return _records(tx, "j.id = ?", [job_id], 1)[0]


def those(tx: Transaction, job_ids: Sequence[int]) -> list[JobRecord]:
    """Returns a page's worth of jobs in the order given, less any that have been forgotten."""
    marks = ", ".join("?" * len(job_ids))
    found = _records(tx, f"j.id IN ({marks})", list(job_ids), None) if job_ids else []
    return sorted(found, key=lambda record: job_ids.index(record.id))


def job(tx: Transaction, job_id: int) -> Job:
    """Returns a job as it was submitted. The caller knows that it exists."""
    return decode_job(tx.rows("SELECT spec FROM specs WHERE job_id = ?", job_id)[0][0])


def patch(tx: Transaction, job_id: int, attempt: int | None) -> str | None:
    """Returns the patch of a job's latest work, or of one attempt's, if the queue has one."""
    states(tx, [job_id])
    if attempt is None:
        return patches.latest(tx, job_id)
    return patches.of_attempt(tx, job_id, attempt) if possible_ids([attempt]) else None


def jobs(
    tx: Transaction,
    state: JobState | None,
    limit: int | None,
    since: float | None = None,
    before_id: int | None = None,
    among: JobFilter = EVERY_JOB,
) -> list[JobRecord]:
    """Returns the newest `limit` jobs that match, oldest first."""
    below = upper_bound(before_id)
    if since is not None:
        recent, values = _recent("id", [state] if state else list(JobState), since, among)
        # `+ 0` keeps the planner from walking all of history in the order of its ids.
        ids = f"SELECT id FROM ({recent}) r WHERE id + 0 < ? ORDER BY id + 0 DESC LIMIT ?"
        return _records(tx, f"j.id IN ({ids})", [*values, below, upper_bound(limit)], limit)
    narrowed, values = _narrowed(among)
    if state is None:
        return _records(tx, f"j.id < ? {narrowed}", [below, *values], limit)
    return _records(
        tx, f"j.state = ? AND j.id < ? {narrowed}", [state.value, below, *values], limit
    )


def _narrowed(among: JobFilter) -> tuple[str, list[object]]:
    """Returns the further conditions on `jobs` that a filter stands for, and their values."""
    wanted = {"repo": among.repo_identity, "batch": among.batch}
    given = {column: value for column, value in wanted.items() if value is not None}
    return "".join(f" AND {column} = ?" for column in given), list(given.values())


def _of_jobs(among: JobFilter) -> tuple[str, list[object]]:
    """Does the same for a table with a `job_id`, so that the planner starts from those jobs."""
    narrowed, values = _narrowed(among)
    return narrowed and f" AND job_id IN (SELECT id FROM jobs WHERE TRUE {narrowed})", values


def flagged(tx: Transaction, since: float, among: JobFilter = EVERY_JOB) -> list[int]:
    """Returns the jobs that have succeeded since that time and yet need a person, newest first."""
    query = "SELECT id FROM jobs WHERE state = 'succeeded' AND finished_at >= ? AND flagged = 1"
    narrowed, values = _narrowed(among)
    return sorted((id for (id,) in tx.rows(query + narrowed, since, *values)), reverse=True)


def published(tx: Transaction, since: float, limit: int, among: JobFilter = EVERY_JOB) -> list[int]:
    """Returns up to `limit` jobs that have published work since that time, the latest first."""
    query = "SELECT job_id FROM publications WHERE published_at >= ?"
    narrowed, values = _of_jobs(among)
    query += f"{narrowed} ORDER BY published_at DESC LIMIT ?"
    return list(dict.fromkeys(id for (id,) in tx.rows(query, since, *values, upper_bound(limit))))


def pending(tx: Transaction) -> Pending:
    """Returns the orders and the ready jobs that hosts may not have heard of yet."""
    first = """SELECT id FROM jobs WHERE gate = 'open' AND needs = ?
               ORDER BY priority DESC, id LIMIT ?"""
    ready = [
        (decode_needs(needs), [job_id for (job_id,) in tx.rows(first, needs, MOST_READY)])
        for needs in open_needs(tx)
    ]
    return Pending(_orders(tx), ready, _with_room(tx) if ready else {})


def totals(tx: Transaction, since: float, among: JobFilter = EVERY_JOB) -> Totals:
    """Counts the jobs that were not yet over at that time, and sums the cost since."""

    def count(state: JobState) -> int:
        query, values = _recent("count(*)", [state], since, among)
        return int(tx.rows(query, *values)[0][0])

    query = "SELECT coalesce(sum(cost), 0) FROM attempts WHERE cost > 0 AND finished_at >= ?"
    narrowed, values = _of_jobs(among)
    cost = round(float(tx.rows(query + narrowed, since, *values)[0][0]), 6)
    return Totals({state: count(state) for state in JobState}, cost)


def _recent(
    column: str, wanted: list[JobState], since: float, among: JobFilter
) -> tuple[str, list[object]]:
    """Returns a query for the jobs that were not yet over at that time, and its values."""
    narrowed, values = _narrowed(among)
    parts = (
        f"SELECT {column} FROM jobs WHERE state = '{state}' {narrowed}"
        + (" AND finished_at >= ?" if state in OVER else "")
        for state in wanted
    )
    each = ([*values, since] if state in OVER else values for state in wanted)
    return " UNION ALL ".join(parts), [value for some in each for value in some]


def children(tx: Transaction, job_id: int) -> list[JobRecord]:
    """Returns the jobs that this job's reports have queued."""
    return _records(tx, "j.parent = ?", [job_id], None)


def states(tx: Transaction, job_ids: Sequence[int], *, lock: bool = False) -> dict[int, JobState]:
    """Returns the jobs' states, or raises `NoSuchJob` if any is unknown."""
    query = "SELECT id, state FROM jobs WHERE id IN (...)" + (" {for_update}" if lock else "")
    found: dict[int, str] = dict(rows_among(tx, query, possible_ids(job_ids)))
    if unknown := [str(job_id) for job_id in job_ids if job_id not in found]:
        raise NoSuchJob(f"there is no job {some_of(unknown)}")
    return {job_id: JobState(found[job_id]) for job_id in job_ids}


def upper_bound(limit: int | None) -> int:
    """Returns a bound that a 64-bit column can be compared with. None means no bound."""
    return 2**62 if limit is None else min(max(limit, 0), 2**62)


def _records(
    tx: Transaction, condition: str, values: list[object], limit: int | None
) -> list[JobRecord]:
    newest = tx.rows(
        f"{JOBS} WHERE {condition} ORDER BY j.id DESC LIMIT ?", *values, upper_bound(limit)
    )
    rows = [_JobRow._make(row) for row in reversed(newest)]
    attempts = _attempts(tx, [row.id for row in rows])
    query = "SELECT parent, id FROM jobs WHERE parent IN (...) ORDER BY id"
    child_ids = defaultdict(list)
    for parent, child in rows_among(tx, query, [row.id for row in rows]):
        child_ids[parent].append(child)
    return [_record(tx, row, attempts[row.id], child_ids[row.id]) for row in rows]


def _attempts(tx: Transaction, job_ids: list[int]) -> dict[int, list[AttemptRecord]]:
    query = f"SELECT {ATTEMPT} FROM attempts a WHERE job_id IN (...) ORDER BY job_id, number"
    by_job = defaultdict(list)
    for attempt in map(attempt_record, rows_among(tx, query, job_ids)):
        by_job[attempt.job_id].append(attempt)
    return by_job


def _cause_timeout(tx: Transaction, row: _JobRow) -> float | None:
    if row.failed_by and row.cause_kind in OUT_OF_TIME:
        return job(tx, row.failed_by).timeout
    return None


def _record(
    tx: Transaction, row: _JobRow, attempts: list[AttemptRecord], children: list[int]
) -> JobRecord:
    job, now = decode_job(row.spec), tx.now
    return JobRecord(
        id=row.id,
        job=job,
        state=JobState(row.state),
        submitted_at=row.submitted_at,
        finished_at=row.finished_at,
        error_kind=msgspec.convert(row.error_kind, ErrorKind) if row.error_kind else None,
        error_message=row.error_message,
        waiting_for=_waiting_for(row, job, now) if row.gate else None,
        ready=row.gate == "open" or (row.gate == "time" and row.not_before <= now),
        stop_requested=bool(row.stop_requested),
        held=bool(row.held),
        parent=row.parent,
        failed_by=row.failed_by,
        retry_refused=bool(row.retry_refused),
        cause_is_over=bool(row.cause_is_over),
        cause_timeout=_cause_timeout(tx, row),
        submitters=row.submitters.split(),
        needs_current_host=CURRENT_HOST in decode_needs(row.needs),
        children=children,
        attempts=attempts,
        messages=messages.of_job(tx, row.id) if row.last_message else [],
    )


def _waiting_for(row: _JobRow, job: Job, now: float) -> str:
    if row.gate == "after":
        return f"job {row.blocker} to succeed"
    if job.earliest_start > now:
        return f"its time, {job.not_before} (in {format_duration(job.earliest_start - now)})"
    if row.gate == "lane":
        own_words = job.traits.forge_only and row.waiting_for  # As in a merge train.
        shared = "on the same branch" if job.branch or job.pr else "of the same schedule"
        return own_words or f"job {row.blocker}, {shared}"
    if row.waiting_for:
        return row.waiting_for
    if row.gate == "time" and row.not_before > now:
        return f"its retry in {math.ceil(row.not_before - now)}s"
    if unusual := sorted(need for need in job.needs if need.startswith(("label:", "agent:"))):
        return f"a host with {', '.join(unusual)}"
    return FREE_SLOT


def _orders(tx: Transaction) -> dict[str, str]:
    orders = defaultdict(list)
    for host_id, *order in tx.rows(
        """SELECT a.host_id, a.job_id, a.number, j.stop_requested, j.held, j.last_message
           FROM attempts a JOIN jobs j ON j.id = a.job_id
           WHERE a.status = 'running'
             AND (j.stop_requested = 1 OR j.held = 1 OR j.last_message > j.last_heard)
           ORDER BY a.job_id"""
    ) + tx.rows(f"SELECT id, run, last_order FROM hosts WHERE draining_run = run OR {UNOBEYED}"):
        orders[host_id].append(order)
    return {host_id: str(zlib.crc32(repr(given).encode())) for host_id, given in orders.items()}


def _with_room(tx: Transaction) -> dict[str, frozenset[str]]:
    """Returns the offers of hosts with a free slot. One that states no slots may have room."""
    rows = tx.rows(
        f"""SELECT id, offers FROM hosts h
           WHERE state = 'running' AND (draining_run IS NULL OR draining_run <> run)
           AND NOT ({UNOBEYED} AND ordered_pause = 1)
           AND (slots = 0 OR slots > (
               SELECT count(*) FROM attempts WHERE host_id = h.id AND status = 'running'))"""
    )
    return {host_id: decode_needs(offers) for host_id, offers in rows}
