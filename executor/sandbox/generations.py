"""A repository's package cache is a stack of layers, each of which one trusted setup wrote.

A generation is one such stack. A layer never changes, since it may be mounted: a new generation
adds one on top, or merges them all into a new one. An attempt holds a shared lock on each layer
that it uses, and only a layer that is neither locked nor in the current generation is removed.
"""

import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from executor.config.settings import DAY
from executor.model.records import replace
from executor.process import files
from executor.process.tree import boot_id

MOST_LAYERS, MOST_MERGED = 8, 256
LONGEST_LIFE = 30 * DAY  # Package managers seldom delete, so the cache then starts empty again.


@dataclass(frozen=True, kw_only=True)
class Generation:
    """Names the layers of one state of the cache."""

    layers: tuple[str, ...] = ()  # Topmost first.
    made_by: str = ""
    began_at: float = 0.0  # When the cache was last empty.
    # Layers are written with no sync, so they count after a reboot only if they were flushed.
    unflushed_in: str | None = None
    merged: tuple[str, ...] = ()  # The latest layers that went into the lowest one.

    def continues(self, earlier: "Generation") -> bool:
        """Says whether this has all that an earlier one had, with the same setup's work on top."""
        has_it = {*earlier.layers[:1]} <= {*self.layers, *self.merged}
        return has_it and self.made_by == earlier.made_by


class Generations:
    """Manages the layers of one repository's cache."""

    def __init__(self, repo_folder: Path) -> None:
        self.folder = repo_folder / "packages"
        self._current = self.folder / "current"
        self._locks = ExitStack()

    def current(self) -> Generation:
        """Returns the newest generation, or an empty one if that is not fit for use."""
        try:
            found = msgspec.json.decode(self._current.read_bytes(), type=Generation)
        except (FileNotFoundError, msgspec.DecodeError):
            return Generation()
        is_fit = found.unflushed_in in (None, boot_id())
        return found if is_fit and time.time() < found.began_at + LONGEST_LIFE else Generation()

    def paths(self, generation: Generation) -> list[Path]:
        return [self.folder / name for name in generation.layers]

    def hold_current(self) -> Generation:
        """Locks the current generation in place of any other, and returns it."""
        self.release()
        generation = self.current()
        is_whole = all(self._lock(path, fcntl.LOCK_SH) for path in self.paths(generation))
        return generation if is_whole else Generation()

    def release(self) -> None:
        self._locks.close()

    def add(self, upper: Path, below: Generation, made_by: str) -> Generation:
        """Makes the current generation of `below` and the upper folder of an overlay of it."""
        self.folder.mkdir(exist_ok=True)
        name, under, layer = f"layer-{os.urandom(8).hex()}", below.layers, upper
        merged = below.merged
        if len(under) + 1 >= MOST_LAYERS:
            under, layer, merged = (), upper.with_name(name), (*under, *merged)[:MOST_MERGED]
            for each in reversed([upper, *self.paths(below)]):
                _lay_over(each, layer)
        self._lock(layer, fcntl.LOCK_SH)
        layer.rename(self.folder / name)
        files.remove(upper)
        began_at = below.began_at or time.time()
        added = Generation(
            layers=(name, *under),
            made_by=made_by,
            began_at=began_at,
            unflushed_in=boot_id(),
            merged=merged,
        )
        with suppress(OSError):  # The caller needs the layer even if no other job gets it.
            self._make_current(added)
            for path in Generations(self.folder.parent).unused():
                files.remove(path)
        return added

    def flush(self) -> None:
        """Writes the current generation to disk, so that it is still of use after a reboot."""
        if (generation := self.current()).unflushed_in:
            os.sync()
            if self.current() == generation:
                self._make_current(replace(generation, unflushed_in=None))

    def forget(self) -> None:
        """Makes the cache empty for attempts that start from now on."""
        self._current.unlink(missing_ok=True)

    def unused(self) -> Iterator[Path]:
        """Yields each layer that may be removed, and keeps it locked meanwhile."""
        for path in sorted(self.folder.glob("layer-*")):
            with self._locks:
                # Whoever makes a layer current holds its lock, so this order misses none.
                if self._lock(path, fcntl.LOCK_EX) and path.name not in self.current().layers:
                    yield path

    def _lock(self, layer: Path, how: int) -> bool:
        """Locks a layer without waiting. Says whether that worked, and the layer is still there."""
        try:
            fd = os.open(layer, os.O_RDONLY | os.O_DIRECTORY)
            self._locks.callback(os.close, fd)
            fcntl.flock(fd, how | fcntl.LOCK_NB)
        except (FileNotFoundError, BlockingIOError):
            return False
        return layer.exists()

    def _make_current(self, generation: Generation) -> None:
        draft = self.folder / f"current.{os.getpid()}"
        draft.write_bytes(msgspec.json.encode(generation))
        draft.replace(self._current)


def _lay_over(layer: Path, merged: Path) -> None:
    """Adds a layer to a folder as an overlay would show it. Files are linked, not copied."""
    pending = [(str(layer), str(merged))]
    while pending:
        source, target = pending.pop()
        if not files.is_folder(target) or "user.overlay.opaque" in os.listxattr(source):
            files.remove(target)
            os.mkdir(target)
        for entry in list(os.scandir(source)):
            path = f"{target}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, path))
                continue
            files.remove(path)
            # A device stands for a file that was deleted.
            if not stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode):
                os.link(entry.path, path, follow_symlinks=False)
