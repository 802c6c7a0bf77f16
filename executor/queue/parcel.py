"""A parcel holds the files that an attempt leaves beside its report, as one stream of bytes.

Those are its artifacts, and its patch if that is too large for the report or is not UTF-8. The
stream's first line lists them, and their contents follow. So a host sends a parcel as it sends a
log, and can take it up again at any offset.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from executor.config.home import Home
from executor.model.encoding import storable
from executor.model.outcome import LARGEST_WHOLE_PATCH
from executor.process import files

ARTIFACTS_SENT = 64 * 2**20  # Bytes for each attempt. Those that do not fit stay on its host.
LONGEST_LIST = 2**20
LARGEST_PARCEL = LONGEST_LIST + LARGEST_WHOLE_PATCH + ARTIFACTS_SENT


class Item(msgspec.Struct, frozen=True):
    """Names one file of a parcel."""

    name: str | None  # None for the patch.
    size: int
    is_enclosed: bool = True  # Else it was too large to send.


class Parcel:
    """Reads an attempt's parcel from the files in its host's home."""

    def __init__(
        self, home: Home, job_id: int, number: int, names: list[str], room: float = ARTIFACTS_SENT
    ) -> None:
        """Takes the artifacts that the evidence `names`: the smallest first, while `room` lasts."""
        self._paths: list[Path] = []
        self.items: list[Item] = []
        with suppress(OSError):
            patch = home.patch(job_id, number)
            self._add(patch, Item(None, patch.stat().st_size))
        for size, name, path in sorted(_artifacts(home.artifacts / f"{job_id}.{number}", names)):
            room -= size
            self._add(path, Item(name, size, is_enclosed=room >= 0))
        self._list = msgspec.json.encode(self.items) + b"\n" if self.items else b""
        self._starts = starts(self.items, len(self._list))
        self.size = self._starts[-1]

    def read(self, offset: int, most: int) -> bytes:
        """Returns up to `most` bytes. The stream ends early at a file that has shrunk or gone."""
        data = self._list[offset : offset + most]
        for path, start, end in zip(self._paths, self._starts, self._starts[1:], strict=False):
            at = offset + len(data)
            if start <= at < end and len(data) < most:
                with suppress(OSError), path.open("rb") as file:
                    data += os.pread(file.fileno(), min(most - len(data), end - at), at - start)
        return data

    def _add(self, path: Path, item: Item) -> None:
        self._paths.append(path)
        self.items.append(item)


def starts(items: list[Item], after: int) -> list[int]:
    """Returns the offset of each item behind a list of `after` bytes, and then the stream's end."""
    offsets = [after]
    for item in items:
        offsets.append(offsets[-1] + (item.size if item.is_enclosed else 0))
    return offsets


def _artifacts(folder: Path, names: list[str]) -> Iterator[tuple[int, str, Path]]:
    """Yields the size, name and path of each. A name from a report is never used as a path."""
    wanted = set(names)
    with suppress(OSError):
        for found, status in files.walk(folder) if wanted else ():
            name, path = storable(os.fsencode(found).decode(errors="replace")), folder / found
            if name in wanted and stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
                yield status.st_size, name, path
