"""This module keeps a forward step of the wall clock from making files seem older than they are.

A file in the home holds the time of the boot by the wall clock, which changes only with a step. The
queue watches its own clock, but that may be another machine's.
"""

from contextlib import suppress
from pathlib import Path
from time import time

import msgspec

from executor.process import files
from executor.process.clock import booted_at
from executor.process.tree import boot_id

NAME = "housekeeping.clock"
SMALLEST_STEP = 60.0
MOST_STEPS = 100

Step = tuple[float, float]  # A time that it skipped, which parts old files from new, and its size.


def forward_steps(home: Path) -> list[Step]:
    """Notes any step since the last call in this boot, and returns those that still stand."""
    path, booted = home / NAME, booted_at()
    try:
        boot, was, steps = msgspec.json.decode(
            path.read_bytes(), type=tuple[str, float, list[Step]]
        )
    except (OSError, msgspec.DecodeError):
        boot, was, steps = None, booted, []
    if boot == boot_id():
        if abs(step := booted - was) < SMALLEST_STEP:
            return steps
        skipped = time() - step / 2
        steps = [*steps[-MOST_STEPS:], (skipped, step)] if step > 0 else _undo(steps, -step)
    with suppress(OSError):  # On a full disk, the next call finds the same step.
        write = files.write_durably if steps else Path.write_bytes
        write(path, msgspec.json.encode((boot_id(), booted, steps)))
    return steps


def _undo(steps: list[Step], seconds: float) -> list[Step]:
    """Takes a step back off the latest steps forward, as when a wrong clock is put right."""
    if not steps:
        return []
    *earlier, (before, size) = steps
    return (
        [*earlier, (before, size - seconds)] if size > seconds else _undo(earlier, seconds - size)
    )
