"""This module finds the part of a CI log that shows why its job failed.

A log's end is mostly cleanup, and a tool may print pages after its first error.
"""

import re
from collections.abc import Iterable
from itertools import chain

DECORATION = r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?|\x1b\[[0-9;?]*[A-Za-z]|\r$"
RUNNERS_ERROR = r"##\[error\]|::error\b|\s*❌ +Failure - "
TOOLS_ERROR = r"(?i:\b(?:error|fatal|panic)(?:\[\w+\]| \w+\d)?:)|\wError\b|\bFAIL|^not ok|Traceback"
BEFORE_RUNNERS_ERROR, BEFORE_TOOLS_ERROR, AFTER_TOOLS_ERROR = 30, 3, 12
LONGEST_LINE = 2000
GAP = "[cut for length]"


def without_cleanup(log: str) -> str:
    """Returns a log up to the runner's last error, without times and colours."""
    lines = re.sub(DECORATION, "", log).rstrip().split("\n")
    errors = [at for at, line in enumerate(lines) if re.match(RUNNERS_ERROR, line)]
    return "\n".join(lines[: errors[-1] + 1] if errors else lines)


def keep_errors(log: str, limit: int) -> str:
    """Shortens a log to its end, the end of each failed step, and the lines around its errors."""
    if len(log) <= limit:
        return log
    longest = min(LONGEST_LINE, limit // 8)
    lines = [
        line if len(line) <= longest else f"{line[: longest // 2]} ... {line[-longest // 2 :]}"
        for line in log.split("\n")
    ]
    kept: set[int] = set()

    def keep(wanted: Iterable[int], room: int) -> int:
        """Keeps lines while they fit, and returns the room that is left."""
        for at in wanted:
            if 0 <= at < len(lines) and at not in kept:
                is_apart = kept.isdisjoint((at - 1, at + 1))
                if (cost := len(lines[at]) + 1 + (len(GAP) + 1 if is_apart else 0)) > room:
                    break
                kept.add(at)
                room -= cost
        return room

    backwards = range(len(lines) - 1, -1, -1)
    steps = (
        range(at, at - BEFORE_RUNNERS_ERROR, -1)
        for at, line in enumerate(lines)
        if re.match(RUNNERS_ERROR, line)
    )
    errors = (
        range(at - BEFORE_TOOLS_ERROR, at + AFTER_TOOLS_ERROR)
        for at, line in enumerate(lines)
        if re.search(TOOLS_ERROR, line)
    )
    room = 0
    for wanted in (backwards, chain.from_iterable(steps), chain.from_iterable(errors), backwards):
        room = keep(wanted, room + limit // 4)
    return "\n".join(
        lines[at] if at == 0 or at - 1 in kept else f"{GAP}\n{lines[at]}" for at in sorted(kept)
    )
