"""Children forked ahead of their claims. Each runs one attempt, and none is used twice.

A claim then starts without waiting for a fork. And a fork makes the supervisor copy every page
that it next writes, so under load it forks several in a row and pays that once.
"""

import signal
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from executor import jobs
from executor.config.settings import Settings
from executor.model.exchange import Claim
from executor.model.job import Job
from executor.process.channel import Channel
from executor.process.clock import NEVER, now
from executor.process.fork import Fork
from executor.secrets.known import secrets_in_settings
from executor.supervisor.loop import Loop

LARGEST_BATCH = 8
BRISK = 0.02  # Seconds between claims, on average, below which batches grow.
SURPLUS_LASTS = 1.0

Main = Callable[[Settings, Channel], None]


class Spares:
    def __init__(self, loop: Loop, main: Main) -> None:
        self._loop, self._main = loop, main
        self._waiting: deque[Fork] = deque()
        self._settings: Settings | None = None  # What those that wait were forked with.
        self._modules = 0
        self._batch, self._forked_at = 1, -NEVER

    @property
    def pids(self) -> list[int]:
        return [spare.pid for spare in self._waiting]

    def assign(self, claim: Claim, settings: Settings, claimed_at: float) -> Fork:
        self._prepare_for(claim.job, settings)
        while self._waiting and self._waiting[0].await_exit(0):
            self._drop(self._waiting[0])
        if not self._waiting:
            self._fork(settings)
        spare = self._waiting.popleft()
        self._loop.forget(spare.pidfd)
        spare.send_signal(signal.SIGCONT)
        spare.channel.send((claim, claimed_at))
        return spare

    def step(self, settings: Settings | None) -> float:
        """None where no claim is expected. Gives the time at which to look again."""
        if settings and not self._waiting and now() > self._forked_at + BRISK / LARGEST_BATCH:
            self._refill(settings)
        surplus_until = self._forked_at + SURPLUS_LASTS
        if not settings or now() >= surplus_until:
            self.dismiss(keep=bool(settings))
        return surplus_until if len(self._waiting) > 1 else NEVER

    def dismiss(self, keep: int = 0) -> None:
        while len(self._waiting) > keep:
            self._drop(self._waiting[-1])

    def _refill(self, settings: Settings) -> None:
        was_brisk = now() - self._forked_at < BRISK * self._batch
        self._batch = min(2 * self._batch, LARGEST_BATCH) if was_brisk else 1
        self._prepare_for(Job(type=jobs.implied_type(())), settings)
        with suppress(OSError):  # A claim that finds no spare tries again, and says why not.
            for _ in range(self._batch):
                self._fork(settings)

    def _prepare_for(self, job: Job, settings: Settings) -> None:
        """What every child would work out or import for itself is done once, here."""
        jobs.load(job)
        secrets_in_settings(settings)
        if settings is not self._settings or len(sys.modules) != self._modules:
            self.dismiss()
            self._settings, self._modules = settings, len(sys.modules)

    def _fork(self, settings: Settings) -> None:
        self._forked_at = now()
        spare = Fork(partial(self._main, settings))
        self._modules = len(sys.modules)
        self._waiting.append(spare)
        self._loop.watch(spare.pidfd, partial(self._drop, spare))

    def _drop(self, spare: Fork) -> None:
        self._waiting.remove(spare)
        self._loop.forget(spare.pidfd)
        spare.send_signal(signal.SIGKILL)
        spare.reap()
