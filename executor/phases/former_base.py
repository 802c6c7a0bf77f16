"""This module finds the commits of a pushed branch that have since been pushed off its base."""

from executor.model.errors import AttemptError, ErrorKind
from executor.phases.repository import Branch


def former_forks(branch: Branch) -> list[str]:
    """Lists where the branch left its base at each publication, if the base has lost that commit.

    What only these hold is not the branch's own work, and merging the branch would bring it back.
    """
    mirror = branch.mirror
    assert branch.pushed_head
    heads = {
        each.base_head
        for each in branch.attempt.claim.published
        if each.base_head and each.publication and each.publication.base == branch.base
    }
    lost = (h for h in heads if mirror.has(h) and not mirror.descends(branch.base_head, h))
    forks = {mirror.merge_base(head, branch.pushed_head) for head in lost}
    return sorted(fork for fork in forks if fork and not mirror.descends(branch.base_head, fork))


def refuse_former_forks(branch: Branch, kind: ErrorKind) -> None:
    """Refuses a branch that holds a commit which its base has lost."""
    if lost := former_forks(branch):
        raise AttemptError(
            kind,
            f"{branch.job.branch} holds {lost[0][:12]}, which was pushed off {branch.base}, and "
            "merging would bring it back. `--type rebase` takes it out.",
        )
