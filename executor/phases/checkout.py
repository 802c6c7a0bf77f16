"""This module chooses the commit that an attempt starts from, and locks a worktree for it."""

from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import LeftOut, Omission
from executor.model.job_type import Start
from executor.model.records import replace
from executor.phases.database.provide import Database
from executor.phases.other_repos import lay_out_other_repos
from executor.phases.repository import Branch, require_expected_head
from executor.phases.tree import Tree
from executor.phases.trust import sandbox_if_untrusted, trusted_base
from executor.phases.worker.preamble import EARLIER_TRY, Origin, Preamble
from executor.sandbox.overlay import PackageCache
from executor.secrets.known import read_secrets
from executor.workspace.checkpoints import Checkpoint
from executor.workspace.remote import require_push_access
from executor.workspace.worktree.pool import Owner, Pool
from executor.workspace.worktree.unfinished_work import SET_ASIDE


def check_out(branch: Branch, *, continuing: bool = True) -> Tree:
    """Returns a worktree that is set up and proven clean, ready for the worker.

    It holds the job's checkpoint, else what was pushed for the job to build on, else the base.
    A command that is not `resumable` finds its own checkpoint only set aside. Without
    `continuing`, any checkpoint is passed over.
    """
    job, latest = branch.job, find_checkpoint(branch) if continuing else None
    saved = branch.checkpoints.inherited(latest) if latest and job.restarts else latest
    if saved and job.traits.publishes and (dropped := branch.dropped_from_base(saved)):
        raise AttemptError(
            ErrorKind.BROKEN_LINEAGE,
            f"The saved work builds on {dropped[:12]}, which is no longer on {branch.base}. "
            "Publishing it would bring that commit back. Submit the job again, or take the work "
            "with `executor-ctl checkout`.",
        )
    if job.traits.start is Start.BASE:
        if not saved and not branch.builds_on:
            require_expected_head(job, branch.base, branch.base_head)
    elif saved:
        branch.require_built_on(saved.head)
    elif not branch.builds_on:
        message = f"{job.branch} has no checkpoint on this host and is not on the remote."
        raise AttemptError(ErrorKind.NOTHING_TO_RESUME, message)
    if job.traits.publishes and job.branch:
        require_push_access(branch.mirror, branch.base_head, job.branch)
    tree = lock_tree(branch, saved, latest if latest != saved else None)
    commit = saved.commit if saved else tree.head
    branch.attempt.journal.saw(start_head=tree.head)
    if saved:
        tree = replace(tree, lacking=_lacking(branch))
        branch.attempt.journal.saw_paths(left_out=tree.lacking)
    if commit == branch.base_head:
        tree.set_up_base()
    else:
        tree.set_up_work(commit)
    return tree


def lock_tree(
    branch: Branch, saved: Checkpoint | None, set_aside: Checkpoint | None = None
) -> Tree:
    """Locks a worktree until the attempt closes, and leaves its files as they are.

    The worker continues `saved`. `set_aside` is a later checkpoint, which it can only read.
    """
    attempt = branch.attempt
    sandbox_if_untrusted(branch, saved.commit if saved else None)
    # A secret that only the checks need should be missed before the work, not after it.
    read_secrets(attempt.secrets, branch.settings.secrets)
    owner = Owner(
        attempt=str(attempt.claim.lease),
        work=branch.checkpoints.work,
        base_head=branch.base_head,
        checkpoint=previous.commit if (previous := set_aside or saved) else None,
    )
    aside = {SET_ASIDE + name: id for name, id in saved.aside.items()} if saved else {}
    preamble = Preamble(_origin(branch, saved), list(aside))
    if set_aside:
        preamble, aside[EARLIER_TRY] = Preamble(Origin.AFRESH, list(aside)), set_aside.commit
    tree = Tree(
        branch=branch,
        database=attempt.hold(Database(attempt)),
        cache=PackageCache(branch.mirror.root, attempt.scratch.root),
        preamble=preamble,
        trusted=trusted_base(branch),
        head=saved.head if saved else branch.builds_on or branch.base_head,
        aside=aside,
        pool=(pool := _pool(branch)),
        locked=pool.acquire(owner, sandboxed=attempt.sandboxed),
    )
    attempt.hold(tree)
    lay_out_other_repos(attempt, tree.other_repos)
    return tree


def _pool(branch: Branch) -> Pool:
    return Pool(branch.mirror, own_network=branch.attempt.settings.isolates_networks)


def find_checkpoint(branch: Branch) -> Checkpoint | None:
    """Finds the work to continue from, if this host has it."""
    mirror, checkpoints, saved = branch.mirror, branch.checkpoints, branch.attempt.claim.saved
    for locked in _pool(branch).abandoned(checkpoints.work):
        locked.rescue(reusable=False)
    recorded = saved.outcome.evidence.checkpoint if saved and saved.outcome else None
    if not (published := branch.published_head):
        return checkpoints.latest(recorded)
    # Work that was published is continued from the remote, where others may have added to it.
    # Only an attempt that went on from there, and never reported, can have left anything newer.
    latest = checkpoints.latest(None)
    if not latest or latest.commit == recorded or not mirror.has(published):
        return None
    return latest if mirror.descends(latest.head, published) else None


def _lacking(branch: Branch) -> list[LeftOut]:
    """Lists what the checkpoint was saved without, less what its worker has been told to mend."""
    saved = branch.attempt.claim.saved
    if not (saved and saved.outcome):
        return []
    was_told = saved.outcome.error_kind is ErrorKind.UNSTORABLE
    settled = {Omission.ATTRIBUTES, Omission.REFUSED_NAME} if was_told else {Omission.ATTRIBUTES}
    return [each for each in saved.outcome.evidence.left_out if each.why not in settled]


def _origin(branch: Branch, saved: Checkpoint | None) -> Origin:
    if saved:
        return Origin.CHECKPOINT
    if not branch.job.traits.can_be_resumed and branch.job.traits.publishes:
        return Origin.FRESH  # A conflict's worker is told of its merge by its task.
    if branch.attempt.claim.saved and not branch.published_head and not branch.job.restarts:
        return Origin.CHECKPOINT_ELSEWHERE
    return Origin.FRESH if branch.builds_on in (None, branch.base_head) else Origin.PUSHED
