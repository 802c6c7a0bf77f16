"""This module lays out what happened in a window of a log, from the steps that `watch` prints.

Each call is joined with its result, and lines of plain output are joined into blocks.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from executor.agents.transcript import OWN_LINE, Narrator, Step
from executor.server.dashboard.log_windows import Log, Reach, Window

# Plain output is cheap to show, so a window may hold far more of it than of messages and notes.
REACH = Reach(size=512 * 2**10, lines=8000)
DENSE_REACH = Reach(REACH.size, lines=600)
MOST_ENTRIES = 4 * DENSE_REACH.lines  # One line may hold any number.
BLOCK = Reach(size=64 * 2**10, lines=2000)  # Output beyond that begins another block.
SHORT_BLOCK = Reach(size=400, lines=6)
SEARCHED = 8 * 2**20  # Bytes of output, for the agent's last message before them.
AGENTS_SIGN = b'"type":'
SCREENFUL = 20  # Lines.
LONGEST_GIST = 200
TOO_LONG = Step("status", "(a part of a line that is too long to show here)")
ENDINGS = ("result", "failed", "refused")


@dataclass
class Entry:
    """Holds one row of the page. Its id is the same in every window that holds it."""

    id: str
    offset: int
    step: Step
    lines: list[str] = field(default_factory=list)  # Of a block of output.
    ending: Step | None = None  # Of a call.
    ends_at: int = 0  # The offset of that ending's line.

    @property
    def note(self) -> str:
        return self.step.text.removeprefix(OWN_LINE)

    @property
    def is_short(self) -> bool:
        return len(self.lines) <= SHORT_BLOCK.lines and sum(map(len, self.lines)) < SHORT_BLOCK.size

    def takes_line_at(self, offset: int) -> bool:
        """Says whether this is a block of output with room for more."""
        return 0 < len(self.lines) < BLOCK.lines and offset - self.offset < BLOCK.size

    @property
    def gist(self) -> str:
        """Returns what a folded call shows: its first line, or the end of a long path."""
        first = (self.step.text or (self.ending.text if self.ending else "")).lstrip()
        first = first[: 4 * LONGEST_GIST].partition("\n")[0]
        is_path = re.fullmatch(r"(?:/[^/'\"|;&]+){4,}", first) and " " not in first[-40:]
        return ("…/" + "/".join(first.split("/")[-2:]) if is_path else first)[:LONGEST_GIST]


@dataclass(frozen=True)
class Activity:
    """Holds the entries from `start` on. A page that follows the log reads on from `resume`."""

    entries: list[Entry]
    start: int
    resume: int

    def unfolded(self, *, with_end: bool) -> set[str]:
        """Names the blocks of output to show open: the short ones and, if asked, the last."""
        blocks = [each for each in self.entries if each.lines]
        found = [each for each in blocks if each.is_short]
        if with_end and blocks:
            is_overflow = len(blocks[-1].lines) < SCREENFUL and self.entries[-2:] == blocks[-2:]
            found += blocks[-2 if is_overflow else -1 :]
        return {each.id for each in found}


def window_from(read: Callable[[Reach], Window]) -> Window:
    """Returns as large a window as one page can lay out."""
    window = read(REACH)
    starts = (b"\n{", f"\n{OWN_LINE}".encode(), b" by PreToolUse")
    is_dense = sum(map(window.data.count, starts)) > DENSE_REACH.lines
    return read(DENSE_REACH) if is_dense else window


def last_window(log: Log, *, of_agent: bool) -> Window:
    """Returns the log's end or, if the checks' output fills that, the end of the agent's part."""
    window = window_from(partial(log.before, None))
    if of_agent and AGENTS_SIGN not in window.data:
        end = log.end_of_last_line(AGENTS_SIGN, window.start - SEARCHED, window.start)
        return window if end is None else window_from(partial(log.before, end))
    return window


def activity_in(window: Window, *, is_running: bool, last: int | None = None) -> Activity:
    """Returns the entries of a window, or only the `last` few of them."""
    entries, start = _entries(window, is_running), window.start
    if last and len(entries) > last:
        start = entries[-last].offset
        entries = [each for each in entries if each.offset >= start]
    return Activity(entries, start, _resume(window, entries))


def _entries(window: Window, is_running: bool) -> list[Entry]:
    entries: list[Entry] = []
    calls: dict[str | None, Entry] = {}
    for id, offset, step in _steps(window, is_running):
        if step.kind == "plain" and entries and entries[-1].takes_line_at(offset):
            entries[-1].lines.append(step.text)
        elif step.kind in ENDINGS:
            if not (entry := calls.pop(step.call, None)):  # It began before this window.
                entries.append(entry := Entry(id, offset, Step("call", "")))
            entry.ending, entry.ends_at = step, offset
        elif step.kind != "plain" or step.text.strip():
            entries.append(Entry(id, offset, step, [step.text] if step.kind == "plain" else []))
            if step.kind == "call":
                calls[step.call] = entries[-1]
        if len(entries) > MOST_ENTRIES:
            break
    return entries


def _steps(window: Window, is_running: bool) -> Iterator[tuple[str, int, Step]]:
    if window.size > len(window.data) > REACH.size // 2 and b"\n" not in window.data[:-1]:
        steps = list(Narrator(sums_cost=False).steps_in(window.data))
        is_torn = any(step.kind == "plain" for step in steps)
        for place, step in enumerate([TOO_LONG] if is_torn else steps):
            yield f"at-{window.start}-{place}", window.start, step
        return
    narrator, offset = Narrator(sums_cost=False), window.start
    *lines, rest = window.data.split(b"\n")
    # The rest of an agent's message is about to come. Other output, such as a row of dots, may not.
    if rest and not (is_running and rest.startswith(b"{")):
        lines.append(rest)
    for line in lines:
        for place, step in enumerate(narrator.steps_in(line)):
            yield f"at-{offset}-{place}", offset, step
        offset += len(line) + 1


def _resume(window: Window, entries: list[Entry]) -> int:
    """Returns the offset of the first entry that more of the log could change."""
    resume = window.settled
    for entry in () if window.is_behind else reversed(entries):
        is_open = entry.step.kind == "call" and (not entry.ending or entry.ends_at >= resume)
        if is_open or (entry.lines and entry is entries[-1]):
            resume = min(resume, entry.offset)
    return resume
