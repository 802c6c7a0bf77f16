"""This module verifies a commit: it runs the checks on that commit alone, and returns the proof."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from executor.attempt.programs import run_shell
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import CheckResult, Phase, Verification
from executor.model.job_type import Start
from executor.phases.checkout import Tree, lock_tree
from executor.phases.checks import ChecksFailed, run_checks
from executor.phases.commit import accept, refuse_protected
from executor.phases.repository import Branch
from executor.sandbox.plan import Role
from executor.workspace.worktree.tree import Worktree


@dataclass(frozen=True)
class Verified:
    """Proves that a commit passed its checks under one policy. `publish` takes nothing else."""

    commit: str
    verification: Verification

    def __post_init__(self) -> None:
        if self.verification.tested_head != self.commit or not self.verification.allows_success:
            raise ValueError(f"the evidence does not show that {self.commit} passed")

    def holds_for(self, branch: Branch) -> bool:
        """Says whether the policy and checks that made this proof are still the branch's."""
        return self.verification.policy_digest == branch.policy_digest


def verify(tree: Tree, commit: str) -> Verified:
    """Runs the checks. They see the commit and what setup makes of it, and no more of the work."""
    tree.attempt.journal.enter(Phase.VERIFY)
    if _any_runs_here(tree.branch):
        tree.warm_up()
        tree.reset_to(commit, commit)
        tree.set_up()
    try:
        return Verified(commit, _run_checks(tree, commit, before={"HEAD": commit}))
    except ChecksFailed as failure:
        if tree.branch.job.agent:
            _blame_base_if_red(tree, failure.results)
        raise


def verify_as_left(tree: Tree) -> None:
    """Runs the checks on the files as they lie. This proves nothing that could be published."""
    if _any_runs_here(tree.branch):
        tree.remove_env_files()
    _run_checks(tree, tree.worktree.worker_ref())


def verified_earlier(branch: Branch) -> Verified | None:
    """Returns the work of an earlier attempt that got as far as publishing, so no worker is needed.

    Where the policy or the checks have changed since, that work is verified again.
    """
    if not (proof := earlier_proof(branch)):
        return None
    if branch.job.traits.start is not Start.BASE:
        branch.require_built_on(proof.commit)
    return adopt(branch, proof) if proof.holds_for(branch) else _verify_again(branch, proof.commit)


def earlier_proof(branch: Branch) -> Verified | None:
    """Returns the last attempt's proof, unless the operator has since asked for more work."""
    claim, earlier = branch.attempt.claim, branch.earlier
    if not earlier or not earlier.verification.allows_success:
        return None
    if (
        claim.note
        and claim.saved
        and claim.saved.outcome
        and claim.saved.outcome.note != claim.note
    ):
        return None
    commit = earlier.verification.tested_head
    return Verified(commit, earlier.verification) if commit and branch.mirror.has(commit) else None


def adopt(branch: Branch, proof: Verified) -> Verified:
    """Makes an earlier attempt's proof part of this attempt's evidence."""
    _take_over_work(branch, proof.commit)
    branch.attempt.journal.saw(verification=proof.verification)
    branch.attempt.log.note(f"{proof.commit} is already verified; only publishing is left")
    return proof


def _verify_again(branch: Branch, commit: str) -> Verified:
    mirror = branch.mirror
    _take_over_work(branch, commit)
    branch.attempt.log.note(f"{commit} was verified under another policy, so it is verified again")
    fork_point = mirror.merge_base(branch.base_head, commit) or branch.base_head
    changed = set(mirror.changed_paths(fork_point, commit))
    refuse_protected(
        branch, changed & set(mirror.changed_paths(branch.builds_on or fork_point, commit))
    )
    accept(branch, commit, fork_point)
    return verify(lock_tree(branch, None), commit)


def _take_over_work(branch: Branch, commit: str) -> None:
    """Reports the checkpoint and the result of the attempt that did the work."""
    journal, saved = branch.attempt.journal, branch.attempt.claim.saved
    assert saved and saved.outcome
    journal.saw(checkpoint=saved.outcome.evidence.checkpoint, start_head=commit, end_head=commit)
    journal.set_result(dict(saved.outcome.result))


def _run_checks(tree: Tree, head: str | None, before: dict[str, str] | None = None) -> Verification:
    return run_checks(
        tree.attempt,
        tree.place,
        tree.branch.policy.checks,
        head=head,
        policy_digest=tree.branch.policy_digest,
        tree_state=partial(_state, tree.worktree),
        before=before,
    )


def _any_runs_here(branch: Branch) -> bool:
    return not all(check.defer_to_ci for check in branch.checks)


def _state(worktree: Worktree) -> dict[str, object]:
    """Describes HEAD and each tracked file that differs from the commit."""
    state: dict[str, object] = {"HEAD": worktree.worker_ref()}
    for name in worktree.modified():
        state[f"./{name}"] = "deleted"
        with suppress(OSError):
            status = os.lstat(worktree.tree / name)
            state[f"./{name}"] = status.st_ino, status.st_size, status.st_ctime_ns
    return state


def _blame_base_if_red(tree: Tree, results: list[CheckResult]) -> None:
    """Parks the job if a failed check of the repository's fails on the base too.

    An agent would only spend its attempts on it. Each check is tried once for each base head.
    """
    branch = tree.branch
    failed = [pair for pair in zip(branch.policy.checks, results, strict=False) if pair[1].failed]
    known_green = _green_on_this_base(branch)
    if any(check.name not in known_green for check, _ in failed):
        tree.reset_to(branch.base_head, branch.base_head)
        tree.set_up()
    heading = f"check on {branch.base}"
    run = partial(run_shell, tree.attempt, tree.place, Role.CHECK, heading=heading)
    for check, result in failed:
        result.passed_on_base = (
            check.name in known_green or run(check.run, timeout=check.timeout).ok
        )
        if not result.passed_on_base:
            raise AttemptError(
                ErrorKind.BASE_RED,
                f"The check `{check.name}` fails on {branch.base} too, at {branch.base_head[:12]}. "
                "Mend it there and retry the job; its work is saved.",
            )


def _green_on_this_base(branch: Branch) -> set[str]:
    previous = branch.attempt.claim.previous
    evidence = previous.outcome.evidence if previous and previous.outcome else None
    if not evidence or evidence.base_head != branch.base_head:
        return set()
    return {check.name for check in evidence.verification.checks if check.passed_on_base}
