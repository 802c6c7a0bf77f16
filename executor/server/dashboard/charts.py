"""This module works out the figures behind the timeline and the cost by day."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from executor.model.errors import ErrorKind
from executor.model.job import JobState
from executor.queue.db.protocol import Transaction
from executor.queue.store import counters

DAY = 86400
DAYS = 14
MOST_BARS = 2000
SHORTEST_SPAN = 240


class Day(NamedTuple):
    start: float
    attempts: int
    dollars: float


class Bar(NamedTuple):
    """Draws one attempt on the timeline."""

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
    is_cut: bool  # Older attempts were left out.

    def percent(self, moment: float) -> float:
        """Returns how far across the timeline a moment lies."""
        return round(100 * max(moment - self.start, 0) / (self.end - self.start), 3)


class _Ending(msgspec.Struct):
    error_kind: str | None = None


def cost_by_day(tx: Transaction) -> list[Day]:
    """Returns the last days, today first. An attempt counts on the UTC day on which it ended."""
    starts = [(tx.now // DAY - ago) * DAY for ago in range(DAYS)]
    return [Day(start, *counters.spending(tx, start, start + DAY)) for start in starts]


def timeline(tx: Transaction, seconds: float) -> Timeline:
    """Lays out the attempts of the last `seconds`.

    The timeline begins with its first attempt, so that a short history fills the width.
    """
    spans = sorted(counters.spans(tx, tx.now - seconds, MOST_BARS), key=lambda row: row[0])
    slots: dict[str, list[list[Bar]]] = defaultdict(list)
    for start, end, host_id, job_id, number, outcome in spans:
        _place(Bar(job_id, number, start, end or tx.now, _state(outcome)), slots[host_id])
    used = tx.now - spans[0][0] if spans else seconds
    ended = sum(end is not None for _, end, *_ in spans)
    start = tx.now - min(max(used, SHORTEST_SPAN), seconds)
    return Timeline(start, tx.now, dict(slots), ended == MOST_BARS)


def _place(bar: Bar, slots: list[list[Bar]]) -> None:
    """Puts a bar in the first slot that was free, since a host's slots have no identity."""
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
