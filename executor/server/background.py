"""A server does this work for the queue even when no host is asking."""

import asyncio
import logging
from collections.abc import Callable

from starlette.concurrency import run_in_threadpool

from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.queue.protocol import QueueError
from executor.queue.store import gates, logs, report
from executor.queue.store.store import Store

log = logging.getLogger("executor.server")

BATCH = 500


async def repeat(chore: Callable[[], None], pause: float) -> None:
    """Runs a chore again and again, with a pause between. A lasting failure is logged once."""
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


def apply_deadlines(store: Store, settings: Settings) -> None:
    """Ends the leases that have run out and the delays that are over."""
    with store.transaction(write=True) as tx:
        report.expire_leases(tx, settings.retry_delay)
        gates.open_due(tx)


def apply_retention(store: Store, settings: Settings) -> None:
    """Deletes the logs and jobs that are older than the settings keep."""
    with store.transaction(write=True, alone=False) as tx:
        logs.expire(tx, settings.keep_logs)
    last = 0
    while batch := store.expired(settings.keep_jobs, after=last, limit=BATCH):
        store.forget(batch, settings.keep_jobs)
        last = batch[-1]
