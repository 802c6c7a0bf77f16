"""This module keeps unfinished work on the remote, where `share_checkpoints` asks for that."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from executor.attempt.attempt import Attempt, Resource
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase
from executor.model.outcome import Outcome
from executor.phases.repository import Branch
from executor.phases.secret_scan import refuse_leaks
from executor.process.clock import NEVER, now
from executor.workspace import features, lfs
from executor.workspace.shared_checkpoints import SharedCheckpoint, peek_at_head
from executor.workspace.worktree.pool import LockedWorktree
from executor.workspace.worktree.snapshot import snapshot_of_commit

LAST_PUSH_ALLOWANCE = 30.0


def take_up_shared_work(branch: Branch) -> None:
    """Fetches what another host left, and updates the remote's copy when this attempt closes."""
    if shared := _shared(branch):
        saved = branch.attempt.claim.saved
        shared.bring_home(saved.outcome.evidence.checkpoint if saved and saved.outcome else None)
        branch.attempt.hold(_RemoteCopy(branch, shared))


@contextmanager
def sharing_commits(branch: Branch, locked: LockedWorktree) -> Iterator[None]:
    """Sends the worker's commits as they appear, since a host that dies makes no checkpoint."""
    shared, scope = _shared(branch), branch.attempt.scope
    watchers = [_CommitWatcher(_RemoteCopy(branch, shared), locked)] if shared else []
    scope.watchers += watchers
    try:
        yield
    finally:
        for watcher in watchers:
            scope.watchers.remove(watcher)


@dataclass(frozen=True)
class _RemoteCopy(Resource):
    """Holds the remote's copy of a job's checkpoint."""

    branch: Branch
    shared: SharedCheckpoint

    def share(self, outcome: Outcome) -> None:
        attempt = self.branch.attempt
        if attempt.scope.reason and attempt.scope.reason.kind is ErrorKind.LEASE_LOST:
            return
        attempt.journal.enter(Phase.CHECKPOINT)
        with attempt.scope.shielded(LAST_PUSH_ALLOWANCE), _noting_failure(attempt):
            if outcome.error_kind is None or outcome.evidence.publication:
                self.shared.remove(attempt.link.confirm_lease)
            elif outcome.evidence.checkpoint:
                self.put(outcome.evidence.checkpoint)

    def put(self, commit: str) -> None:
        branch = self.branch
        refuse_leaks(branch, commit, branch.filters | features.notice(branch.mirror, commit))
        lfs.upload(branch.mirror, commit, branch.last_trusted)
        self.shared.put(commit, branch.attempt.link.confirm_lease)


class _CommitWatcher:
    """Looks at the worker's HEAD once each heartbeat, and sends it when it has moved."""

    def __init__(self, copy: _RemoteCopy, locked: LockedWorktree) -> None:
        self._attempt, self._copy, self._locked = copy.branch.attempt, copy, locked
        self._sent = locked.owner.unsaved_since
        self._pause = self._attempt.settings.heartbeat
        self._due = now() + self._pause

    def descriptors(self) -> tuple[()]:
        return ()

    def due(self) -> float:
        return self._due

    def attend(self, ready: Container[int]) -> None:
        if now() < self._due:
            return
        # Sending waits in the same scope, which must not call us again meanwhile.
        attempt, self._due = self._attempt, NEVER
        head = peek_at_head(self._locked.worktree, self._copy.shared.branch)
        is_working = attempt.journal.phase is Phase.WORK and not attempt.scope.reason
        if head and head != self._sent and is_working:
            self._pause *= (
                2  # The longer pause stands if this fails, as it will again for a secret.
            )
            with _noting_failure(attempt):
                self._send(head)
                self._sent, self._pause = head, attempt.settings.heartbeat
        self._due = now() + self._pause

    def _send(self, head: str) -> None:
        snapshot = snapshot_of_commit(self._locked.worktree, head)
        checkpoints, owner = self._locked.checkpoints, self._locked.owner
        self._copy.put(checkpoints.commit(snapshot, owner.checkpoint, owner.base_head))


def _shared(branch: Branch) -> SharedCheckpoint | None:
    job = branch.job
    if job.branch and job.traits.can_be_resumed and branch.settings.share_checkpoints:
        return SharedCheckpoint(branch.checkpoints, job.branch)
    return None


@contextmanager
def _noting_failure(attempt: Attempt) -> Iterator[None]:
    """Turns a failure into a note in the log, since the work is safe on this host either way."""
    try:
        yield
    except (AttemptError, OSError) as error:
        attempt.log.note(f"the checkpoint on the remote was left as it is: {error}")
