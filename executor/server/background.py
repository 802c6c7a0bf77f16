"""What the queue needs done even when no host is asking."""

import asyncio
import logging
from collections.abc import Callable, Coroutine

from starlette.concurrency import run_in_threadpool

from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.monitoring.notifier import Herald
from executor.process.clock import now
from executor.queue.protocol import QueueError
from executor.queue.store import gates, logs, report
from executor.queue.store.store import Store

log = logging.getLogger("executor.server")

BATCH = 500
TIME_TO_NOTIFY = 3.0  # At exit.


async def repeat(chore: Callable[[], None], pause: float) -> None:
    """A lasting failure is logged once."""
    failing = False
    while True:
        try:
            await run_in_threadpool(chore)
            failing = False
        except (QueueError, InputError) as error:
            if not failing:
                log.warning("%s", error)
            failing = True
        await asyncio.sleep(pause)


def notify(store: Store, settings: Settings) -> Coroutine[None, None, None]:
    """Begins at the call, so that no job that the first request ends counts as history."""
    herald = Herald(store, settings.notify) if settings.notify else None

    async def until_cancelled() -> None:
        try:
            await asyncio.Future()
        finally:
            if herald:
                await run_in_threadpool(herald.close, now() + TIME_TO_NOTIFY)

    return until_cancelled()


def pass_time(store: Store, settings: Settings) -> None:
    with store.transaction(write=True) as tx:
        report.expire_leases(tx, settings.retry_delay)
        gates.open_due(tx)


def forget_the_old(store: Store, settings: Settings) -> None:
    with store.transaction(write=True, alone=False) as tx:
        logs.expire(tx, settings.keep_logs)
    last = 0
    while batch := store.expired(settings.keep_jobs, after=last, limit=BATCH):
        store.forget(batch, settings.keep_jobs)
        last = batch[-1]
