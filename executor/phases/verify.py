"""Running the checks in a worktree, and making sure of what they saw.

An agent is not sent back to a check of the repository's that fails without its work too.
"""

import os
from contextlib import suppress
from functools import partial

from executor.attempt.programs import run_shell, secrets_for
from executor.config.settings import SecretPhase
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import CheckResult, Phase
from executor.phases.checkout import Checkout
from executor.phases.checks import run_checks
from executor.workspace.worktree.tree import Worktree


def blame_base_if_red(checkout: Checkout, results: list[CheckResult]) -> None:
    """Each failed check runs on the base once in the life of a job, unless the base moves."""
    attempt, repo = checkout.attempt, checkout.repo
    failed = [pair for pair in zip(repo.policy.checks, results, strict=False) if pair[1].failed]
    known_green = _green_on_this_base(checkout)
    is_on_base = False
    for check, result in failed:
        if check.name in known_green:
            result.passed_on_base = True
            continue
        if not is_on_base:
            checkout.reset_to(repo.base_head, repo.base_head)
            checkout.set_up()
            is_on_base = True
        env = secrets_for(attempt, SecretPhase.CHECKS)
        ended = run_shell(attempt, f"check on {repo.base}", check.run, check.timeout, env)
        result.passed_on_base = ended.ok
        if not ended.ok:
            raise AttemptError(
                ErrorKind.BASE_RED,
                f"The check `{check.name}` fails on {repo.base} too, at {repo.base_head[:12]}. "
                "Mend it there and retry the job; its work is saved.",
            )


def _green_on_this_base(checkout: Checkout) -> set[str]:
    previous = checkout.attempt.claim.previous
    evidence = previous.outcome.evidence if previous and previous.outcome else None
    if not evidence or evidence.base_head != checkout.repo.base_head:
        return set()
    return {check.name for check in evidence.verification.checks if check.passed_on_base}


def verify_commit(checkout: Checkout, commit: str) -> None:
    """The checks see the commit and what setup makes of it, and nothing else of the worker's."""
    attempt, checks = checkout.attempt, checkout.repo.policy.checks
    attempt.enter(Phase.VERIFY)
    if _any_runs_here(checkout):
        checkout.warm_up()
        checkout.reset_to(commit, commit)
        checkout.set_up()
    try:
        run_checks(attempt, checks, commit, partial(_state, checkout.worktree), {"HEAD": commit})
    except AttemptError as error:
        if error.kind is ErrorKind.CHECK_FAILED and attempt.job.agent:
            blame_base_if_red(checkout, attempt.evidence.verification.checks)
        raise


def verify_as_left(checkout: Checkout) -> None:
    worktree = checkout.worktree
    if _any_runs_here(checkout):
        checkout.remove_env_files()
    checks = checkout.repo.policy.checks
    run_checks(checkout.attempt, checks, worktree.worker_ref(), partial(_state, worktree))


def _any_runs_here(checkout: Checkout) -> bool:
    checks = [*checkout.repo.policy.checks, *checkout.attempt.job.checks]
    return not all(check.defer_to_ci for check in checks)


def _state(worktree: Worktree) -> dict[str, object]:
    state: dict[str, object] = {"HEAD": worktree.worker_ref()}
    for name in worktree.modified():
        state[f"./{name}"] = "deleted"
        with suppress(OSError):
            status = os.lstat(worktree.tree / name)
            state[f"./{name}"] = status.st_ino, status.st_size, status.st_ctime_ns
    return state
