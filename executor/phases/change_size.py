"""This module counts the files and lines of a patch as git prints it, however large it is."""

from executor.model.evidence import ChangeSize

FILE = b"diff --git "


class ChangeCounter:
    """Takes a patch in pieces of any size."""

    def __init__(self) -> None:
        self._files = self._added = self._removed = 0
        self._in_hunk = False  # Only there does a leading `+` or `-` mark a changed line.
        self._unfinished = b""  # The start of a line whose end is yet to come.

    @property
    def size(self) -> ChangeSize:
        return ChangeSize(self._files, self._added, self._removed)

    def write(self, data: bytes) -> None:
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[: len(FILE)]
        for line in lines:
            if line.startswith(FILE):
                self._files, self._in_hunk = self._files + 1, False
            elif not self._in_hunk:
                self._in_hunk = line.startswith(b"@@")
            elif line.startswith(b"+"):
                self._added += 1
            elif line.startswith(b"-"):
                self._removed += 1
