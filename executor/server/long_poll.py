"""Hosts wait for news in long polls.

One look at the queue serves all the waiting hosts, and one ready job wakes only one of them. A poll
carries a cursor from its last answer, so a host hears of each change to its orders once.
"""

import asyncio
import os
import secrets
import time
from asyncio import FIRST_COMPLETED
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.concurrency import run_in_threadpool

from executor.model.job import lacking
from executor.queue.db.sqlite import QueueLost
from executor.queue.http.messages import News
from executor.queue.protocol import QueueError
from executor.queue.store import read
from executor.queue.store.store import Store

NO_ORDERS = "quiet"  # The cursor of a host that has no cancel, hold or drain to hear of.
LOOK_EVERY = 1.0  # Not all that makes a job ready rings the bell.
LEAST_PAUSE = 0.05
TIME_TO_CLAIM = 1.0  # For a host that was woken for a job, before the next host is woken.


@dataclass(eq=False)
class _Waiter:
    host_id: str | None
    cursor: str
    answer: asyncio.Future[News]


class LongPolls:
    """Holds the open polls of one server, and answers those that have news."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: dict[_Waiter, None] = {}  # The longest waiting first.
        self._offered: dict[int, float] = {}  # By job, when a host was last woken for it.
        self._last_change = secrets.token_hex(8)
        self._look_now = asyncio.Event()
        self._closed = False
        self._has_unoffered = False  # There may be a job for the next host that comes to wait.

    async def wait(
        self,
        host_id: str | None,
        cursor: str,
        seconds: float,
        hung_up: Callable[[], Awaitable[object]],
    ) -> News:
        """Waits until there is news for this host, the time is up, or the caller hangs up."""
        if host_id is None and cursor != self._last_change:
            return News(bool(cursor), self._last_change)
        cursor = cursor or NO_ORDERS
        if self._closed or not seconds:
            return News(False, cursor)
        waiter = _Waiter(host_id, cursor, asyncio.get_running_loop().create_future())
        self._waiters[waiter] = None
        if self._has_unoffered:
            self._look_now.set()
        gone: asyncio.Future[Any] = asyncio.ensure_future(hung_up())
        try:
            await asyncio.wait([waiter.answer, gone], timeout=seconds, return_when=FIRST_COMPLETED)
        finally:
            gone.cancel()
            self._waiters.pop(waiter, None)
        return waiter.answer.result() if waiter.answer.done() else News(False, cursor)

    async def watch(self, bell: int) -> None:
        """Looks at the queue whenever its doorbell rings, and every second, until cancelled."""
        loop = asyncio.get_running_loop()
        loop.add_reader(bell, self._hear, bell)
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._look_now.wait(), LOOK_EVERY)
                self._look_now.clear()
                if self._waiters:
                    with suppress(QueueError, QueueLost):
                        self._wake(await run_in_threadpool(self._store.read, read.pending))
                    await asyncio.sleep(LEAST_PAUSE)
        finally:
            loop.remove_reader(bell)

    def close(self) -> None:
        """Answers every open poll, so that the server can shut down at once."""
        self._closed = True
        for waiter in list(self._waiters):
            self._answer(waiter, News(False, waiter.cursor))

    def _hear(self, bell: int) -> None:
        with suppress(BlockingIOError):
            os.read(bell, 65536)
        self._last_change, self._has_unoffered = secrets.token_hex(8), True
        self._look_now.set()
        for waiter in [each for each in self._waiters if each.host_id is None]:
            self._answer(waiter, News(True, self._last_change))

    def _wake(self, pending: read.Pending) -> None:
        for waiter in list(self._waiters):
            cursor = pending.orders.get(waiter.host_id or "", NO_ORDERS)
            if waiter.host_id and cursor != waiter.cursor:
                self._answer(waiter, News(True, cursor))
        since = time.monotonic() - TIME_TO_CLAIM
        self._offered = {job_id: at for job_id, at in self._offered.items() if at > since}
        self._has_unoffered = False
        for needs, job_ids in pending.ready:
            self._offer(needs, job_ids, pending.with_room)

    def _offer(
        self, needs: frozenset[str], job_ids: list[int], with_room: dict[str, frozenset[str]]
    ) -> None:
        """Wakes one host for each of these jobs that has not just been offered."""
        fresh = [job_id for job_id in job_ids if job_id not in self._offered]
        free = [waiter for waiter in self._waiters if waiter.host_id in with_room]
        able = [waiter for waiter in free if not lacking(needs, with_room[waiter.host_id or ""])]
        # A host probes for an agent only once it hears that a job needs it, so always wake one.
        woken = able or free[:1]
        for waiter, _ in zip(woken, fresh, strict=False):
            self._answer(waiter, News(True, waiter.cursor))
        if woken:
            self._offered |= dict.fromkeys(fresh, time.monotonic())
        elif fresh:
            self._has_unoffered = True

    def _answer(self, waiter: _Waiter, news: News) -> None:
        del self._waiters[waiter]
        waiter.answer.set_result(news)
