"""An attempt's log holds the output of its programs, redacted and capped in size.

Output beyond the cap loses its middle, so the log keeps both ends. A log that cannot be written, as
on a full disk, never fails the attempt.
"""

import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from executor.secrets.redactor import Redactor, Stream

LONGEST_ASIDE = 2**16
LONGEST_TAIL = 2**20
LONGEST_GAP_NOTE = 64  # Room for the line that says how much was left out.


class Tail:
    """Keeps the last `size` bytes of a stream. `total` counts all that was written."""

    def __init__(self, size: int) -> None:
        self.total = 0
        self._size = size
        self._held = 0
        self._chunks: deque[bytes] = deque()

    def write(self, data: bytes) -> None:
        self.total += len(data)
        self._held += len(data)
        self._chunks.append(data)
        while self._chunks and self._held - len(self._chunks[0]) >= self._size:
            self._held -= len(self._chunks.popleft())

    def __bytes__(self) -> bytes:
        return b"".join(self._chunks)[max(0, self._held - self._size) :]

    def __str__(self) -> str:
        return bytes(self).decode(errors="replace").replace("\0", "")


class AttemptLog:
    """Writes one attempt's log file.

    `write` takes a program's output. `aside` takes a second stream of it, whose lines are put
    between those of the first. The file only ever grows, so it can be followed; output beyond the
    cap is kept in memory, and its tail joins the file when the log closes.
    """

    def __init__(self, path: Path, max_size: int, secrets: Redactor) -> None:
        self._secrets = secrets
        self._streams: list[Stream] = []
        self.write, self.aside = self.stream(), self.stream(aside=True)
        self._tail = Tail(tail_size := min(LONGEST_TAIL, max_size // 2))
        self._room = max(0, max_size - tail_size - LONGEST_GAP_NOTE)
        self._at_line_start = True
        self._held = b""
        self._size = 0  # Of the file.
        self._path = path
        self._fd: int | None = None
        with suppress(OSError):
            self._fd = _create(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end_streams()
        held, self._held = self._held, b""
        self._write(held)
        tail = bytes(self._tail)
        if dropped := self._tail.total - len(tail):
            self._append(f"\n[executor] {dropped} bytes are left out here\n".encode())
        self._append(tail)
        if self._fd is not None:
            with suppress(OSError):
                _restore_if_deleted(self._fd, self._path)
            os.close(self._fd)
            self._fd = None

    def stream(self, tail: Tail | None = None, *, aside: bool = False) -> Callable[[bytes], None]:
        """Returns a function that logs one stream of output, and copies it to `tail`.

        Each stream is redacted by itself and before anything is cut, so neither another stream nor
        the cap can split a secret.
        """
        put = self._aside if aside else self._write

        def output(data: bytes) -> None:
            put(data)
            if tail:
                tail.write(data)

        self._streams.append(stream := self._secrets.stream(output))
        return stream.write

    def copy_to(self, tail: Tail) -> Callable[[bytes], None]:
        """Returns a function that redacts one stream of output into `tail`, and logs nothing."""
        self._streams.append(stream := self._secrets.stream(tail.write))
        return stream.write

    def end_streams(self) -> None:
        """Logs what redaction held back. Once a program is gone, that cannot become a secret."""
        for stream in self._streams:
            stream.finish()

    @property
    def offset(self) -> int | None:
        """Returns where in the file the next output will lie, or None if it is past the cap."""
        return self._size if self._room and self._fd is not None else None

    def read_back(self, start: int, most: int) -> tuple[int, bytes]:
        """Returns the last `most` bytes in the file that lie after `start`, and their offset."""
        start = max(start, self._size - most)
        with suppress(OSError):
            return start, b"" if self._fd is None else os.pread(self._fd, most, start)
        return start, b""

    def note(self, text: str) -> None:
        """Adds a line of the executor's own among the output."""
        start = "" if self._at_line_start else "\n"
        self._write(f"{start}[executor] {self._secrets.redact(text)}\n".encode(errors="replace"))

    def _write(self, data: bytes) -> None:
        if not data:
            return
        self._at_line_start = data.endswith(b"\n")
        if self._room:
            head, data = data[: self._room], data[self._room :]
            self._room -= len(head)
            self._append(head)
        if data:
            self._tail.write(data)
        if self._held:
            self._release_aside()

    def _aside(self, data: bytes) -> None:
        """Holds a second stream's output until the first one's line ends, or too much is held."""
        self._held += data
        if len(self._held) > LONGEST_ASIDE:
            self._held += b"\n"
            self._at_line_start = True
        self._release_aside()

    def _release_aside(self) -> None:
        if self._at_line_start and (end := self._held.rfind(b"\n") + 1):
            lines, self._held = self._held[:end], self._held[end:]
            self._write(lines)

    def _append(self, data: bytes) -> None:
        with suppress(OSError):
            while data and self._fd is not None:
                written = os.write(self._fd, data)
                data, self._size = data[written:], self._size + written


def _restore_if_deleted(fd: int, path: Path) -> None:
    if not os.fstat(fd).st_nlink:
        with open(_create(path), "wb") as copy:
            while block := os.pread(fd, LONGEST_TAIL, copy.tell()):
                copy.write(block)


def make_way(path: Path) -> None:
    """Moves aside the log of an earlier queue in this home, whose ids also began at 1."""
    path.rename(f"{path}.{time.time_ns()}")


def _create(path: Path) -> int:
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND
    try:
        return os.open(path, flags, 0o600)
    except FileNotFoundError:
        path.parent.mkdir(exist_ok=True)
    except FileExistsError:
        make_way(path)
    return os.open(path, flags, 0o600)
