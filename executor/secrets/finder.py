"""A finder searches for many byte strings at once.

It also tells where data ends in what may be the start of one, so that a stream can be searched
piece by piece.
"""

from bisect import bisect_right
from collections.abc import Iterable
from mmap import mmap

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from executor.secrets.encodings import SHORTEST

# A table is the fastest to search with, but takes up to a kilobyte for each byte of pattern.
LARGEST_TABLE = 2**17


class Finder:
    """Searches for a fixed set of patterns. Those shorter than `SHORTEST` are ignored."""

    def __init__(self, patterns: Iterable[bytes]) -> None:
        self._patterns = sorted(pattern for pattern in patterns if len(pattern) >= SHORTEST)
        self._longest = max(map(len, self._patterns), default=1)
        is_small = sum(map(len, self._patterns)) <= LARGEST_TABLE
        kind = Implementation.DFA if is_small else Implementation.ContiguousNFA
        self._any = BytesAhoCorasick(self._patterns, MatchKind.LeftmostFirst, kind)
        self._all = BytesAhoCorasick(self._patterns, implementation=Implementation.ContiguousNFA)
        self._heads = BytesAhoCorasick({pattern[:SHORTEST] for pattern in self._patterns})

    def spans(self, data: bytes | mmap) -> list[tuple[int, int]]:
        """Returns the start and end of every occurrence, overlapping ones too, in order."""
        # The search for overlapping matches is the slower one, and most data has no match at all.
        if not self._any.find_matches_as_indexes(data):
            return []
        found = self._all.find_matches_as_indexes(data, overlapping=True)
        return sorted((start, end) for _, start, end in found)

    def undecided_from(self, data: bytes) -> int:
        """Returns where the longest tail starts that more data could turn into an occurrence."""
        tail = data[-self._longest :]
        starts = [at for _, at, _ in self._heads.find_matches_as_indexes(tail, overlapping=True)]
        starts += range(max(0, len(tail) - SHORTEST + 1), len(tail))
        start = next((at for at in starts if self._begins_one(tail[at:])), len(tail))
        return len(data) - len(tail) + start

    def _begins_one(self, text: bytes) -> bool:
        """Says whether a longer pattern starts with `text`."""
        at = bisect_right(self._patterns, text)
        return at < len(self._patterns) and self._patterns[at].startswith(text)
