"""Having a worker finish a merge: it starts inside the conflict, and only ever changes files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from executor.attempt.checkout import Checkout
from executor.attempt.commit import refuse_protected, run_fixes
from executor.attempt.context import Attempt
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.workspace.commits import EXECUTOR, Committer
from executor.workspace.merging import Merge
from executor.workspace.snapshot import Snapshot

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
    snapshot = checkout.tenancy.snapshot()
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
