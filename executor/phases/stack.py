"""This module keeps a stacked branch in touch with the work below it, as that gets merged."""

from __future__ import annotations

from typing import TYPE_CHECKING

from executor.attempt.attempt import Attempt
from executor.model.job import Job
from executor.model.pull import Pull, PullState
from executor.phases.forge import reach_forge, require_forge
from executor.workspace.remote import RemoteRefs, fetch

if TYPE_CHECKING:
    from executor.phases.repository import Branch

TALLEST_STACK = 100


def surviving_base(attempt: Attempt, job: Job, remote: RemoteRefs) -> str | None:
    """Returns the job's base or, if it is stacked on a deleted branch, where that was merged."""
    base = job.base
    for _ in range(TALLEST_STACK):
        if not (job.stack and base) or remote.head(base) or not (below := _merged(attempt, base)):
            break
        base = below.base
    return base


def base_by_now(branch: Branch) -> str:
    """Returns the base to publish against. The one below may have gone while the job worked."""
    if not branch.job.stack:
        return branch.base
    return surviving_base(branch.attempt, branch.job, fetch(branch.mirror)) or branch.base


def earlier_base(branch: Branch) -> str | None:
    """Returns the base that the branch was last published against, if it now has another."""
    last = next((each.publication for each in branch.attempt.claim.published), None)
    return last.base if last and last.base != branch.base else None


def pull_below(branch: Branch, pull: Pull) -> Pull | None:
    """Returns the pull request that this one is stacked on, or was until its base changed."""
    name = earlier_base(branch) or pull.base
    if not branch.job.stack or name == branch.remote.default_branch:
        return None
    below = require_forge(branch.attempt).find_pull(name)
    # A lasting branch such as `develop` has old pull requests too.
    is_ours = name == branch.attempt.job.base or (
        below and (below.state is PullState.OPEN or branch.remote.head(name) in (None, below.head))
    )
    return below if is_ours else None


def squashed_below(branch: Branch) -> list[str]:
    """Lists the branch's commits from below whose work reached the base as other commits.

    They and their ancestors are not the branch's own, and replaying them would only conflict.
    """
    mirror, head = branch.mirror, branch.pushed_head
    bases = {
        (each.publication.base, each.base_head)
        for each in branch.attempt.claim.published
        if each.publication and each.base_head and each.publication.base != branch.base
    }
    forks = {
        mirror.merge_base(head, commit)
        for name, commit in bases
        if head and mirror.has(commit) and _merged(branch.attempt, name)
    }
    return sorted(fork for fork in forks if fork and not mirror.descends(branch.base_head, fork))


def reopen_if_orphaned(attempt: Attempt, job: Job, pull: Pull) -> bool:
    """Reopens a stacked pull request that the deletion of its merged base has closed."""
    is_closed = job.stack and pull.state is PullState.CLOSED
    if not is_closed or not (below := _merged(attempt, pull.base)):
        return False
    attempt.link.confirm_lease()
    return require_forge(attempt).reopen_on_next_base(pull, below)


def _merged(attempt: Attempt, name: str) -> Pull | None:
    forge = reach_forge(attempt)
    pull = forge.find_pull(name) if forge else None
    return pull if pull and pull.state is PullState.MERGED else None
