"""A job that leaves its folders empty passes them on, which costs less than making new ones.

Only unsandboxed jobs take part. A folder has more state than is checked here, and such jobs can
reach each other's folders anyway.
"""

import os
from collections.abc import Mapping
from contextlib import suppress

Layout = Mapping[str, list[str]]  # The sorted entries of each folder, by its path below the top.


def take(top: str, layout: Layout) -> bool:
    """Moves a spare to `top`. Says whether that now has this layout, and nothing else."""
    spares = _spares_for(top)
    with suppress(OSError):
        for name in os.listdir(spares):
            with suppress(FileNotFoundError):  # Another attempt was quicker.
                os.rename(f"{spares}/{name}", top)
                return _is_as_new(top, layout, spares)
    return False


def give(top: str, layout: Layout) -> bool:
    """Makes a spare of a folder that is still as it was made. Says whether it did."""
    spares = _spares_for(top)
    with suppress(OSError):
        if not os.access(spares, os.F_OK):
            os.mkdir(spares)
        if _is_as_new(top, layout, spares):
            os.rename(top, f"{spares}/{top.rpartition('/')[2]}")
            return True
    return False


def _spares_for(top: str) -> str:
    """Returns a place beside the folder's parent, which is on the same file system."""
    return f"{top.rpartition('/')[0]}.spare"


def _is_as_new(top: str, layout: Layout, spares: str) -> bool:
    new_mode = os.lstat(spares).st_mode
    for below, entries in layout.items():
        if os.lstat(top + below).st_mode != new_mode or sorted(os.listdir(top + below)) != entries:
            return False
    return True
