"""A pool holds the warm worktrees of one mirror, each used by one attempt at a time.

A free lock does not show that a worktree is free: its owner may have been killed, with processes
still writing there and work unsaved. So an owner leaves its name in a file, and only a proven
cleanup or the worktree's removal takes that away.

Where the home has a work folder, the files that a job sees lie there, and the worktree's folder in
the home has a link to them. Locks, owners and kept paths stay in the home.
"""

import itertools
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from executor.config.home import Home
from executor.model.records import replace
from executor.process import files
from executor.process.clock import now
from executor.process.tree import boot_id
from executor.sandbox.bwrap import Sandbox
from executor.sandbox.view import plan_git
from executor.workspace.checkpoints import Checkpoint, Checkpoints
from executor.workspace.git import GitError
from executor.workspace.locks import Lock
from executor.workspace.mirror import Mirror
from executor.workspace.worktree.loan import Loan
from executor.workspace.worktree.salvage import may_pass, read_damaged, with_rest_aside
from executor.workspace.worktree.snapshot import Snapshot, remove_temporary_files, take_snapshot
from executor.workspace.worktree.tree import Worktree

SANDBOXED = "sandboxed-"
GLANCE = 5.0
OUTSIDE = "outside"  # The link to a worktree's part in the work folder.
BOOT = "boot"  # Names the boot in which a worktree was made. In any other, it is made again.
WANTED = "checkpoint-wanted"  # Asks a running attempt for a checkpoint. It removes this when done.
UNREADABLE = "unreadable"  # Beside the mirror: trees with unsaved work that git could not read.


@dataclass(frozen=True, kw_only=True)
class Owner:
    """Names the attempt that has a worktree, and says whether its work there is saved."""

    attempt: str
    work: str
    base_head: str | None = None
    unsaved_since: str | None = None  # The worker's first HEAD, from launch until the checkpoint.
    checkpoint: str | None = None  # The one that this attempt continues from, or has made.
    interim: str | None = None  # The last one made beside the worker. The next replaces it.
    checked_out: str | None = None  # What the files were at launch.
    boot_id: str | None = None  # At launch. Version 0.1.0 wrote none of these three.


