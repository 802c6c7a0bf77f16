"""A FIFO by which any process on this host wakes the one that waits for jobs."""

import os
from contextlib import suppress
from pathlib import Path

# Both sides open both ends: the listener never meets EOF, nor a ringer ENXIO or SIGPIPE.
BOTH_ENDS = os.O_RDWR | os.O_NONBLOCK


class Doorbell:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._listener: int | None = None

    def ring(self) -> None:
        # A missing FIFO has no listener, and a full one has already been rung.
        with suppress(OSError):
            descriptor = os.open(self._path, BOTH_ENDS)
            try:
                os.write(descriptor, b"\0")
            finally:
                os.close(descriptor)

    def listen(self) -> int:
        if self._listener is None:
            if self._path.is_file():  # As a backup may restore it. It would always be readable.
                self._path.unlink(missing_ok=True)
            with suppress(FileExistsError):
                os.mkfifo(self._path, 0o600)
            self._listener = os.open(self._path, BOTH_ENDS)
        return self._listener

    def close(self) -> None:
        if self._listener is not None:
            os.close(self._listener)
            self._listener = None
