"""Turning what a worker left into the commit that is checked and then published."""

import re
from collections.abc import Iterable
from dataclasses import replace

from pathspec import GitIgnoreSpec

from executor.attempt.attempt import Attempt
from executor.attempt.programs import run_shell
from executor.config.policy import POLICY_FILE
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.pull_text import subject_of
from executor.phases.checkout import Checkout
from executor.workspace import features, gitmodules, lfs
from executor.workspace.commits import Committer
from executor.workspace.worktree.snapshot import Snapshot

POLICY_PATHS = re.compile(rf"{re.escape(POLICY_FILE)}\Z|\.executor/")


def commit_work(checkout: Checkout, *, must_contain: str | None = None) -> str | None:
    """The commit to verify, or None where the branch would be no different from the base."""
    attempt, repo = checkout.attempt, checkout.repo
    snapshot = _fix_and_save(checkout)
    if snapshot.unfinished:
        message = f"The worker exited with a {snapshot.unfinished} half done."
        raise AttemptError(ErrorKind.WORKER_FAILED, message)
    fork_point = _prove_lineage(checkout, snapshot.head, must_contain)
    changed = repo.mirror.changed_modes(fork_point, snapshot.tree)
    if not changed:
        return None
    # What people already pushed to the branch is theirs to answer for.
    unpushed = repo.mirror.changed_paths(must_contain, snapshot.tree) if must_contain else changed
    refuse_protected(checkout, set(changed).intersection(unpushed))
    committer = Committer(repo.mirror, repo.author, attempt.job.recurring)
    head = snapshot.head if snapshot.head == fork_point else committer.adopt(snapshot.head)
    if head == fork_point or snapshot.tree != repo.mirror.tree_of(head):
        message = commit_message(attempt)
        head = committer.commit(snapshot.tree, [head], message)
    accept(checkout, head, fork_point)
    return head


def accept(checkout: Checkout, commit: str, fork_point: str) -> None:
    """As the commit to verify, if it is fit for others to fetch."""
    _refuse_unfetchable(checkout, commit, fork_point)
    _refuse_secrets(checkout, commit)
    checkout.repo.checkpoints.keep_tested(commit)
    checkout.attempt.evidence.end_head = commit


def commit_message(attempt: Attempt) -> str:
    job = attempt.job
    job = replace(job, prompt=job.prompt and attempt.secrets.redact(job.prompt))
    trailer = f"Executor-Job: {attempt.claim.lease.job_id}\n"
    return "\n\n".join(filter(None, [*subject_of(job), trailer]))


def _fix_and_save(checkout: Checkout) -> Snapshot:
    """A formatter's changes must not pass for work where the worker did none."""
    repo = checkout.repo
    if not repo.policy.fix:
        return checkout.save()
    untouched = checkout.locked.snapshot()
    fork_point = repo.mirror.merge_base(repo.base_head, untouched.head) or repo.base_head
    if untouched.unfinished or untouched.tree == repo.mirror.tree_of(fork_point):
        return checkout.save(untouched)
    run_fixes(checkout)
    return checkout.save()


def run_fixes(checkout: Checkout) -> None:
    """Hooks such as pre-commit's fail when they change a file, so only the checks judge."""
    for script in checkout.repo.policy.fix:
        run_shell(checkout.attempt, "fix", script)


def _prove_lineage(checkout: Checkout, head: str, must_contain: str | None) -> str:
    """Gives the commit at which the work leaves the base."""
    mirror, base_head = checkout.repo.mirror, checkout.repo.base_head
    floor = must_contain or mirror.merge_base(base_head, checkout.head)
    if (
        floor
        and mirror.descends(head, floor)
        and (fork_point := mirror.merge_base(base_head, head))
    ):
        return fork_point
    message = f"The worker's HEAD, {head}, does not build on {floor or base_head}."
    raise AttemptError(ErrorKind.BROKEN_LINEAGE, message)


def _refuse_unfetchable(checkout: Checkout, commit: str, fork: str) -> None:
    repo = checkout.repo
    modes = repo.mirror.changed_modes(fork, commit)
    if any(path.endswith((features.ATTRIBUTES, gitmodules.FILE)) for path in modes):
        features.notice(repo.mirror, commit)
    if gitmodules.FILE in modes or gitmodules.GITLINK in modes.values():
        repo.submodules.require_fetchable(repo.mirror, commit, repo.base_head, fork)
    lfs.require_objects(repo.mirror, commit, repo.base_head)


def _refuse_secrets(checkout: Checkout, commit: str) -> None:
    if not checkout.attempt.secrets:
        return
    from executor.phases.secret_scan import find_leaks

    if places := find_leaks(checkout.attempt, checkout.repo, commit):
        message = (
            f"A secret is in {some_of(places)}. Take it out, and rewrite any commit that holds it: "
            "a later commit that deletes it is not enough."
        )
        raise AttemptError(ErrorKind.SECRET_COMMITTED, message)


def refuse_protected(
    checkout: Checkout, paths: Iterable[str], fault: str = "were changed and must be put back"
) -> None:
    spec = GitIgnoreSpec.from_lines(checkout.repo.policy.protected)
    if touched := sorted(
        path for path in paths if spec.match_file(path) or POLICY_PATHS.match(path)
    ):
        raise AttemptError(
            ErrorKind.PROTECTED_PATH, f"Protected paths {fault}: {some_of(touched)}."
        )
