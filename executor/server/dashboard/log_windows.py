"""A window is as much of a log as one page reads, so that a log's size never slows a page.

Windows begin and end at whole lines where they can, and at whole characters where a line is longer
than a window. The window after one begins where that ends, and the one before ends where it begins.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from executor.client.logs import log_parts
from executor.config.home import Home
from executor.model.outcome import AttemptRecord, Classification
from executor.queue.store import logs
from executor.queue.store.store import Store


class Reach(NamedTuple):
    """Limits a window."""

    size: int
    lines: int


class Chunk(NamedTuple):
    """Holds a part of a window, and its offset in the log."""

    offset: int
    text: str


@dataclass(frozen=True)
class Window:
    """Holds the bytes from `start` on, of a log that has `size` bytes so far."""

    data: bytes
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    @property
    def is_behind(self) -> bool:
        """Says whether the log already has more."""
        return self.end < self.size

    @property
    def settled(self) -> int:
        """Returns the offset from which to read on: that of a last line which may yet grow."""
        return self.end if self.is_behind else self.start + self.data.rfind(b"\n") + 1

    def chunks(self, marked: int | None = None) -> list[Chunk]:
        """Splits the text before an unfinished line, and around the line at `marked`."""
        cuts = {0, self.settled - self.start, len(self.data)}
        if marked is not None and self.start <= marked < self.end:
            at = marked - self.start
            cuts |= {at, self.data.find(b"\n", at) + 1}
        return [
            Chunk(self.start + start, self.data[start:end].decode(errors="replace"))
            for start, end in pairwise(sorted(cuts))
        ]


class Log:
    """Reads windows of one attempt's log, as it is now."""

    def __init__(self, store: Store, home: Home, attempt: AttemptRecord) -> None:
        self._store, self._attempt = store, (attempt.job_id, attempt.number)
        outcome = attempt.outcome
        with store.transaction(write=False) as tx:
            # An attempt that was lost before it began never had a log.
            had_one = outcome and (
                outcome.classification is not Classification.LOST or outcome.evidence.phases
            )
            size = logs.size_of(tx, home, *self._attempt)
            self.is_gone = bool(had_one or size) and logs.is_gone(tx, home, *self._attempt)
        self.size = 0 if self.is_gone else size

    def after(self, start: int, reach: Reach) -> Window:
        """Returns the window that begins at an offset."""
        start = min(start, self.size)
        data = self._read(start, start + reach.size + 1)
        if len(data) > reach.size:
            data = data[: data.rfind(b"\n", 0, reach.size) + 1 or _character_at(data, reach.size)]
        parts = data.split(b"\n", reach.lines)
        unread = len(parts[-1]) if len(parts) > reach.lines else 0
        return Window(data[: len(data) - unread], start, self.size)

    def before(self, end: int | None, reach: Reach) -> Window:
        """Returns the window that ends at an offset, or else at the log's end."""
        end = self.size if end is None else min(end, self.size)
        data = self._read(max(0, end - reach.size - 1), end)
        if len(data) > reach.size:
            data = data[data.find(b"\n", 0, -1) + 1 or _character_at(data, 4) :]
        parts = data[:-1].rsplit(b"\n", reach.lines)
        data = data[len(parts[0]) + 1 if len(parts) > reach.lines else 0 :]
        return Window(data, end - len(data), self.size)

    def end_of_last_line(self, holding: bytes, start: int, end: int) -> int | None:
        """Returns where the last line that holds these bytes ends, between two offsets."""
        data = self._read(start := max(0, start), end)
        at = data.rfind(holding)
        return None if at < 0 else start + (data.find(b"\n", at) + 1 or len(data))

    def _read(self, start: int, end: int) -> bytes:
        wanted, data = min(end, self.size) - start, b""
        parts = log_parts(self._store, *self._attempt, start)
        while len(data) < wanted and (part := next(parts, None)):
            data += part
        return data[:wanted]


def _character_at(data: bytes, offset: int) -> int:
    """Returns the start of the UTF-8 character that lies at an offset."""
    starts = (at for at in range(offset, offset - 4, -1) if data[at] & 0xC0 != 0x80)
    return next(starts, offset)
