"""This module reads git's patch for a page: file by file, and only the lines that are shown.

A library that checks each hunk will not do: a stored patch may be cut, and redaction may have
joined its lines. It would also read all of 16 MiB to show one page.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from executor.model.outcome import CUT
from executor.server.dashboard.log_windows import Reach

FILES_ON_A_PAGE = 50
PAGE_REACH = Reach(size=128 * 2**10, lines=1500)
MOST_LINES_AMONG_OTHERS = 400
LONGEST_LINE = 4000
HUNK = re.compile(rb"@@ -(\d{1,10})(?:,\d+)? \+(\d{1,10})")
KINDS = {b"+": "add", b"-": "del", b"@": "gap", b"\\": "remark"}


@dataclass
class Line:
    """Holds a line without its sign. `changed` is the span that differs from its counterpart."""

    kind: str  # One of KINDS, or "same".
    text: str
    old: int | None = None
    new: int | None = None
    hidden: int = 0  # Bytes of a very long line.
    changed: tuple[int, int] | None = None


class Excerpt(NamedTuple):
    """Holds some lines of a file's hunks, and the offsets of those before and after them."""

    lines: list[Line]
    start: int
    more: int | None


class File:
    """Reads one file's part of a patch. Only what precedes the first hunk is a header."""

    def __init__(self, number: int, part: bytes) -> None:
        self.number = number
        header, found, rest = part.partition(b"\n@@ ")
        self._header, self._hunks = header.split(b"\n"), found + rest  # Each line follows a "\n".

    @property
    def path(self) -> str:
        # Unless the file was renamed, the first line names it twice.
        first = self._header[0]
        return self._field(b"rename to ") or _unquoted(first[len(first) // 2 + 1 :])[2:]

    @property
    def former_path(self) -> str | None:
        return self._field(b"rename from ")

    @property
    def remarks(self) -> list[str]:
        """Lists what the header says of the file, besides its name."""
        old, new = self._field(b"old mode "), self._field(b"new mode ")
        made = self._field(b"new file mode ")
        found = {
            "new": made,
            "deleted": self._field(b"deleted file mode "),
            "executable": made == "100755",
            "symbolic link": made == "120000",
            f"mode {old} → {new}": old,
            "binary": self._field(b"Binary files "),
        }
        return [remark for remark, holds in found.items() if holds]

    @cached_property
    def added(self) -> int:
        return self._hunks.count(b"\n+")

    @cached_property
    def removed(self) -> int:
        return self._hunks.count(b"\n-")

    def excerpt(self, offset: int, reach: Reach) -> Excerpt:
        """Returns the lines from an offset on, as many as are within reach."""
        hunks = self._hunks
        at = start = (
            max(hunks.rfind(b"\n", 0, offset + 1), 0) if offset < len(hunks) else len(hunks)
        )
        old, new = self._numbers_at(start)
        lines: list[Line] = []
        while at < len(hunks) and len(lines) < reach.lines and at - start < reach.size:
            end = found if (found := hunks.find(b"\n", at + 1)) >= 0 else len(hunks)
            raw = hunks[at + 1 : min(end, at + 2 + LONGEST_LINE)]
            kind = KINDS.get(raw[:1], "same")
            text = (raw if kind == "gap" else raw[1:]).decode(errors="replace")
            lines.append(line := Line(kind, text, hidden=end - at - 1 - len(raw)))
            if hunk := HUNK.match(raw):
                old, new = int(hunk[1]), int(hunk[2])
            if kind in ("same", "del"):
                line.old, old = old, old + 1
            if kind in ("same", "add"):
                line.new, new = new, new + 1
            at = end
        _mark_changes(lines)
        return Excerpt(lines, start, at if at < len(hunks) else None)

    def _numbers_at(self, offset: int) -> tuple[int, int]:
        """Returns the old and the new number of the line at an offset."""
        begins = self._hunks.rfind(b"\n@@ ", 0, offset)
        if begins < 0 or not (hunk := HUNK.match(self._hunks, begins + 1)):
            return 0, 0
        same, gone, come = (self._hunks.count(s, begins, offset) for s in (b"\n ", b"\n-", b"\n+"))
        return int(hunk[1]) + same + gone, int(hunk[2]) + same + come

    def _field(self, name: bytes) -> str | None:
        values = (line.removeprefix(name) for line in self._header[1:] if line.startswith(name))
        return next(map(_unquoted, values), None)


class Diff:
    """Holds a patch, split into its files."""

    def __init__(self, patch: bytes) -> None:
        self.is_cut = patch.endswith(f"\n{CUT}".encode())
        self._parts = patch.split(b"\ndiff --git ") if patch else []
        if self._parts:
            self._parts[0] = self._parts[0].removeprefix(b"diff --git ")
            self._parts[-1] = self._parts[-1].removesuffix(CUT.encode()).removesuffix(b"\n")

    def __len__(self) -> int:
        return len(self._parts)

    def file(self, number: int) -> File:
        """Returns a file by its place in the patch, which counts from 1."""
        return File(number, self._parts[number - 1])

    def matching(self, words: str) -> list[int]:
        """Returns the numbers of the files whose old or new path holds these words."""
        if not (wanted := words.casefold()):
            return list(range(1, len(self) + 1))
        firsts = (part[: max(part.find(b"\n"), 0) or len(part)] for part in self._parts)
        return [n for n, line in enumerate(firsts, 1) if wanted in _unquoted(line).casefold()]

    def page(self, numbers: list[int]) -> Iterator[tuple[File, Excerpt]]:
        """Yields files with their first lines. Once the page is full, the rest come with none."""
        size, lines = PAGE_REACH
        for file in map(self.file, numbers[:FILES_ON_A_PAGE]):
            excerpt = file.excerpt(0, Reach(size, min(lines, MOST_LINES_AMONG_OTHERS)))
            size -= sum(len(line.text) for line in excerpt.lines)
            lines -= len(excerpt.lines)
            yield file, excerpt


def _unquoted(name: bytes) -> str:
    """Reads a path, which git writes as a C string if it has unusual characters."""
    if b'"' in name:
        with suppress(UnicodeError):
            name = name.removeprefix(b'"').removesuffix(b'"').decode("unicode_escape").encode("l1")
    return name.decode(errors="replace")


def _mark_changes(lines: list[Line]) -> None:
    """Marks what differs in each pair of lines, where as many were added as were just removed."""
    runs = [list(run) for _, run in groupby(lines, lambda line: line.kind)]
    for gone, come in pairwise(runs):
        if (gone[0].kind, come[0].kind) == ("del", "add") and len(gone) == len(come):
            for old, new in zip(gone, come, strict=True):
                head = _shared(old.text, new.text)
                tail = _shared(old.text[head:][::-1], new.text[head:][::-1])
                if 3 * (head + tail) >= max(len(old.text), len(new.text)):
                    old.changed = head, len(old.text) - tail
                    new.changed = head, len(new.text) - tail


def _shared(one: str, other: str) -> int:
    """Counts the characters with which both texts begin."""
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
