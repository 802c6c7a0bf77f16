"""The supervisor's line to its courier, which is replaced if it dies or falls silent."""

import logging
import signal
from collections.abc import Callable

from executor.attempt.protocol import LeaseTerms
from executor.config.settings import Settings
from executor.model.exchange import Request
from executor.process.channel import Channel
from executor.process.clock import NEVER, now
from executor.process.fork import Fork
from executor.supervisor.courier.process import Courier, Doorbell, Undelivered
from executor.supervisor.loop import Loop

log = logging.getLogger(__name__)

SHORTEST_PATIENCE, LONGEST_PATIENCE = 1.5, 60.0
GOODBYE = 5.0


class CourierLine:
    """Each request gets exactly one answer: the courier's, or `Undelivered`."""

    def __init__(self, loop: Loop, settings: Settings, hear: Callable[[object], None]) -> None:
        self._loop, self._settings, self._hear = loop, settings, hear
        self._process: Fork | None = None
        self._sent_at: float | None = None
        self._silences = 0

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def send(self, request: Request) -> None:
        self._sent_at = now()
        try:
            (self._process or self._start()).channel.send(request)
        except OSError as error:
            self._answer(Undelivered(f"could not fork a courier: {error}"))

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings
        if self._process:
            self._process.channel.send(settings)

    def enforce(self) -> float:
        if self._sent_at is None or self._process is None:
            return NEVER
        # Doubled each time, so that work which is only slow, such as a migration, gets done.
        usual = min(
            max(LeaseTerms.of(self._settings).length / 6, SHORTEST_PATIENCE), LONGEST_PATIENCE
        )
        give_up = self._sent_at + usual * 2.0**self._silences
        if now() < give_up:
            return give_up
        self._silences += 1
        self._process.send_signal(signal.SIGKILL)
        self._lost("the courier fell silent")
        return now()

    def close(self) -> None:
        if process := self._process:
            process.channel.close()
            process.await_exit(GOODBYE)
            process.send_signal(signal.SIGKILL)
            process.reap()

    def _start(self) -> Fork:
        def main(channel: Channel) -> None:
            Courier(self._settings, channel).serve()

        process = self._process = Fork(main)
        self._loop.listen(process.channel, self._receive)
        self._loop.watch(process.pidfd, lambda: self._lost("the courier died"))
        return process

    def _receive(self, message: object) -> None:
        if isinstance(message, Doorbell):
            self._hear(message)
        else:
            self._silences = 0
            self._answer(message)

    def _answer(self, answer: object) -> None:
        self._sent_at = None
        self._hear(answer)

    def _lost(self, cause: str) -> None:
        assert self._process
        process, self._process = self._process, None
        self._loop.hang_up(process.channel)
        self._loop.forget(process.pidfd)
        process.reap()
        if self._sent_at is None:
            log.warning("%s; starting another", cause)
            self._hear(Doorbell())
        else:
            self._answer(Undelivered(cause))
