"""This module asks the kernel what any process opens or changes in some folders."""

import os
import select
import struct
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from executor.process import syscalls
from executor.process.scope import Scope, Watcher

IN_OPEN, IN_Q_OVERFLOW, IN_IGNORED = 0x20, 0x4000, 0x8000
IN_CHANGED = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200  # Written, given a mode, moved, made, deleted.
EVENT = struct.Struct("iIII")  # Its watch, its kind, a cookie, and the length of its name.


class FileWatch(Watcher):
    """Collects their names, from the root, while its block runs.

    `is_complete` is False if some may have been missed, as when the user has run out of watches.
    """

    def __init__(self, scope: Scope, root: Path, folders: Iterable[str]) -> None:
        self.opened: set[str] = set()  # A folder is opened to be listed. The root's name is empty.
        self.changed: set[str] = set()
        self.is_complete = False
        self._scope = scope
        self._fd: int | None = None
        self._folders: dict[int, str] = {}
        with suppress(OSError):
            self._fd = syscalls.inotify_init()
            for folder in folders:
                watch = syscalls.inotify_add_watch(
                    self._fd, f"{root}/{folder}", IN_OPEN | IN_CHANGED
                )
                self._folders[watch] = f"{folder}/" if folder else ""
            self.is_complete = True

    def __enter__(self) -> Self:
        self._scope.watchers.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.watchers.remove(self)
        if self._fd is not None:
            while self._read():
                pass
            os.close(self._fd)

    def descriptors(self) -> Iterator[tuple[int, int]]:
        if self._fd is not None:
            yield self._fd, select.POLLIN

    def attend(self, ready: Container[int]) -> None:
        if self._fd in ready:
            self._read()

    def _read(self) -> bool:
        """Takes in some events, and says whether there were any."""
        assert self._fd is not None
        try:
            data, at = os.read(self._fd, 2**20), 0
        except BlockingIOError:
            return False
        while at < len(data):
            watch, kind, _, length = EVENT.unpack_from(data, at)
            at += EVENT.size + length
            if kind & (IN_Q_OVERFLOW | IN_IGNORED):  # Events were lost, or a folder was removed.
                self.is_complete = False
            else:
                name = self._folders[watch] + os.fsdecode(data[at - length : at].rstrip(b"\0"))
                (self.opened if kind & IN_OPEN else self.changed).add(name.rstrip("/"))
        return True
