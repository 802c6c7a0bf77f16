"""One look at the queue, from which a server decides which waiting hosts to wake."""

import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from executor.queue.columns import decode_needs
from executor.queue.database import Transaction

MOST_JOBS = 100  # For each set of needs.
QUIET = "quiet"

_decoded = lru_cache(maxsize=4096)(decode_needs)


@dataclass(frozen=True)
class Outlook:
    orders: dict[str, str]  # By host: changes with its cancels, holds and drain. Else QUIET.
    ready: list[tuple[frozenset[str], list[int]]]  # Needs, and the first jobs that have them.
    with_room: dict[str, frozenset[str]]  # The offers of hosts with a free slot.


def look(tx: Transaction) -> Outlook:
    ready = _ready(tx)
    return Outlook(_orders(tx), ready, _with_room(tx) if ready else {})


def _orders(tx: Transaction) -> dict[str, str]:
    orders = defaultdict(list)
    for host_id, *order in tx.rows(
        """SELECT a.host_id, a.job_id, a.number, j.stop_requested, j.held
           FROM attempts a JOIN jobs j ON j.id = a.job_id
           WHERE a.status = 'running' AND (j.stop_requested = 1 OR j.held = 1)
           ORDER BY a.job_id"""
    ) + tx.rows("SELECT id, run FROM hosts WHERE draining_run = run"):
        orders[host_id].append(order)
    return {host_id: str(zlib.crc32(repr(given).encode())) for host_id, given in orders.items()}


def _ready(tx: Transaction) -> list[tuple[frozenset[str], list[int]]]:
    following = "SELECT min(needs) FROM jobs WHERE gate = 'open' AND needs > ?"
    first = """SELECT id FROM jobs WHERE gate = 'open' AND needs = ?
               ORDER BY priority DESC, id LIMIT ?"""
    ready, needs = [], ""
    while needs := tx.rows(following, needs)[0][0]:
        ready.append((_decoded(needs), [job_id for (job_id,) in tx.rows(first, needs, MOST_JOBS)]))
    return ready


def _with_room(tx: Transaction) -> dict[str, frozenset[str]]:
    """A host that has not said how many slots it has may have room."""
    rows = tx.rows(
        """SELECT id, offers FROM hosts h
           WHERE state = 'running' AND (draining_run IS NULL OR draining_run <> run)
           AND (slots = 0 OR slots > (
               SELECT count(*) FROM attempts WHERE host_id = h.id AND status = 'running'))"""
    )
    return {host_id: _decoded(offers) for host_id, offers in rows}
