"""This module checkpoints a job while its worker runs, so that a power cut costs only minutes."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

from executor.model.errors import AttemptError
from executor.model.evidence import Phase
from executor.phases.repository import Branch
from executor.process.clock import NEVER, now
from executor.process.scope import Watcher
from executor.workspace.worktree.pool import WANTED, LockedWorktree

LOOK_EVERY = 0.5  # For a request from `diff`.
LONGEST = 300.0
REST = 10  # The pause after a checkpoint is at least this many times as long as it took.


@contextmanager
def checkpointing(branch: Branch, locked: LockedWorktree) -> Iterator[None]:
    """Checkpoints the worktree every `checkpoint_interval` during the block, and on request."""
    watchers, watcher = branch.attempt.scope.watchers, _Checkpointer(branch, locked)
    watchers.append(watcher)
    try:
        yield
    finally:
        watchers.remove(watcher)


class _Checkpointer(Watcher):
    def __init__(self, branch: Branch, locked: LockedWorktree) -> None:
        self._attempt, self._locked, self._deadline = branch.attempt, locked, branch.worker_deadline
        self._request = locked.worktree.root / WANTED
        self._interval = branch.attempt.settings.checkpoint_interval
        self._look_at, self._save_at = now() + LOOK_EVERY, now() + self._interval
        self._has_failed = False

    def due(self) -> float:
        return self._look_at

    def attend(self, ready: Container[int]) -> None:
        if now() < self._look_at:
            return
        # Saving waits in the same scope, which must not call us again meanwhile.
        attempt, began, self._look_at = self._attempt, now(), NEVER
        is_working = attempt.journal.phase is Phase.WORK and not attempt.scope.reason
        is_wanted = self._request.exists()
        if is_working and (is_wanted or began >= self._save_at):
            self._save()
            self._save_at = now() + max(self._interval, REST * (now() - began))
            if is_wanted:
                self._request.unlink(missing_ok=True)
        self._look_at = now() + LOOK_EVERY

    def _save(self) -> None:
        """Makes a checkpoint if it can. The worker may move files as git reads them."""
        attempt = self._attempt
        try:
            # The last of the disk is for the worker, and for its final checkpoint.
            if attempt.home.free_bytes() >= attempt.settings.min_free_disk:
                self._locked.save_interim(min(self._deadline, now() + LONGEST))
            self._has_failed = False
        except (AttemptError, OSError, ValueError) as error:
            if self._has_failed and not attempt.scope.reason:
                attempt.log.note(f"the running job could not be checkpointed: {error}")
            self._has_failed = True
