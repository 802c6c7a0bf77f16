"""The figures behind the timeline and the cost by day."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from executor.model.errors import ErrorKind
from executor.model.job import JobState
from executor.queue.db.protocol import Transaction

DAY = 86400
DAYS = 14
MOST_BARS = 2000
SHORTEST_SPAN = 240


class Day(NamedTuple):
    start: float
    attempts: int
    dollars: float


class Bar(NamedTuple):
    job_id: int
    number: int
    start: float
    end: float
    state: JobState


@dataclass(frozen=True)
class Timeline:
    start: float
    end: float
    slots: dict[str, list[list[Bar]]]  # By host.
    is_cut: bool

    def percent(self, moment: float) -> float:
        return round(100 * max(moment - self.start, 0) / (self.end - self.start), 3)


class _Ending(msgspec.Struct):
    error_kind: str | None = None


def cost_by_day(tx: Transaction) -> list[Day]:
    """Today first. An attempt counts on the day, in UTC, on which it ended."""
    query = """SELECT count(*), coalesce(sum(cost), 0) FROM attempts
               WHERE finished_at >= ? AND finished_at < ?"""
    starts = [(tx.now // DAY - ago) * DAY for ago in range(DAYS)]
    return [Day(start, *tx.rows(query, start, start + DAY)[0]) for start in starts]


def timeline(tx: Transaction, seconds: float) -> Timeline:
    """It begins with its first attempt, so that a short history fills the width."""
    attempts = "SELECT started_at, finished_at, host_id, job_id, number, outcome FROM attempts"
    running = tx.rows(f"{attempts} WHERE status = 'running'")
    latest = f"{attempts} WHERE finished_at > ? ORDER BY finished_at DESC LIMIT {MOST_BARS}"
    ended = tx.rows(latest, tx.now - seconds)
    slots: dict[str, list[list[Bar]]] = defaultdict(list)
    for start, end, host_id, job_id, number, outcome in sorted(running + ended, key=lambda r: r[0]):
        _place(Bar(job_id, number, start, end or tx.now, _state(outcome)), slots[host_id])
    used = max((tx.now - start for start, *_ in running + ended), default=seconds)
    start = tx.now - min(max(used, SHORTEST_SPAN), seconds)
    return Timeline(start, tx.now, dict(slots), len(ended) == MOST_BARS)


def _place(bar: Bar, slots: list[list[Bar]]) -> None:
    """Slots have no identity, so an attempt is drawn in the first that was free."""
    if free := next((slot for slot in slots if slot[-1].end <= bar.start), None):
        free.append(bar)
    else:
        slots.append([bar])


def _state(outcome: str | None) -> JobState:
    if outcome is None:
        return JobState.RUNNING
    kind = msgspec.json.decode(outcome, type=_Ending).error_kind
    if kind == ErrorKind.CANCELLED:
        return JobState.CANCELLED
    return JobState.FAILED if kind else JobState.SUCCEEDED
