"""Running the checks in a worktree, and making sure of what they saw."""

import os
from contextlib import suppress
from functools import partial

from executor.attempt.base_checks import blame_base_if_red
from executor.attempt.checkout import Checkout
from executor.attempt.checks import run_checks
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase
from executor.workspace.worktree import Worktree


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
