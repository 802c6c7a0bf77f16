"""Bringing the base's commits into a pushed branch, by a merge or by replaying the branch.

Having a worker finish a merge: it starts inside the conflict, and only ever changes files.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.phases.checkout import Checkout, find_checkpoint, occupy
from executor.phases.commit import accept, refuse_protected, run_fixes
from executor.phases.publish import adopt_verified_work, earlier_evidence
from executor.phases.repository import Repository
from executor.phases.verify import verify_commit
from executor.phases.worker.preamble import EARLIER_TRY, Origin, Start
from executor.workspace.commits import EXECUTOR, Commit, Committer, list_commits
from executor.workspace.merging import Merge, Merger
from executor.workspace.worktree.snapshot import Snapshot

AGENT_TOTALS = ("cost_usd", "input_tokens", "output_tokens", "turns", "tool_calls", "denials")


def resolve(checkout: Checkout, merge: Merge, **material: object) -> str:
    """Gives the tree that the worker made of the merge."""
    _require_resolvable(checkout, merge)
    mirror = checkout.repo.mirror
    as_merged = Committer(mirror, EXECUTOR).commit(merge.tree, [merge.ours], "As git merged it\n")
    checkout = replace(checkout, head=merge.ours)
    checkout.set_up_work(as_merged)
    checkout.worktree.enter(merge)
    with _one_account(checkout.attempt):
        checkout.work(conflicts=merge.conflicts, complaints=merge.complaints, **material)
    snapshot = checkout.locked.snapshot()
    _require_still_merging(merge, snapshot)
    _require_resolved(checkout, merge, snapshot.tree)
    run_fixes(checkout)
    tree = checkout.save(None if checkout.repo.policy.fix else snapshot).tree
    refuse_protected(checkout, mirror.changed_paths(merge.tree, tree))
    return tree


@contextmanager
def _one_account(attempt: Attempt) -> Iterator[None]:
    """A rebase may launch its agent several times, all under one cap and in one report."""
    claim, earlier = attempt.claim, attempt.evidence.agent
    if earlier:
        attempt.claim = replace(claim, spent=claim.spent + (earlier.cost_usd or 0))
    try:
        yield
    finally:
        attempt.claim, run = claim, attempt.evidence.agent
        if earlier and run and run is not earlier:
            counted = (name for name in AGENT_TOTALS if getattr(earlier, name))
            totals = {name: getattr(earlier, name) + (getattr(run, name) or 0) for name in counted}
            attempt.evidence.agent = replace(run, **totals)


def _require_resolvable(checkout: Checkout, merge: Merge) -> None:
    refuse_protected(checkout, merge.conflicts, "conflict, which only a person may resolve")
    if not checkout.attempt.job.agent and not checkout.attempt.job.argv:
        what = some_of(merge.conflicts or merge.complaints)
        raise AttemptError(
            ErrorKind.CONFLICTS_UNRESOLVED,
            f"{merge.theirs[:12]} conflicts in {what}, and the job has no worker. Submit it with "
            "--agent, or resolve the conflicts by hand.",
        )


def _require_still_merging(merge: Merge, snapshot: Snapshot) -> None:
    """A worker that called the merge off leaves a tree which silently lacks one side."""
    if snapshot.head != merge.ours:
        message = f"The worker moved HEAD to {snapshot.head[:12]}. It may only change files."
        raise AttemptError(ErrorKind.HISTORY_REWRITTEN, message)
    if snapshot.aside.get(merge.operation) != merge.theirs:
        kind = ErrorKind.HISTORY_REWRITTEN if merge.is_pick else ErrorKind.WRONG_PARENTS
        message = f"The worker called off or replaced the {merge.operation} of {merge.theirs[:12]}."
        raise AttemptError(kind, message)


def _require_resolved(checkout: Checkout, merge: Merge, tree: str) -> None:
    """A conflict with no markers, as in a binary file, is settled by an edit or by `git add`."""
    mirror = checkout.repo.mirror
    edited = set(mirror.changed_paths(merge.tree, tree))
    marked = [
        path
        for path in sorted({*edited, *merge.conflicts})
        if merge.has_markers(
            mirror.read_file(tree, path) or b"", mirror.read_file(merge.tree, path) or b""
        )
    ]
    if marked:
        message = f"Conflict markers are left in {some_of(marked)}."
        raise AttemptError(ErrorKind.CONFLICTS_UNRESOLVED, message)
    if untouched := sorted(checkout.worktree.unmerged() - edited):
        message = f"These were neither changed nor accepted with `git add`: {some_of(untouched)}."
        raise AttemptError(ErrorKind.CONFLICTS_UNRESOLVED, message)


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
        attempt.evidence.checkpoint = checkout.locked.save(snapshot).commit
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
