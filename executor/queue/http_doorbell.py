"""A doorbell that a server rings, by answering a long poll."""

import os
import random
import threading

import msgspec

from executor.model.errors import InputError
from executor.queue.http_line import Line
from executor.queue.http_messages import LONGEST_POLL, News, Poll
from executor.queue.protocol import QueueError

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0
SLACK = 5.0
INTRODUCTION = 0.5  # A poll that names no host is woken by everything, so give the host a moment.


class RemoteDoorbell:
    def __init__(self, line: Line, host_id: str | None) -> None:
        self.descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._line, self._host_id, self._cursor = line, host_id, ""
        self._introduced, self._closed = threading.Event(), threading.Event()
        self._ringing = threading.Lock()
        if host_id is None:
            self._poll(0)  # Takes the cursor, so that no later change is missed.
        threading.Thread(target=self._listen, daemon=True).start()

    def introduce(self, host_id: str) -> None:
        if host_id != self._host_id:
            self._host_id, self._cursor = host_id, ""
            self._introduced.set()

    def close(self) -> None:
        with self._ringing:
            self._closed.set()
            os.close(self.descriptor)

    def _listen(self) -> None:
        if self._host_id is None:
            self._introduced.wait(INTRODUCTION)
        pause = 0.0
        while not self._closed.wait(pause * random.uniform(0.5, 1)):
            # After an outage, ask without waiting: the host should hear at once that it is over.
            news = self._poll(0 if pause else LONGEST_POLL)
            if news and (news.ring or pause):
                self._ring()
            pause = 0.0 if news else min(max(2 * pause, FIRST_PAUSE), LONGEST_PAUSE)

    def _poll(self, wait: float) -> News | None:
        """A failure is left for the host's next exchange to meet and report."""
        body = msgspec.json.encode(Poll(self._host_id, self._cursor, wait))
        try:
            news = msgspec.json.decode(self._line.call("/news", body, wait + SLACK), type=News)
        except (QueueError, InputError, msgspec.DecodeError):
            return None
        self._cursor = news.cursor
        return news

    def _ring(self) -> None:
        with self._ringing:
            if not self._closed.is_set():
                os.eventfd_write(self.descriptor, 1)
