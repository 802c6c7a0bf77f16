"""A worktree remembers what its trusted setup read, so that setup need not be repeated for nothing.

Setup is passed over only where the kept paths and the package cache hold all that it made, and the
commit differs from the one that it ran on only in the content of files that it has never come near.
Only a sandbox shows that a program has had no other effect, so other jobs always run it.
"""

import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import msgspec

from executor.config.network import NetworkUse
from executor.model.records import replace
from executor.phases.repository import Branch
from executor.process import environment, files
from executor.process.clock import lease_now
from executor.process.file_watch import FileWatch
from executor.project.kinds import COMPILED, PYTHON_PROJECT_FILES
from executor.sandbox.generations import Generation
from executor.sandbox.overlay import PackageCache
from executor.sandbox.plan import Code, Role, network_for
from executor.sandbox.registry_settings import INSIDE
from executor.workspace.features import ATTRIBUTES
from executor.workspace.mirror import Change
from executor.workspace.objects import algorithm_of
from executor.workspace.worktree.tree import Worktree

FILE = "setup.memory"
LASTS = 3600.0  # Setup also depends on what no commit shows, such as the host's own programs.
JOBS_VARIABLES = b"EXECUTOR_"  # These differ from job to job.
LONGEST_SCRIPT = 2**20
PLAIN_MODES = ("100644", "100755")
# It finds the last part of a path that a directive names. A macro may hold one for `#include`.
INCLUDES = re.compile(
    rb'[#.][ \t]*(?:include|import|embed|incbin|define)\b[^\n"<]*["<](?:[^\n">]*/)?([^\n">/]+)[">]'
)


class Run(msgspec.Struct, frozen=True):
    """Describes a run of setup that left nothing but kept paths and cached packages."""

    conditions: str
    ended_at: float  # By the lease clock. A worktree does not outlast a boot.
    cache: Generation


class Memory(msgspec.Struct, frozen=True):
    """Holds what is remembered of all runs, since one that finds its work done opens little."""

    opened: dict[bytes, int] = {}  # Tracked files, each with its mtime at the last run.
    listed: frozenset[bytes] = frozenset()  # Folders. A listing can tell the sizes of their files.
    included: frozenset[bytes] = frozenset()  # What opened files include, without its folder.
    is_complete: bool = True  # Otherwise it may have read anything, as it may through git.
    last_run: Run | None = None


