"""This module searches a tree's folders for what the commit lacks, and for what would stall git.

No entry comes, goes or changes its kind without a change to its folder's ctime, which a job cannot
set. So a folder that once held only tracked files is not listed again until that has moved.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from executor.process import files

# A folder that changed more lately than this could change again within the same tick of its clock.
SETTLED_NS = 2 * 10**9


class _Clean(NamedTuple):
    """Describes a folder in which every entry is tracked."""

    stamp: tuple[int, int]
    subfolders: list[bytes]


class Folders:
    """Searches one tree. Its notes lie beside the index, and are lost when that is made anew."""

    def __init__(self, tree: Path, git_dir: Path) -> None:
        self._tree, self._notes = tree, git_dir / "CLEAN_FOLDERS"

    def strays(self, tracked: Collection[str], modules: Collection[str]) -> list[str]:
        """Lists the topmost entries that are neither tracked files nor submodules."""
        folders, settled_by = files.folders_above(tracked), time.time_ns() - SETTLED_NS
        before, clean = self._read_notes(), dict[bytes, _Clean]()
        found, pending = list[str](), [""]
        for prefix in pending:
            path, key = f"{self._tree}/{prefix}", os.fsencode(prefix)
            status = os.lstat(path)
            if (noted := before.get(key)) and noted.stamp == _stamp(status):
                below = list(map(os.fsdecode, noted.subfolders))
                # Git leaves a folder that it no longer tracks, if anything else lies in it.
                if all(name[:-1] in folders for name in below):
                    clean[key] = noted
                    pending += below
                    continue
            files.open_up(path, status)
            others, subfolders = [], []
            for entry in os.scandir(path):
                name = prefix + entry.name
                if name in folders and entry.is_dir(follow_symlinks=False):
                    subfolders.append(f"{name}/")
                elif name not in tracked or not _is_storable(entry):
                    others.append(name)
            if not others and status.st_ctime_ns < settled_by:
                clean[key] = _Clean(_stamp(status), list(map(os.fsencode, subfolders)))
            found += (name for name in others if name != ".git" and name not in modules)
            pending += subfolders
        if clean != before:
            with suppress(OSError):  # As on a full disk. Notes that are cut short are not read.
                self._notes.write_bytes(msgspec.msgpack.encode(clean))
        return found

    def remove_traps(self) -> None:
        """Removes pipes and sockets, and links at or below `.git`. No commit could hold them.

        Git waits for ever on a pipe named `.gitignore`, and refuses one in place of a tracked file.
        """
        clean, pending = self._read_notes(), [""]
        for prefix in pending:
            # A path too long for us to name is too long for git as well.
            with suppress(OSError):
                status = os.lstat(path := f"{self._tree}/{prefix}")
                if (noted := clean.get(os.fsencode(prefix))) and noted.stamp == _stamp(status):
                    pending += map(os.fsdecode, noted.subfolders)
                    continue
                files.open_up(path, status)
                for entry in list(os.scandir(path)):
                    if entry.is_file(follow_symlinks=False):
                        continue
                    name = f"{prefix}{entry.name}/"
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(name)
                    elif not entry.is_symlink() or name.startswith(".git/"):
                        os.unlink(entry)

    def _read_notes(self) -> dict[bytes, _Clean]:
        with suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(files.read_if_any(self._notes), type=dict[bytes, _Clean])
        return {}


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_ctime_ns


def _is_storable(entry: os.DirEntry[str]) -> bool:
    """Says whether git could hold the entry as one file."""
    return entry.is_file(follow_symlinks=False) or entry.is_symlink()
