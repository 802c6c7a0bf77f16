"""Bringing the base's commits into a pushed branch, by a merge or by replaying the branch."""

from dataclasses import replace
from functools import cached_property

from executor.attempt.checkout import Checkout, find_checkpoint, occupy
from executor.attempt.commit import accept
from executor.attempt.conflicts import resolve
from executor.attempt.context import Attempt
from executor.attempt.prompt import EARLIER_TRY, Origin, Start
from executor.attempt.publish import adopt_verified_work, earlier_evidence
from executor.attempt.repository import Repository
from executor.attempt.verify import verify_commit
from executor.model.errors import AttemptError, ErrorKind
from executor.workspace.commits import Commit, Committer, list_commits
from executor.workspace.merging import Merge, Merger
from executor.workspace.snapshot import Snapshot


def adopt_integrated_work(attempt: Attempt, repo: Repository) -> bool:
    """Only while the branch is where that work began or ended: its push replaces the branch."""
    earlier = earlier_evidence(attempt)
    if not earlier or repo.pushed_head not in (earlier.start_head, earlier.end_head):
        return False
    if adopted := adopt_verified_work(attempt, repo):
        attempt.evidence.start_head = earlier.start_head
    return adopted


class Integration:
    def __init__(self, attempt: Attempt, repo: Repository) -> None:
        assert repo.pushed_head
        self._attempt, self._repo, self._head = attempt, repo, repo.pushed_head
        attempt.evidence.start_head = self._head
        if not repo.mirror.merge_base(self._head, repo.base_head):
            message = f"{attempt.job.branch} and {repo.base} have no commit in common."
            raise AttemptError(ErrorKind.MERGE_FAILED, message)
        self._merger = Merger(repo.mirror, repo.base_head, attempt.scratch.root / "merging")
        self._committer = Committer(repo.mirror, repo.author, attempt.job.recurring)

    def merge(self, commit: str) -> Merge:
        return self._merger.merge(self._head, commit)

    def conclude(self, merge: Merge, **trouble: object) -> str:
        """The merge commit. A worker is launched for conflicts, or for any `trouble` to tell it."""
        attempt, tree = self._attempt, merge.tree
        if trouble or not merge.is_clean:
            tree = self._resolve(merge, **trouble)
        message = (
            f"Merge {self._repo.base} at {merge.theirs[:12]} into {attempt.job.branch}\n\n"
            f"Executor-Job: {attempt.claim.lease.job_id}\n"
        )
        return self._committer.commit(tree, [merge.ours, merge.theirs], message)

    def rebase(self) -> str:
        """The branch's new head, which builds on the base.

        A merge commit can hold resolutions and fixes that replaying would lose. So a branch with
        one is flattened only where that gives the very tree that merging the base would.
        """
        mirror, base_head = self._repo.mirror, self._repo.base_head
        unapplied = ("--no-merges", "--cherry-pick", "--right-only", f"{base_head}...{self._head}")
        commits, head = list_commits(mirror, *unapplied), base_head
        if list_commits(mirror, "--merges", "-1", self._head, f"^{base_head}"):
            merge = self.merge(base_head)
            return self._flattened(commits, merge) or self.conclude(merge)
        for commit in commits:
            pick = self._merger.pick(head, commit)
            head = self._replayed(commit, head, pick.tree if pick.is_clean else self._resolve(pick))
        return head

    def verify(self, commit: str) -> None:
        """The commit is checkpointed first, so that a retry knows of it even with no worker."""
        attempt, repo, checkout = self._attempt, self._repo, self._checkout
        snapshot = Snapshot(commit, repo.mirror.tree_of(commit))
        attempt.evidence.checkpoint = checkout.tenancy.save(snapshot).commit
        accept(checkout, commit, repo.mirror.merge_base(repo.base_head, commit) or repo.base_head)
        verify_commit(checkout, commit)

    def _flattened(self, commits: list[Commit], merge: Merge) -> str | None:
        if not merge.is_clean:
            return None
        head = merge.theirs
        for commit in commits:
            if not (pick := self._merger.pick(head, commit)).is_clean:
                return None
            head = self._replayed(commit, head, pick.tree)
        return head if self._repo.mirror.tree_of(head) == merge.tree else None

    def _replayed(self, commit: Commit, onto: str, tree: str) -> str:
        """A commit that has become empty is dropped. One that was made empty is kept."""
        tree_of = self._repo.mirror.tree_of
        if tree == tree_of(onto) and commit.tree not in map(tree_of, commit.parents):
            self._attempt.log.note(f"dropped {commit.id[:12]}, which has nothing left to change")
            return onto
        return self._committer.replay(commit, tree, onto)

    def _resolve(self, merge: Merge, **trouble: object) -> str:
        [theirs] = list_commits(self._repo.mirror, "-1", merge.theirs)
        material = {"commit": theirs, "is_pick": merge.is_pick, "red_checks": []} | trouble
        return resolve(self._checkout, merge, **material)

    @cached_property
    def _checkout(self) -> Checkout:
        """Earlier edits were made to another merge, so they are only set aside."""
        saved = find_checkpoint(self._attempt, self._repo)
        checkout = occupy(self._attempt, self._repo, self._head, saved)
        if not saved:
            return replace(checkout, start=Start())
        aside = {EARLIER_TRY: saved.commit}
        return replace(checkout, start=Start(Origin.AFRESH), aside=aside)
