"""This module brings the base's commits into a pushed branch, by a merge or by a rebase.

Git does the work in the mirror. A worker is launched only for a conflict: it starts inside the
merge, and only ever changes files. The executor makes every commit.
"""

from functools import cached_property

from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.records import replace
from executor.phases.checkout import find_checkpoint, lock_tree
from executor.phases.commit import accept, refuse_protected, refuse_unstorable, run_fixes
from executor.phases.former_base import former_forks
from executor.phases.repository import Branch
from executor.phases.stack import squashed_below
from executor.phases.tree import Tree
from executor.phases.trust import untrusted_commit
from executor.phases.verify import Verified, adopt, earlier_proof, verify
from executor.workspace.commits import EXECUTOR, JOB_TRAILER, Commit, Committer, list_commits
from executor.workspace.merging import Merge, Merger
from executor.workspace.worktree.snapshot import Snapshot


def integrated_earlier(branch: Branch) -> Verified | None:
    """Returns an earlier attempt's verified merge or rebase, if that can still be published.

    Its push replaces the branch, so the branch must be where that work began or ended.
    """
    earlier = branch.earlier
    if not earlier or branch.pushed_head not in (earlier.start_head, earlier.end_head):
        return None
    if not (proof := earlier_proof(branch)) or not proof.holds_for(branch):
        return None
    return adopt(branch, proof)


class Integration:
    """Merges into a pushed branch or rebases it. It locks a worktree only when it needs one."""

    def __init__(self, branch: Branch) -> None:
        assert branch.pushed_head
        self._branch, self._mirror, self._head = branch, branch.mirror, branch.pushed_head
        branch.attempt.journal.saw(start_head=self._head)
        if not self._mirror.merge_base(self._head, branch.base_head):
            message = f"{branch.job.branch} and {branch.base} have no commit in common."
            raise AttemptError(ErrorKind.MERGE_FAILED, message)
        self._merger = Merger(
            self._mirror, branch.base_head, branch.attempt.scratch.root / "merging"
        )
        sandboxed = bool(untrusted_commit(branch, self._head))
        self._committer = Committer(self._mirror, branch.author, branch.job.recurring, sandboxed)
        self._by_git_alone = True  # Until a worker is launched. Only then do approvals lapse.

    def merge(self, commit: str) -> Merge:
        """Merges a commit into the branch's head, as far as git can."""
        return self._merger.merge(self._head, commit)

    def conclude(self, merge: Merge, **trouble: object) -> str:
        """Makes the merge commit. A worker is launched for conflicts, or for any `trouble`."""
        branch = self._branch
        tree = self._resolve(merge, **trouble) if trouble or not merge.is_clean else merge.tree
        message = (
            f"Merge {branch.base} at {merge.theirs[:12]} into {branch.job.branch}\n\n"
            f"{JOB_TRAILER}: {branch.attempt.claim.lease.job_id}\n"
        )
        return self._committer.commit_for_job(tree, [merge.ours, merge.theirs], message)

    def rebase(self) -> str:
        """Replays the branch on the base, and returns its new head.

        A merge commit can hold resolutions and fixes that replaying would lose. So a branch with
        one is flattened only where that gives the very tree that merging the base would.
        """
        mirror, base_head = self._mirror, self._branch.base_head
        unapplied = ("--no-merges", "--cherry-pick", "--right-only", f"{base_head}...{self._head}")
        lost, below = former_forks(self._branch), squashed_below(self._branch)
        commits, head = list_commits(mirror, *unapplied, "--not", *lost, *below), base_head
        if list_commits(mirror, "--merges", "-1", self._head, f"^{base_head}"):
            if lost:
                return self._flattened_without(commits, [*lost, *below])
            merge = self._merge_base_holding(below)
            return self._flattened(commits, merge) or self.conclude(merge)
        for commit in commits:
            pick = self._merger.pick(head, commit)
            head = self._replayed(commit, head, pick.tree if pick.is_clean else self._resolve(pick))
        return head

    def verify(self, commit: str) -> Verified:
        """Verifies the new head. It is checkpointed first, so that a retry knows of it."""
        branch, mirror = self._branch, self._mirror
        checkpoint = self._tree.locked.save(Snapshot(commit, mirror.tree_of(commit)))
        branch.attempt.journal.saw(checkpoint=checkpoint.commit)
        accept(branch, commit, mirror.merge_base(branch.base_head, commit) or branch.base_head)
        verified = verify(self._tree, commit)
        if not self._by_git_alone:
            return verified
        verification = replace(verified.verification, rebased_from=self._head)
        branch.attempt.journal.saw(verification=verification)
        return Verified(commit, verification)

    def _merge_base_holding(self, squashed: list[str]) -> Merge:
        """Merges the base as if it descended from the commits that were squashed into it."""
        base_head = self._branch.base_head
        if not squashed:
            return self.merge(base_head)
        stand_in = Committer(self._mirror, EXECUTOR).commit(
            self._mirror.tree_of(base_head), [base_head, *squashed], "A stand-in\n"
        )
        return replace(self.merge(stand_in), theirs=base_head)

    def _flattened_without(self, commits: list[Commit], lost: list[str]) -> str:
        """Flattens a branch that holds commits which the base has lost. A merge would keep them."""
        mirror, base_head = self._mirror, self._branch.base_head
        [head] = list_commits(mirror, "-1", self._head)
        forks = [*lost, *filter(None, [mirror.merge_base(base_head, self._head)])]
        own_work = self._merger.pick(base_head, replace(head, parents=forks))
        if flat := self._flattened(commits, own_work):
            return flat
        raise AttemptError(
            ErrorKind.BROKEN_LINEAGE,
            f"{self._branch.job.branch} holds {lost[0][:12]}, which is no longer on "
            f"{self._branch.base}, and merges that cannot be replayed. Rebase it by hand.",
        )

    def _flattened(self, commits: list[Commit], merge: Merge) -> str | None:
        if not merge.is_clean:
            return None
        head = self._branch.base_head
        for commit in commits:
            if not (pick := self._merger.pick(head, commit)).is_clean:
                return None
            head = self._replayed(commit, head, pick.tree)
        return head if self._mirror.tree_of(head) == merge.tree else None

    def _replayed(self, commit: Commit, onto: str, tree: str) -> str:
        """Replays one commit. One that has become empty is dropped; one made empty is kept."""
        tree_of = self._mirror.tree_of
        if tree == tree_of(onto) and commit.tree not in map(tree_of, commit.parents):
            note = f"dropped {commit.id[:12]}, which has nothing left to change"
            self._branch.attempt.log.note(note)
            return onto
        return self._committer.replay(commit, tree, onto)

    def _resolve(self, merge: Merge, **trouble: object) -> str:
        """Has the worker finish a merge, and returns the id of the tree that it made."""
        branch, mirror = self._branch, self._mirror
        _require_resolvable(branch, merge)
        self._by_git_alone = False
        [theirs] = list_commits(mirror, "-1", merge.theirs)
        material = {"commit": theirs, "is_pick": merge.is_pick, "red_checks": []} | trouble
        merged = Committer(mirror, EXECUTOR).commit(merge.tree, [merge.ours], "As git merged it\n")
        tree = replace(self._tree, head=merge.ours)
        if branch.attempt.sandboxed:
            self._committer = replace(self._committer, sandboxed=True)
        tree.set_up_work(merged)
        tree.worktree.enter(merge)
        tree.work(conflicts=merge.conflicts, complaints=merge.complaints, **material)
        snapshot = tree.snapshot()
        _require_still_merging(merge, snapshot)
        _require_resolved(tree, merge, snapshot.tree)
        edited = set(mirror.changed_paths(merge.tree, snapshot.tree))
        branch.attempt.journal.saw_paths(
            edited_beyond_conflicts=sorted(edited - {*merge.conflicts})
        )
        refuse_unstorable(snapshot.left_out)
        run_fixes(tree)
        resolved = tree.save(None if branch.policy.fix else snapshot).tree
        refuse_protected(branch, mirror.changed_paths(merge.tree, resolved))
        return resolved

    @cached_property
    def _tree(self) -> Tree:
        """Locks the worktree. Earlier edits were made to another merge, so they are set aside."""
        return lock_tree(self._branch, None, set_aside=find_checkpoint(self._branch))


