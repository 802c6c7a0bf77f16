"""The termination controller: SIGTERM, a grace period, SIGKILL."""

import signal
from collections.abc import Callable

from executor.process.clock import NEVER, now


class Termination:
    """However many causes ask, the process gets one SIGTERM and there is one timer."""

    def __init__(self, send: Callable[[signal.Signals], None]) -> None:
        self.requested = False
        self.kill_at = NEVER
        self._send: Callable[[signal.Signals], None] | None = send

    @property
    def due(self) -> float:
        return self.kill_at if self._send else NEVER

    def request(self, kill_at: float) -> None:
        """A later request can bring the SIGKILL forward, never put it off."""
        self.kill_at = min(self.kill_at, kill_at)
        if self._send and not self.requested:
            self.requested = True
            self._send(signal.SIGTERM)

    def enforce(self) -> None:
        if self._send and now() >= self.kill_at:
            send, self._send = self._send, None
            send(signal.SIGKILL)

    def release(self) -> None:
        """The process was reaped, so its pid may be someone else's."""
        self._send = None