@dataclass(frozen=True)
class SetupMemory:
    """Reads and writes that memory for one attempt."""

    branch: Branch
    worktree: Worktree
    cache: PackageCache
    trusted: str | None

    def spares_setup(self) -> bool:
        """Says whether setup would make nothing new of the commit that was just checked out."""
        if not (found := self._if_current()):
            return False
        memory, changes = found
        paths = list(map(os.fsencode, changes))
        return not paths or (
            all(map(_is_plain_edit, changes.values()))
            and memory.opened.keys().isdisjoint(paths)
            and memory.listed.isdisjoint(map(os.path.dirname, paths))
            # A program needs no listing to ask for the size of a file that it knows by name.
            and not self._mentions(memory, {*map(os.path.basename, paths)})
        )

    def restore_times(self) -> None:
        """Gives each file that is as setup read it the time it had then, so no build repeats it.

        Git has just rewritten those that an earlier program touched.
        """
        if found := self._if_current():
            memory, changes = found
            unchanged = memory.opened.keys() - map(os.fsencode, changes)
            self.worktree.set_times({name: memory.opened[name] for name in unchanged})

    def inherit(self, neighbour: Worktree) -> None:
        """Takes on what setup opened in the worktree whose kept paths were cloned."""
        self._write(replace(_read(neighbour) or Memory(is_complete=False), last_run=None))

    def watch(self, run_setup: Callable[[], object]) -> FileWatch | None:
        """Runs setup and, if paths are kept, returns what it did to tracked files and `.git`."""
        worktree, tracked = self.worktree, self.worktree.tracked()
        projects = (name for name in tracked if os.path.basename(name) in PYTHON_PROJECT_FILES)
        worktree.set_times(dict.fromkeys(map(os.fsencode, projects), time.time_ns()))
        if not self.branch.policy.keep:
            run_setup()
            return None
        if worktree.commit == self.trusted and (memory := _read(worktree)):
            self._write(replace(memory, last_run=None))
        in_git = (name for name, _ in files.walk(worktree.tree, ".git"))
        folders = {"", *files.folders_above([*tracked, *in_git])}
        with FileWatch(self.branch.attempt.scope, worktree.tree, folders) as seen:
            run_setup()
        return seen

    def feeds_builds_unseen(self, changed: Iterable[str]) -> bool:
        """Says whether setup has read any of these files that a build may not keep track of."""
        memory = _read(self.worktree) or Memory()
        read = (path for path in changed if os.fsencode(path) in memory.opened)
        return any(
            not COMPILED.match_file(path) or os.fsencode(os.path.basename(path)) in memory.included
            for path in read
        )

    def overlooked(self, seen: FileWatch | None) -> list[str]:
        """Lists the changes that an earlier run would have come upon, and that this one did not.

        An edit is found by opening the file, and a new or deleted file by listing its folder.
        """
        keep, mirror, memory = self.worktree.keep, self.branch.mirror, _read(self.worktree)
        if not (seen and seen.is_complete and memory and keep.is_warm(self.branch.policy)):
            return []
        if keep.made_from != self.trusted and not mirror.has(keep.made_from):
            return []
        earlier = {*map(os.fsdecode, (*memory.opened, *memory.listed))} - seen.opened
        return sorted(
            path
            for path, (old, new) in mirror.changes(keep.made_from, self.worktree.commit).items()
            if (path if old.exists and new.exists else os.path.dirname(path)) in earlier
        )

    def note(self, seen: FileWatch | None) -> bool:
        """Remembers what a trusted setup read, before its kept paths are saved.

        Says whether it is seen to have had no effect but untracked files and cached packages.
        """
        if not seen:
            return False
        worktree, scratch = self.worktree, self.branch.attempt.scratch
        earlier = _read(worktree) or Memory(
            is_complete=not worktree.keep.is_warm(self.branch.policy)
        )
        folders = {"", *files.folders_above(tracked := worktree.tracked())}
        used_git = any(name.startswith(".git/") for name in (*seen.opened, *seen.changed))
        opened = self._times_of(tracked, seen.opened.union(map(os.fsdecode, earlier.opened)))
        memory = Memory(
            opened=opened,
            included=frozenset(chain.from_iterable(map(INCLUDES.findall, self._texts_of(opened)))),
            listed=earlier.listed.union(map(os.fsencode, seen.opened & folders)),
            is_complete=earlier.is_complete and seen.is_complete and not used_git,
        )
        self._write(memory)
        return (
            memory.is_complete
            and self._is_confined()
            and seen.changed.isdisjoint(tracked | folders)
            and _holds_only_our_links(scratch.home)
            and [name for name, _ in files.walk(scratch.outputs)] == ["", scratch.artifacts.name]
            and not self._mentions(memory, [JOBS_VARIABLES])
        )

    def settle(self) -> None:
        """Notes that the kept paths and the cache hold all that the observed run made."""
        if (memory := _read(self.worktree)) and not self.cache.has_own_writes:
            run = Run(self._conditions(), lease_now(), self.cache.generation)
            self._write(replace(memory, last_run=run))

    def _if_current(self) -> tuple[Memory, dict[str, Change]] | None:
        """Returns the memory if its last run still stands, and what differs in the checkout."""
        keep, memory = self.worktree.keep, _read(self.worktree)
        if not (
            memory
            and (run := memory.last_run)
            and keep.is_warm(self.branch.policy)
            and keep.made_from == self.trusted
            and lease_now() < run.ended_at + LASTS
            and run.conditions == self._conditions()
            and self.cache.generation.continues(run.cache)
        ):
            return None
        changes = self.branch.mirror.changes(keep.made_from, self.worktree.commit)
        # A change of attributes may change every file on disk.
        return None if ATTRIBUTES in map(os.path.basename, changes) else (memory, changes)

    def _is_confined(self) -> bool:
        """Says whether setup can reach nothing of the host's that lasts or changes."""
        repo, services = self.branch.settings, self.branch.policy.services
        network = network_for(Role.SETUP, Code.BASE, self.branch.attempt.settings, repo)
        return self.worktree.is_sandboxed and not (
            any([repo.database, repo.mounts, repo.writable_mounts, repo.read_repos, network.ports])
            or network.use is NetworkUse.HOST
            or any(service.during_setup for service in services)
        )

    def _conditions(self) -> str:
        """Returns a digest of all else that setup is given."""
        branch, settings = self.branch, self.branch.attempt.settings
        given = (
            *(self.trusted, branch.policy, branch.settings, branch.job.env),
            network_for(Role.SETUP, Code.BASE, settings, branch.settings),
            environment.from_host(settings.pass_env),
        )
        return hashlib.sha256(ascii(given).encode()).hexdigest()

    def _times_of(self, tracked: Iterable[str], opened: Container[str]) -> dict[bytes, int]:
        """Returns the mtimes of the files that were opened, or linked to without being opened."""
        times = {}
        for name in tracked:
            with suppress(OSError):  # Setup has then left the tree unclean, and the job fails.
                status = os.lstat(f"{self.worktree.tree}/{name}")
                if stat.S_ISREG(status.st_mode) and (name in opened or status.st_nlink > 1):
                    times[os.fsencode(name)] = status.st_mtime_ns
        return times

    def _mentions(self, memory: Memory, words: Collection[bytes]) -> bool:
        """Says whether any word is in setup's commands, or in what may be one of its scripts."""
        texts = chain(map(os.fsencode, self.branch.policy.setup), self._texts_of(memory.opened))
        return any(word in text for text in texts for word in words)

    def _texts_of(self, names: Iterable[bytes]) -> Iterator[bytes]:
        return (_start_of(self.worktree.tree / os.fsdecode(name)) for name in names)

    def _write(self, memory: Memory) -> None:
        (self.worktree.root / FILE).write_bytes(msgspec.msgpack.encode(memory))


def _read(worktree: Worktree) -> Memory | None:
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(files.read_if_any(worktree.root / FILE), type=Memory)
    return None


def _is_plain_edit(change: Change) -> bool:
    """Says whether a program must open the file to tell: `test -s` needs only its size."""
    old, new = change
    empty = hashlib.new(algorithm_of(old.id), b"blob 0\0").hexdigest()
    return old.mode == new.mode and old.mode in PLAIN_MODES and empty not in (old.id, new.id)


def _start_of(path: Path) -> bytes:
    with suppress(OSError), files.open_plain(path) as file:
        return file.read(LONGEST_SCRIPT)
    return b""


def _holds_only_our_links(home: Path) -> bool:
    """Says whether a HOME has nothing but our links to the user's settings."""
    entries = dict(files.walk(home))
    links = [name for name, status in entries.items() if stat.S_ISLNK(status.st_mode)]
    ours = {name for name in links if os.readlink(home / name) == f"{INSIDE}/{name}"}
    return entries.keys() == {"", *ours, *files.folders_above(ours)}
