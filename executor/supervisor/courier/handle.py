"""This module is the supervisor's handle on its courier, which it replaces if that fails."""

import logging
from collections.abc import Callable

from executor.attempt.protocol import LeaseTerms
from executor.config.settings import Settings
from executor.model.exchange import Request
from executor.process.clock import NEVER, now
from executor.process.fork import Fork
from executor.supervisor.courier import messages
from executor.supervisor.courier.process import Courier
from executor.supervisor.loop import Loop

log = logging.getLogger(__name__)

SHORTEST_TIMEOUT, LONGEST_TIMEOUT = 1.5, 60.0  # For an answer, before any doubling.
EXIT_TIMEOUT = 5.0


class CourierHandle:
    """Sends requests. Each gets exactly one answer: the courier's, or `Undelivered`."""

    def __init__(self, loop: Loop, settings: Settings, hear: Callable[[object], None]) -> None:
        self._loop, self._settings, self._hear = loop, settings, hear
        self._process: Fork | None = None
        self._sent_at: float | None = None  # Of the request that awaits its answer.
        self._timeouts = 0  # In a row.
        self.holds: set[str] = set()  # The tokens of the reports that the courier has been given.

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def send(self, request: Request) -> None:
        """Sends a request, forking a courier first if there is none."""
        self._sent_at = now()
        try:
            (self._process or self._start()).channel.send(messages.Exchange(request))
            self.holds.update(report.lease.token for report in request.reports)
        except OSError as error:
            self._answer(messages.Undelivered(f"could not fork a courier: {error}"))

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings
        if self._process:
            self._process.channel.send(messages.Reconfigure.of(settings))

    def step(self) -> float:
        """Kills a courier whose answer is overdue. Returns the time at which to call this again."""
        if self._sent_at is None or self._process is None:
            return NEVER
        lease = LeaseTerms.of(self._settings).length
        timeout = min(max(lease / 6, SHORTEST_TIMEOUT), LONGEST_TIMEOUT)
        # It doubles each time, so that work which is only slow, such as a migration, gets done.
        give_up = self._sent_at + timeout * 2.0**self._timeouts
        if now() < give_up:
            return give_up
        self._timeouts += 1
        self._loop.discard(self._process)
        self._lost("the courier fell silent")
        return now()

    def close(self) -> None:
        """Hangs up, and gives the courier a moment to tell the queue that the host has stopped."""
        if self._process:
            self._process.channel.close()
            self._process.await_exit(EXIT_TIMEOUT)

    def _start(self) -> Fork:
        self._process = Fork(
            lambda line: Courier(self._settings, line).serve(), messages.courier_channel
        )
        self._loop.listen(self._process.channel, self._receive)
        self._loop.on_exit(self._process, lambda _status: self._lost("the courier died"))
        return self._process

    def _receive(self, message: object) -> None:
        if isinstance(message, messages.Doorbell):
            self._hear(message)
        else:
            self._timeouts = 0
            self._answer(message)

    def _answer(self, answer: object) -> None:
        self._sent_at = None
        self._hear(answer)

    def _lost(self, cause: str) -> None:
        self._process = None
        self.holds.clear()
        if self._sent_at is None:
            log.warning("%s; starting another", cause)
            self._hear(messages.Doorbell())
        else:
            self._answer(messages.Undelivered(cause))