class LockedWorktree:
    """Holds one worktree for one attempt."""

    def __init__(self, worktree: Worktree, lock: Lock, owner: Owner) -> None:
        self.worktree = worktree
        self.owner = owner
        self._lock = lock
        self._interim: Snapshot | None = None

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.worktree.mirror, self.owner.work, self.worktree.is_sandboxed)

    def begin_work(self, head: str) -> None:
        """Notes on disk that the worktree now holds unsaved work."""
        owner = replace(self.owner, checked_out=self.worktree.commit, boot_id=boot_id())
        self.record(replace(owner, unsaved_since=head), durably=True)

    def snapshot(self) -> Snapshot:
        assert self.owner.unsaved_since
        return take_snapshot(self.worktree, self.owner.unsaved_since, self._sent)

    @property
    def _sent(self) -> str | None:
        return self._interim.head if self._interim else None

    def save_interim(self, until: float) -> None:
        """Checkpoints the work while its worker runs, unless nothing has changed."""
        owner, view = self.owner, self.worktree.in_use(until)
        assert owner.unsaved_since
        try:
            snapshot = take_snapshot(view, owner.unsaved_since, self._sent)
        finally:
            files.remove(view.worker_git)
        if snapshot != self._interim:
            saved = self.checkpoints.save(snapshot, owner.checkpoint, owner.base_head)
            self.record(replace(owner, interim=saved.commit), durably=True)
            self._interim = snapshot

    def save(self, snapshot: Snapshot) -> Checkpoint:
        """Makes a snapshot the job's checkpoint, and notes that the work is saved."""
        saved = self.checkpoints.save(snapshot, self.owner.checkpoint, self.owner.base_head)
        self._settle_on(saved.commit)
        return saved

    def _settle_on(self, checkpoint: str | None) -> None:
        owner = replace(self.owner, unsaved_since=None, checkpoint=checkpoint, interim=None)
        self.record(owner, durably=True)
        self._interim = None

    def release(self, *, reusable: bool) -> None:
        """Unlocks the worktree.

        One with unsaved work stays as it is, for the next attempt to rescue.
        """
        try:
            if self.owner.unsaved_since:
                return
            if not reusable:
                files.remove(self.worktree.root)
                if outside := _place_outside(self.worktree.root):
                    files.remove(outside)
            _owner_file(self.worktree.root).unlink(missing_ok=True)
        finally:
            self._lock.release()

    def rescue(self, *, reusable: bool, rebooted: bool = False) -> str | None:
        """Checkpoints what a dead attempt left here, and lets the worktree go."""
        try:
            if self.owner.unsaved_since:
                remove_temporary_files(self.worktree.root)
                self._save_what_is_left(rebooted or self._was_rebooted())
            return self.owner.checkpoint
        finally:
            self.release(reusable=reusable)

    def _was_rebooted(self) -> bool:
        if self.owner.boot_id:
            return self.owner.boot_id != boot_id()
        booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return _owner_file(self.worktree.root).stat().st_mtime < booted_at

    def _save_what_is_left(self, rebooted: bool) -> None:
        worktree, owner, mirror = self.worktree, self.owner, self.worktree.mirror
        readable = (each for each in (owner.interim, owner.checkpoint) if each and mirror.has(each))
        last = next(readable, None)
        if owner.checkpoint and not mirror.has(owner.checkpoint):
            self.owner = replace(owner, checkpoint=None)
        if not worktree.tree.parent.exists():
            # Someone removed the work folder. The worker did not delete every file.
            self._settle_on(last)
            return
        try:
            found = self._read_after_reboot(last) if rebooted else self._read_somehow()
        except GitError as error:
            if may_pass(error) or not self._give_up_reading():
                raise
            self._settle_on(last)
        else:
            self.save(found)

    def _read_somehow(self) -> Snapshot:
        """Takes a snapshot, even if the executor's own files in the worktree are damaged."""
        assert self.owner.unsaved_since
        try:
            if self.worktree.holds_anything:
                return self.snapshot()
        except GitError as error:
            if may_pass(error):
                raise
        start = self.owner.unsaved_since
        return read_damaged(self.worktree, self.owner.checked_out or start, start)

    def _read_after_reboot(self, last: str | None) -> Snapshot:
        """Returns the work as of the `last` checkpoint or the launch, with the files set aside."""
        worktree, owner, mirror = self.worktree, self.owner, self.worktree.mirror
        assert owner.unsaved_since
        start, began_as = owner.unsaved_since, owner.checked_out or owner.unsaved_since
        found = read_damaged(worktree, began_as, start)
        saved = self.checkpoints.at(last) if last else None
        # A command that started afresh has an earlier checkpoint, which it did not begin as.
        if saved and (last == owner.interim or not owner.checked_out):
            trusted = Snapshot(saved.head, mirror.tree_of(saved.commit), saved.aside)
        else:
            trusted = Snapshot(start, mirror.tree_of(began_as), saved.aside if saved else {})
        return with_rest_aside(mirror, trusted, found, worktree.is_sandboxed)

    def _give_up_reading(self) -> bool:
        """Moves the tree out of the job's way, and says so, if this is the second try to fail.

        The mirror has been repaired between the two.
        """
        root, tree = self.worktree.root, self.worktree.tree
        if not (root / UNREADABLE).exists():
            (root / UNREADABLE).touch()
            return False
        kept = self.worktree.mirror.root / UNREADABLE / f"{self.owner.work}.{self.owner.attempt}"
        kept.parent.mkdir(exist_ok=True)
        shutil.move(tree, kept)
        return True

    def record(self, owner: Owner, *, durably: bool) -> None:
        write = files.write_durably if durably else Path.write_bytes
        write(_owner_file(self.worktree.root), msgspec.json.encode(owner))
        self.owner = owner


