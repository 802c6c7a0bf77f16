"""Signal handlers only take a note and wake the loop."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress


class SignalInbox:
    def __init__(self, numbers: Iterable[signal.Signals]) -> None:
        self.fd, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._received: set[int] = set()
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, self._note)
        # A forked child starts with signals blocked, so that none is lost before this point.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def take(self) -> set[int]:
        with suppress(BlockingIOError):
            os.read(self.fd, 65536)
        received, self._received = self._received, set()
        return received

    def _note(self, number: int, _frame: object) -> None:
        self._received.add(number)
