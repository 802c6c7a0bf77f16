"""This module runs the checks on the tree that a merge will give, and pushes nothing.

Two changes can each pass and fail together, with no file in common. Where they do, the commit of
the base that this one clashes with is found by bisection.
"""

from bisect import bisect_left

from executor.config.settings import SandboxUse
from executor.model.errors import AttemptError, ErrorKind, bounded
from executor.model.records import replace
from executor.phases.checkout import lock_tree
from executor.phases.repository import Branch
from executor.phases.tree import Tree
from executor.phases.trust import require_sandbox
from executor.phases.verify import verify_as_left
from executor.workspace.commits import EXECUTOR, Commit, Committer, list_commits
from executor.workspace.merging import Merge, Merger
from executor.workspace.remote import read_head

RED = (ErrorKind.CHECK_FAILED, ErrorKind.SETUP_FAILED)
LONGEST_SUBJECT = 200


def verify_merged_tree(branch: Branch, head: str) -> None:
    """Returns only if the checks have passed on the merge of `head` into the base."""
    attempt = branch.attempt
    merger = Merger(branch.mirror, branch.base_head, attempt.scratch.root / "merging")
    merge = merger.merge(branch.base_head, head)
    if not merge.is_clean:
        raise AttemptError(ErrorKind.MERGE_REFUSED, f"{head[:12]} conflicts with {branch.base}.")
    if all(check.defer_to_ci for check in branch.checks) or _has_passed(branch, head, merge.tree):
        return
    attempt.log.note(f"checking the merge of {head} into {branch.base} at {branch.base_head}")
    tree = _lock_tree(branch)
    if not (failure := _failure_of(tree, _commit(branch, merge))):
        return
    verification, clash = attempt.journal.outcome.evidence.verification, None
    try:
        if branch.mirror.descends(head, branch.base_head):
            raise failure
        clash = _find_clash(tree, merger, head)
    finally:  # The evidence must show the merge, and not the last run of the search.
        clashes_with = clash.id if clash else None
        attempt.journal.saw(verification=replace(verification, clashes_with=clashes_with))
    subject = bounded(clash.message.partition("\n")[0], LONGEST_SUBJECT)
    raise AttemptError(
        ErrorKind.CHECKS_RED,
        f"#{branch.job.pr} clashes with {clash.id[:12]} on {branch.base} ({subject}). "
        f"Merged, the two fail: {failure.message}",
    )


def require_unmoved_base(branch: Branch) -> None:
    """Hands the job back if the base has moved since it was fetched. No forge pins a base."""
    if read_head(branch.mirror, branch.base) != branch.base_head:
        message = f"{branch.base} moved while the merge was being checked."
        raise AttemptError(ErrorKind.MERGE_NOT_READY, message)


def _has_passed(branch: Branch, head: str, tree: str) -> bool:
    """Says whether the merge gives the head's own files, and these very checks passed on those."""
    proofs = (each.verification for each in branch.attempt.claim.published)
    return tree == branch.mirror.tree_of(head) and any(
        (proof.tested_head, proof.policy_digest) == (head, branch.policy_digest) for proof in proofs
    )


def _lock_tree(branch: Branch) -> Tree:
    """Locks a worktree. The job is sandboxed as a repair of the same branch would be.

    That is left until now because most merges run nothing, and need no sandbox.
    """
    attempt, settings = branch.attempt, branch.attempt.settings
    is_own = attempt.job.argv and settings.trusts(attempt.claim.submitters)
    if not (is_own or attempt.sandboxed or settings.sandbox is SandboxUse.OFF):
        require_sandbox(attempt, "it runs the checks on a pull request's code")
    tree = lock_tree(branch, None)
    tree.warm_up()
    return tree


def _find_clash(tree: Tree, merger: Merger, head: str) -> Commit:
    """Returns the first commit that the base has gained with which the head fails."""
    branch = tree.branch
    if failure := _failure_of(tree, branch.base_head):
        message = f"{branch.base} itself is red at {branch.base_head[:12]}: {failure.message}"
        raise AttemptError(ErrorKind.BASE_RED, message)

    def clashes(commit: Commit) -> bool:
        merge = merger.merge(commit.id, head)
        return merge.is_clean and bool(_failure_of(tree, _commit(branch, merge)))

    gained = list_commits(branch.mirror, "--first-parent", branch.base_head, f"^{head}")
    first = gained[bisect_left(gained, True, hi=len(gained) - 1, key=clashes)]
    # One that fails today's checks by itself shows nothing about the head.
    return gained[-1] if first is gained[-1] or _failure_of(tree, first.id) else first


def _commit(branch: Branch, merge: Merge) -> str:
    parents = [merge.ours, merge.theirs]
    return Committer(branch.mirror, EXECUTOR).commit(merge.tree, parents, "A trial merge\n")


def _failure_of(tree: Tree, commit: str) -> AttemptError | None:
    """Sets a commit up and runs the checks on it."""
    tree.reset_to(commit, commit)
    try:
        tree.set_up()
        verify_as_left(tree)
    except AttemptError as error:
        if error.kind not in RED:
            raise
        return error
    return None
