"""This module verifies a commit: it runs the checks on that commit alone, and returns the proof."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf

from executor.attempt.programs import run_shell
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import CheckResult, Phase, Verification
from executor.model.job_type import Start
from executor.model.records import replace
from executor.phases.checkout import lock_tree
from executor.phases.checks import ChecksFailed, run_checks
from executor.phases.commit import accept, refuse_protected
from executor.phases.cross_check import cross_check
from executor.phases.repository import Branch
from executor.phases.review import review
from executor.phases.tree import Tree
from executor.phases.trust import sandbox_if_untrusted
from executor.phases.withheld import explain_withheld
from executor.sandbox.plan import Role
from executor.workspace.checkpoints import Checkpoint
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
    branch = tree.branch
    tree.attempt.journal.enter(Phase.VERIFY)
    if _any_runs_here(branch):
        tree.warm_up()
        tree.reset_to(commit, commit)
        tree.set_up()
    try:
        verification = _run_checks(tree, commit, before={"HEAD": commit})
    except AttemptError as error:
        try:
            if branch.job.agent and isinstance(error, ChecksFailed):
                _blame_base_if_red(tree, error.results)
            elif branch.job.agent and error.kind is ErrorKind.STALE_EVIDENCE:
                _blame_base_if_rewritten(tree)
        except AttemptError as on_base:
            if on_base.kind is not ErrorKind.TIMEOUT:  # That would hide which check failed.
                raise
        raise
    _mark_flaky(branch, commit, verification.checks)
    verification = cross_check(tree, commit, verification)
    tree.attempt.journal.saw(verification=verification)
    review(tree, commit)
    # The digest comes last, so that an attempt that ends before this point leaves no proof.
    verification = replace(verification, policy_digest=branch.policy_digest)
    tree.attempt.journal.saw(verification=verification)
    return Verified(commit, verification)


def verify_as_left(tree: Tree) -> None:
    """Runs the checks on the files as they lie. This proves nothing that could be published."""
    if _any_runs_here(tree.branch):
        tree.remove_env_files()
    try:
        _run_checks(tree, tree.worktree.worker_ref())
    except ChecksFailed as error:
        output = "\n".join(result.output_tail or "" for result in error.results)
        withheld = explain_withheld(tree.attempt, tree.place, output)
        raise ChecksFailed(error.message + withheld, error.results) from error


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
    if claim.saved and any((m.heard_in or inf) > claim.saved.number for m in claim.messages):
        return None
    if not (commit := earlier.verification.tested_head) or not branch.mirror.has(commit):
        return None
    # The attempt's own evidence says which base the commit was verified on.
    if branch.dropped_from_base(Checkpoint(commit, commit, {})):
        return None
    return Verified(commit, earlier.verification)


def adopt(branch: Branch, proof: Verified) -> Verified:
    """Makes an earlier attempt's proof part of this attempt's evidence."""
    _take_over_work(branch, proof.commit)
    branch.attempt.journal.saw(verification=proof.verification)
    if earlier := branch.earlier and branch.earlier.review:  # Its cost is counted already.
        branch.attempt.journal.saw(
            review=replace(earlier, agent=replace(earlier.agent, cost_usd=None))
        )
    branch.attempt.log.note(f"{proof.commit} is already verified; only publishing is left")
    return proof


def _verify_again(branch: Branch, commit: str) -> Verified:
    mirror = branch.mirror
    _take_over_work(branch, commit)
    branch.attempt.log.note(
        f"{commit} has no whole proof under this policy, so it is verified again"
    )
    fork_point = mirror.merge_base(branch.base_head, commit) or branch.base_head
    changed = set(mirror.changed_paths(fork_point, commit))
    refuse_protected(
        branch, changed & set(mirror.changed_paths(branch.builds_on or fork_point, commit))
    )
    accept(branch, commit, fork_point)
    sandbox_if_untrusted(branch, commit)
    return verify(lock_tree(branch, None), commit)


def _take_over_work(branch: Branch, commit: str) -> None:
    """Reports the checkpoint and the result of the attempt that did the work."""
    journal, saved = branch.attempt.journal, branch.attempt.claim.saved
    assert saved and saved.outcome
    seen = saved.outcome.evidence
    journal.saw(checkpoint=seen.checkpoint, start_head=seen.start_head, end_head=commit)
    journal.saw_paths(left_out=seen.left_out, edited_beyond_conflicts=seen.edited_beyond_conflicts)
    journal.set_result(dict(saved.outcome.result))
    journal.set_account(saved.outcome.account)


def _run_checks(tree: Tree, head: str | None, before: dict[str, str] | None = None) -> Verification:
    return run_checks(
        tree.attempt,
        tree.place,
        tree.branch.policy.checks or (),
        head=head,
        waived=tree.branch.policy.checks == [],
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

    An agent would only spend its attempts on it. Each check is tried once for each base head. One
    that fails after the gateway refused it something shows nothing about the base.
    """
    branch = tree.branch
    failed = [
        pair for pair in zip(branch.policy.checks or (), results, strict=False) if pair[1].failed
    ]
    known_green = _green_on_this_base(branch)
    if any(check.name not in known_green for check, _ in failed):
        tree.reset_to(branch.base_head, branch.base_head)
        tree.set_up()
    heading = f"check on {branch.base}"
    run = partial(run_shell, tree.attempt, tree.place, Role.CHECK, heading=heading)
    for check, result in failed:
        ended = None if check.name in known_green else run(check.run, timeout=check.timeout)
        if ended and not ended.ok and ended.refused:
            continue
        result.passed_on_base = not ended or ended.ok
        if ended and not ended.ok:
            withheld = explain_withheld(tree.attempt, tree.place, ended.output_tail)
            mend = " If it fails in your own shell too, mend" if withheld else " Mend"
            raise AttemptError(
                ErrorKind.BASE_RED,
                f"The check `{check.name}` fails on {branch.base} too, at {branch.base_head[:12]}."
                f"{withheld}{mend} it there and retry the job; its work is saved.",
            )


def _blame_base_if_rewritten(tree: Tree) -> None:
    """Parks the job if a check rewrites tracked files on the base too."""
    branch = tree.branch
    if not (checks := [check for check in branch.checks if not check.defer_to_ci]):
        return
    tree.reset_to(branch.base_head, branch.base_head)
    tree.set_up()
    heading = f"check on {branch.base}"
    for check in checks:
        run_shell(
            tree.attempt, tree.place, Role.CHECK, check.run, timeout=check.timeout, heading=heading
        )
        if rewritten := tree.worktree.modified():
            raise AttemptError(
                ErrorKind.BASE_RED,
                f"The check `{check.name}` rewrites {some_of(rewritten)} on {branch.base} too, "
                "so no commit can be shown to pass it. Make it only report, or move it to `fix`, "
                "and retry or resume the job; its work is saved.",
            )


def _mark_flaky(branch: Branch, commit: str, results: list[CheckResult]) -> None:
    """Marks each check that has now passed on the very files on which it last failed."""
    before, mirror = branch.earlier and branch.earlier.verification, branch.mirror
    if not before or not (failed := {check.run for check in before.checks if check.failed}):
        return
    head = before.tested_head
    if head and mirror.has(head) and mirror.tree_of(head) == mirror.tree_of(commit):
        for result in results:
            result.flaky = result.passed and result.run in failed


def _green_on_this_base(branch: Branch) -> set[str]:
    previous = branch.attempt.claim.previous
    evidence = previous.outcome.evidence if previous and previous.outcome else None
    if not evidence or evidence.base_head != branch.base_head:
        return set()
    return {check.name for check in evidence.verification.checks if check.passed_on_base}
