"""Where hosts wait for news. One look at the queue serves all, and one job wakes one host.

One look at the queue, from which a server decides which waiting hosts to wake.
"""

import asyncio
import os
import secrets
import time
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from starlette.concurrency import run_in_threadpool

from executor.model.job import lacking
from executor.queue.db.protocol import Transaction
from executor.queue.http.messages import News
from executor.queue.protocol import QueueError
from executor.queue.store.columns import decode_needs
from executor.queue.store.store import Store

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


LOOK_EVERY = 1.0  # Not all that makes a job ready rings the bell.
LEAST_PAUSE = 0.05
PATIENCE = 1.0  # With a host that was woken for a job, before the next is.


@dataclass(eq=False)
class _Waiter:
    host_id: str | None
    cursor: str
    answer: asyncio.Future[News]


class WaitingRoom:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: dict[_Waiter, None] = {}  # The longest waiting first.
        self._offered: dict[int, float] = {}
        self._last_change = secrets.token_hex(8)
        self._look_now = asyncio.Event()
        self._closed = self._unheard = False

    async def wait(
        self,
        host_id: str | None,
        cursor: str,
        seconds: float,
        hung_up: Callable[[], Awaitable[object]],
    ) -> News:
        if host_id is None and cursor != self._last_change:
            return News(bool(cursor), self._last_change)
        cursor = cursor or QUIET
        if self._closed or not seconds:
            return News(False, cursor)
        waiter = _Waiter(host_id, cursor, asyncio.get_running_loop().create_future())
        self._waiters[waiter] = None
        if self._unheard:
            self._look_now.set()
        gone: asyncio.Future[Any] = asyncio.ensure_future(hung_up())
        try:
            await asyncio.wait(
                [waiter.answer, gone], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            gone.cancel()
            self._waiters.pop(waiter, None)
        return waiter.answer.result() if waiter.answer.done() else News(False, cursor)

    async def attend(self, bell: int) -> None:
        loop = asyncio.get_running_loop()
        loop.add_reader(bell, self._hear, bell)
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._look_now.wait(), LOOK_EVERY)
                self._look_now.clear()
                if self._waiters:
                    with suppress(QueueError):
                        self._wake(await run_in_threadpool(self._look))
                    await asyncio.sleep(LEAST_PAUSE)
        finally:
            loop.remove_reader(bell)

    def close(self) -> None:
        self._closed = True
        for waiter in list(self._waiters):
            self._answer(waiter, News(False, waiter.cursor))

    def _hear(self, bell: int) -> None:
        with suppress(BlockingIOError):
            os.read(bell, 65536)
        self._last_change, self._unheard = secrets.token_hex(8), True
        self._look_now.set()
        for waiter in [each for each in self._waiters if each.host_id is None]:
            self._answer(waiter, News(True, self._last_change))

    def _look(self) -> Outlook:
        with self._store.transaction(write=False) as tx:
            return look(tx)

    def _wake(self, outlook: Outlook) -> None:
        for waiter in list(self._waiters):
            if (
                waiter.host_id
                and (now := outlook.orders.get(waiter.host_id, QUIET)) != waiter.cursor
            ):
                self._answer(waiter, News(True, now))
        since = time.monotonic() - PATIENCE
        self._offered = {job_id: at for job_id, at in self._offered.items() if at > since}
        self._unheard = False
        for needs, job_ids in outlook.ready:
            self._offer(needs, job_ids, outlook.with_room)

    def _offer(
        self, needs: frozenset[str], job_ids: list[int], with_room: dict[str, frozenset[str]]
    ) -> None:
        fresh = [job_id for job_id in job_ids if job_id not in self._offered]
        free = [waiter for waiter in self._waiters if waiter.host_id in with_room]
        able = [waiter for waiter in free if not lacking(needs, with_room[waiter.host_id or ""])]
        # A host looks for an agent only once it has heard that a job needs it. So one is told.
        woken = able or free[:1]
        for waiter, _ in zip(woken, fresh, strict=False):
            self._answer(waiter, News(True, waiter.cursor))
        if woken:
            self._offered |= dict.fromkeys(fresh, time.monotonic())
        elif fresh:
            self._unheard = True

    def _answer(self, waiter: _Waiter, news: News) -> None:
        del self._waiters[waiter]
        waiter.answer.set_result(news)