class Pool:
    def __init__(self, mirror: Mirror, *, own_network: bool = True) -> None:
        """`own_network` says whether git's sandboxes are cut off from the host's network."""
        self._mirror = mirror
        self._own_network = own_network
        self._folder = mirror.root / "worktrees"
        self._folder.mkdir(exist_ok=True)

    def acquire(self, owner: Owner, *, sandboxed: bool) -> LockedWorktree:
        """Locks the first free worktree. Sandboxed and unsandboxed jobs never share one."""
        prefix = SANDBOXED if sandboxed else ""
        roots = (self._folder / f"{prefix}{number}" for number in itertools.count(1))
        return next(filter(None, (self._try(root, owner) for root in roots)))

    def neighbours(self, worktree: Worktree) -> Iterator[Worktree]:
        """Yields the other sandboxed worktrees of this boot. They are not locked."""
        for mark in sorted(self._folder.glob(f"{SANDBOXED}*/{BOOT}")):
            if mark.parent != worktree.root and files.read_if_any(mark) == boot_id().encode():
                yield self._worktree(mark.parent)

    def _worktree(self, root: Path) -> Worktree:
        mirror, loan = self._mirror, Loan(root / "loan")
        tree = (linked_outside(root) or root) / "tree"

        def sandbox(git_dir: Path) -> Sandbox:
            # Work that version 0.1.0 left unsaved has no loan, and builds on the mirror's objects.
            own = [loan.folder] if loan.folder.exists() else [mirror.path, mirror.modules]
            planned = plan_git(tree, git_dir, [mirror.published, *own])
            return replace(planned, own_network=self._own_network)

        is_sandboxed = root.name.startswith(SANDBOXED)
        return Worktree(root, mirror, sandbox if is_sandboxed else None, loan, tree)

    def _try(self, root: Path, owner: Owner) -> LockedWorktree | None:
        if not (lock := _try_lock(root)):
            return None
        if _owner_file(root).exists():
            lock.release()
            return None
        _prepare(root)
        locked = LockedWorktree(self._worktree(root), lock, owner)
        locked.record(owner, durably=False)
        return locked

    def abandoned(self, work: str) -> Iterator[LockedWorktree]:
        """Locks and yields the worktrees that dead attempts of a job still own."""
        for root, owner in owners(self._mirror.root):
            if owner.work == work and (lock := _await_lock(root, self._mirror)):
                yield LockedWorktree(self._worktree(root), lock, owner)


def linked_outside(root: Path) -> Path | None:
    """Returns the folder outside the home in which a worktree has its files, if it has one."""
    return (root / OUTSIDE).readlink() if (root / OUTSIDE).is_symlink() else None


def _home_of(root: Path) -> Home:
    return Home(root.parents[3])  # HOME/repos/REPOSITORY/worktrees/NAME


def _place_outside(root: Path) -> Path | None:
    """Returns where a worktree's files belong. The link of a copied home leads to another's."""
    work = _home_of(root).work
    return work and work / root.parents[1].name / root.name


def _prepare(root: Path) -> None:
    """Makes the folders of a worktree that has no owner.

    One whose files lie in the wrong place starts afresh, since its kept paths may name that place.
    So does one from before a reboot, since nothing in it was flushed.
    """
    outside = _place_outside(root)
    if linked_outside(root) != outside or files.read_if_any(root / BOOT) != boot_id().encode():
        files.remove(root)
    if not root.exists():
        root.mkdir()
        (root / BOOT).write_text(boot_id())
    if outside:
        _home_of(root).create_work(outside.parent.name)
        if not linked_outside(root):
            files.remove(outside)
            (root / OUTSIDE).symlink_to(outside)
            files.sync(root)  # Without the link, unsaved work would not be found.
        outside.mkdir(exist_ok=True)


def _owner_file(root: Path) -> Path:
    return root.with_suffix(".owner")


def read_owner(root: Path) -> Owner | None:
    try:
        return msgspec.json.decode(_owner_file(root).read_bytes(), type=Owner)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def owners(repository: Path) -> Iterator[tuple[Path, Owner]]:
    """Yields each owned worktree of a repository's folder, with its owner."""
    for root in (file.with_suffix("") for file in repository.glob("worktrees/*.owner")):
        if owner := read_owner(root):
            yield root, owner


def _await_lock(root: Path, mirror: Mirror) -> Lock | None:
    """Waits briefly for a lock, which another attempt may hold to see whether it has an owner."""
    give_up = now() + GLANCE
    while not (lock := _try_lock(root)) and now() < give_up:
        mirror.scope.sleep(0.005)
    return lock


def _try_lock(root: Path) -> Lock | None:
    lock = Lock(root.with_suffix(".lock"))
    return lock if lock.try_acquire() else None
