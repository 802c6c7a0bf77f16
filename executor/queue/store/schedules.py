"""This module queues a schedule's job when it is due.

The schedule's row moves on in the transaction that queues the job, and such transactions take
turns. So each due time gives one run, however many processes look and whenever one of them dies.
"""

from collections.abc import Sequence
from typing import NamedTuple

from executor.config.schedules import ScheduleSettings
from executor.model.job import Submission
from executor.model.selection import ScheduleRecord
from executor.queue.db.protocol import Transaction
from executor.queue.store import batches, operator, read

# A clock that goes back by more than this was wrong before, so its times come due again.
CORRECTION = 3 * 3600.0


class _Row(NamedTuple):
    timing: str = ""
    counted_from: float = 0.0
    handled_at: float = 0.0
    skipped: int = 0
    problem: str | None = None


class Look(NamedTuple):
    """Says what one look at a schedule did."""

    at: float
    next_due: float
    queued: int | None = None
    skipped_for: int | None = None  # The earlier run, which has not ended.


def look(
    tx: Transaction,
    schedule: ScheduleSettings,
    job: Submission | str,
    last_look: float | None,
    by: Sequence[str] = (),
) -> Look:
    """Queues the job once if any of the schedule's times have come since it last ran.

    In place of the job there may be the reason why it cannot be queued, and the time then stays
    owed. `last_look` is when the caller last looked at this same timing.
    """
    stored = _row(tx, schedule)
    row = _under_timing(stored, schedule, tx.now, last_look)
    row = row._replace(problem=job if isinstance(job, str) else None)
    queued = skipped_for = None
    if isinstance(job, Submission) and _next_due(row, schedule, tx.now) <= tx.now:
        if not (skipped_for := _unfinished_run(tx, schedule)):
            [queued] = operator.submit(tx, [job], by)
            tx.has_news = True
        skipped = row.skipped + 1 if skipped_for else 0
        row = row._replace(counted_from=tx.now, handled_at=tx.now, skipped=skipped)
    if row != stored:
        tx.change("DELETE FROM schedules WHERE name = ?", schedule.name)
        tx.change("INSERT INTO schedules VALUES (?, ?, ?, ?, ?, ?)", schedule.name, *row)
    return Look(tx.now, _next_due(row, schedule, tx.now), queued, skipped_for)


def records(tx: Transaction, schedules: Sequence[ScheduleSettings]) -> list[ScheduleRecord]:
    """Returns each schedule with its last and next run."""
    return [_record(tx, schedule) for schedule in schedules]


def _record(tx: Transaction, schedule: ScheduleSettings) -> ScheduleRecord:
    row = _row(tx, schedule)
    active = row.timing == schedule.timing
    last = batches.last_submitted(tx, schedule.batch)
    return ScheduleRecord(
        name=schedule.name,
        cron=schedule.cron,
        timezone=schedule.timezone,
        job=schedule.job,
        batch=schedule.batch,
        active=active,
        next_run=_next_due(row, schedule, tx.now) if active else schedule.next_due(tx.now),
        last_run=read.get(tx, last) if last else None,
        skipped=row.skipped,
        problem=row.problem,
    )


def _row(tx: Transaction, schedule: ScheduleSettings) -> _Row:
    query = f"SELECT {', '.join(_Row._fields)} FROM schedules WHERE name = ?"
    return next(map(_Row._make, tx.rows(query, schedule.name)), _Row())


def _under_timing(
    row: _Row, schedule: ScheduleSettings, now: float, last_look: float | None
) -> _Row:
    """Starts a new or changed timing with the present minute, since nothing before was missed.

    While two servers disagree on a timing, each goes on from its own last look.
    """
    if row.timing == schedule.timing and row.counted_from <= now + CORRECTION:
        return row
    start = now - now % 60 - 1 if last_look is None else min(last_look, now)
    return row._replace(timing=schedule.timing, counted_from=start)


def _next_due(row: _Row, schedule: ScheduleSettings, now: float) -> float:
    handled_at = row.handled_at if row.handled_at <= now + CORRECTION else 0.0
    return schedule.next_due(max(row.counted_from, handled_at))


def _unfinished_run(tx: Transaction, schedule: ScheduleSettings) -> int | None:
    query = """SELECT id FROM jobs WHERE batch = ? AND parent IS NULL
               AND state IN ('queued', 'running') LIMIT 1"""
    return next((job_id for (job_id,) in tx.rows(query, schedule.batch)), None)
