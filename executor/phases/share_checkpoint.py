"""Keeping a job's work on the remote while it is unfinished, where the settings ask for that."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import Phase
from executor.phases.repository import Repository
from executor.phases.secret_scan import find_leaks
from executor.process.clock import NEVER, now
from executor.workspace import lfs
from executor.workspace.shared_checkpoints import SharedCheckpoint, peek_at_head
from executor.workspace.worktree.pool import LockedWorktree
from executor.workspace.worktree.snapshot import snapshot_of_commit

LAST_PUSH_ALLOWANCE = 30.0


def take_up_shared_work(attempt: Attempt, repo: Repository) -> None:
    """Bring in what another host left, and see to the remote's copy when this attempt ends."""
    if shared := _shared(attempt, repo):
        saved = attempt.claim.saved
        shared.bring_home(saved.outcome.evidence.checkpoint if saved and saved.outcome else None)
        attempt.resources.callback(_settle, attempt, repo, shared)


@contextmanager
def sharing_commits(attempt: Attempt, repo: Repository, locked: LockedWorktree) -> Iterator[None]:
    """A host that dies makes no checkpoint, so the worker's commits are sent as they appear."""
    shared = _shared(attempt, repo)
    watchers = [_CommitWatcher(attempt, repo, locked, shared)] if shared else []
    attempt.scope.watchers += watchers
    try:
        yield
    finally:
        for watcher in watchers:
            attempt.scope.watchers.remove(watcher)


class _CommitWatcher:
    def __init__(
        self, attempt: Attempt, repo: Repository, locked: LockedWorktree, shared: SharedCheckpoint
    ) -> None:
        self._attempt, self._repo, self._tenancy, self._shared = attempt, repo, locked, shared
        self._sent = locked.owner.unsaved_since
        self._pause = attempt.settings.heartbeat
        self._due = now() + self._pause

    def descriptors(self) -> tuple[()]:
        return ()

    def due(self) -> float:
        return self._due

    def attend(self, ready: Container[int]) -> None:
        if now() < self._due:
            return
        # Sending waits in the same scope, which must not call us again meanwhile.
        self._due = NEVER
        head = peek_at_head(self._tenancy.worktree, self._shared.branch)
        is_working = self._attempt.phase is Phase.WORK and not self._attempt.scope.reason
        if head and head != self._sent and is_working:
            self._pause *= 2  # Stands if this fails, as it will again for a secret.
            with _noting_failure(self._attempt):
                self._send(head)
                self._sent, self._pause = head, self._attempt.settings.heartbeat
        self._due = now() + self._pause

    def _send(self, head: str) -> None:
        snapshot = snapshot_of_commit(self._tenancy.worktree, head)
        commit = self._repo.checkpoints.commit(snapshot, self._tenancy.owner.checkpoint)
        _put(self._attempt, self._repo, self._shared, commit)


def _shared(attempt: Attempt, repo: Repository) -> SharedCheckpoint | None:
    job = attempt.job
    resumable = job.type.publishes and not job.type.resolves_conflicts
    if job.branch and resumable and repo.settings.share_checkpoints:
        return SharedCheckpoint(repo.checkpoints, job.branch)
    return None


def _settle(attempt: Attempt, repo: Repository, shared: SharedCheckpoint) -> None:
    outcome, reason = attempt.outcome, attempt.scope.reason
    if reason and reason.kind is ErrorKind.LEASE_LOST:
        return
    attempt.enter(Phase.CHECKPOINT)
    with attempt.scope.shielded(LAST_PUSH_ALLOWANCE), _noting_failure(attempt):
        if outcome.error_kind is None or outcome.evidence.publication:
            shared.remove(attempt.link.confirm_lease)
        elif outcome.evidence.checkpoint:
            # The search for secrets needs a scratch folder, and the attempt's is gone by now.
            attempt.resources.callback(attempt.scratch.remove)
            attempt.scratch.create()
            _put(attempt, repo, shared, outcome.evidence.checkpoint)


def _put(attempt: Attempt, repo: Repository, shared: SharedCheckpoint, commit: str) -> None:
    if attempt.secrets and (leaks := find_leaks(attempt, repo, commit)):
        raise AttemptError(ErrorKind.SECRET_COMMITTED, f"there is a secret in {some_of(leaks)}")
    lfs.upload(repo.mirror, commit, repo.base_head)
    shared.put(commit, attempt.link.confirm_lease)


@contextmanager
def _noting_failure(attempt: Attempt) -> Iterator[None]:
    """The work is safe on this host either way."""
    try:
        yield
    except (AttemptError, OSError) as error:
        attempt.log.note(f"the checkpoint on the remote was left as it is: {error}")
