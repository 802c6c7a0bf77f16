"""This module turns what a worker left into the commit that is verified and then published."""

import re
from collections.abc import Collection

from pathspec import GitIgnoreSpec

from executor.attempt.programs import run_shell
from executor.config.policy import POLICY_FILE, in_both_forms
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import LeftOut, Omission
from executor.model.records import replace
from executor.phases.conventions import titled
from executor.phases.repository import Branch
from executor.phases.secret_scan import refuse_leaks
from executor.phases.tree import Tree
from executor.sandbox.plan import Role
from executor.workspace import features, gitmodules, lfs
from executor.workspace.commits import JOB_TRAILER, Committer
from executor.workspace.worktree.snapshot import Snapshot

UNSTORABLE = {
    Omission.REFUSED_NAME: "These paths are too long or git refuses them, so the work lacks them",
    Omission.ATTRIBUTES: "Git cannot convert these files as .gitattributes asks",
}
POLICY_PATHS = re.compile(rf"{re.escape(POLICY_FILE)}\Z|\.executor/")


def commit_work(tree: Tree) -> str:
    """Commits what the worker left, after `fix`. Raises `no_change` where it changed nothing."""
    branch, mirror = tree.branch, tree.branch.mirror
    snapshot = _fix_and_save(tree)
    if snapshot.unfinished:
        message = f"The worker exited with a {snapshot.unfinished} half done."
        raise AttemptError(ErrorKind.WORKER_FAILED, message)
    refuse_unstorable([*tree.lacking, *snapshot.left_out])
    fork_point = _prove_lineage(tree, snapshot.head)
    if not (changed := mirror.changed_paths(fork_point, snapshot.tree)):
        raise AttemptError(ErrorKind.NO_CHANGE)
    unpushed = (
        mirror.changed_paths(branch.builds_on, snapshot.tree) if branch.builds_on else changed
    )
    if branch.job.traits.repairs and not unpushed:
        raise AttemptError(ErrorKind.NO_CHANGE, "The worker left the branch as it was.")
    # What people already pushed to the branch is theirs to answer for.
    refuse_protected(branch, set(changed).intersection(unpushed))
    committer = Committer(mirror, branch.author, branch.job.recurring, tree.attempt.sandboxed)
    head = snapshot.head if snapshot.head == fork_point else committer.adopt(snapshot.head)
    if head == fork_point or snapshot.tree != mirror.tree_of(head):
        head = committer.commit_for_job(
            snapshot.tree, [head], _message(branch, head, snapshot.tree)
        )
    accept(branch, head, fork_point)
    return head


def accept(branch: Branch, commit: str, fork_point: str) -> None:
    """Accepts a commit for verification.

    Refuses it if it would leak anything, or needs objects that others could not fetch.
    """
    mirror, changes = branch.mirror, branch.mirror.changes(fork_point, commit)
    filters = branch.filters
    if any(path.endswith((features.ATTRIBUTES, gitmodules.FILE)) for path in changes):
        filters = filters | features.notice(mirror, commit)
    if gitmodules.FILE in changes or any(
        c.new.mode == gitmodules.GITLINK for c in changes.values()
    ):
        branch.submodules.require_fetchable(mirror, commit, branch.last_trusted, fork_point)
    lfs.require_objects(mirror, commit, branch.last_trusted)
    refuse_leaks(branch, commit, filters)
    branch.checkpoints.keep_tested(commit)
    branch.attempt.journal.saw(end_head=commit)


def run_fixes(tree: Tree) -> None:
    """Runs the policy's `fix` commands. They may fail, as pre-commit does when it edits."""
    for script in tree.branch.policy.fix:
        run_shell(tree.attempt, tree.place, Role.FIX, script)


def refuse_protected(
    branch: Branch, paths: Collection[str], fault: str = "were changed and must be put back"
) -> None:
    """Raises if any of these paths is protected, is the policy's, or is outside `allowed_paths`."""
    spec = GitIgnoreSpec.from_lines(branch.policy.protected)
    if touched := sorted(p for p in paths if spec.match_file(p) or POLICY_PATHS.match(p)):
        raise AttemptError(
            ErrorKind.PROTECTED_PATH, f"Protected paths {fault}: {some_of(touched)}."
        )
    if allowed := branch.job.allowed_paths:
        spec = GitIgnoreSpec.from_lines(map(_anchored, in_both_forms(allowed)))
        if outside := sorted(path for path in paths if not spec.match_file(path)):
            message = (
                f"Paths outside allowed_paths ({some_of(allowed)}) {fault}: {some_of(outside)}."
            )
            raise AttemptError(ErrorKind.PROTECTED_PATH, message)


def _anchored(pattern: str) -> str:
    """Ties a plain name to the root, so that allowing `docs/` does not allow `src/docs/`."""
    return pattern if re.search(r"^[!/]|[*?]", pattern) else f"/{pattern}"


def refuse_unstorable(left_out: list[LeftOut]) -> None:
    """Raises if git could not store a file, since the rest may mean nothing without it."""
    for why, cause in UNSTORABLE.items():
        if paths := [each.path for each in left_out if each.why is why]:
            raise AttemptError(ErrorKind.UNSTORABLE, f"{cause}: {some_of(paths)}.")


def _message(branch: Branch, head: str, tree: str) -> str:
    attempt, job = branch.attempt, branch.job
    job = replace(job, prompt=job.prompt and attempt.secrets.redact(job.prompt))
    trailer = f"{JOB_TRAILER}: {attempt.claim.lease.job_id}\n"
    return "\n\n".join(filter(None, [*titled(branch, job, head, tree), trailer]))


def _fix_and_save(tree: Tree) -> Snapshot:
    """Runs `fix` only on a worker's change, so that a formatter's edits never pass for work."""
    branch = tree.branch
    if not branch.policy.fix:
        return tree.save()
    untouched = tree.snapshot()
    fork_point = branch.mirror.merge_base(branch.base_head, untouched.head) or branch.base_head
    if untouched.unfinished or untouched.tree == branch.mirror.tree_of(fork_point):
        return tree.save(untouched)
    run_fixes(tree)
    return tree.save()


def _prove_lineage(tree: Tree, head: str) -> str:
    """Returns the commit at which the work leaves the base, if it builds on where it began."""
    mirror, base_head = tree.branch.mirror, tree.branch.base_head
    floor = tree.branch.builds_on or mirror.merge_base(base_head, tree.head)
    if (
        floor
        and mirror.descends(head, floor)
        and (fork_point := mirror.merge_base(base_head, head))
    ):
        return fork_point
    message = f"The worker's HEAD, {head}, does not build on {floor or base_head}."
    raise AttemptError(ErrorKind.BROKEN_LINEAGE, message)