def _require_resolvable(branch: Branch, merge: Merge) -> None:
    refuse_protected(branch, merge.conflicts, "conflict, which only a person may resolve")
    if not branch.job.agent and not branch.job.argv:
        what = some_of(merge.conflicts or merge.complaints)
        raise AttemptError(
            ErrorKind.CONFLICTS_UNRESOLVED,
            f"{merge.theirs[:12]} conflicts in {what}, and the job has no worker. Submit it with "
            "--agent, or resolve the conflicts by hand.",
        )


def _require_still_merging(merge: Merge, snapshot: Snapshot) -> None:
    """Refuses a merge that the worker called off, whose files would silently lack one side."""
    if snapshot.head != merge.ours:
        message = f"The worker moved HEAD to {snapshot.head[:12]}. It may only change files."
        raise AttemptError(ErrorKind.HISTORY_REWRITTEN, message)
    if snapshot.aside.get(merge.operation) != merge.theirs:
        kind = ErrorKind.HISTORY_REWRITTEN if merge.is_pick else ErrorKind.WRONG_PARENTS
        message = f"The worker called off or replaced the {merge.operation} of {merge.theirs[:12]}."
        raise AttemptError(kind, message)


def _require_resolved(tree: Tree, merge: Merge, resolved: str) -> None:
    """Refuses conflicts that are left. One with no markers is settled by an edit or `git add`."""
    mirror = tree.branch.mirror
    edited = set(mirror.changed_paths(merge.tree, resolved))
    marked = [
        path
        for path in sorted({*edited, *merge.conflicts})
        if merge.has_markers(
            mirror.read_file(resolved, path) or b"", mirror.read_file(merge.tree, path) or b""
        )
    ]
    if marked:
        message = f"Conflict markers are left in {some_of(marked)}."
        raise AttemptError(ErrorKind.CONFLICTS_UNRESOLVED, message)
    if untouched := sorted(tree.worktree.unmerged() - edited):
        message = f"These were neither changed nor accepted with `git add`: {some_of(untouched)}."
        raise AttemptError(ErrorKind.CONFLICTS_UNRESOLVED, message)
