"""This module decides which code is trusted, going by who wrote it.

A commit is trusted unless a sandboxed worker wrote it and the default branch has not taken it in.
Each commit of such a worker says so in a trailer, so every host can tell for as long as it exists.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from executor.config.policy import POLICY_FILE
from executor.config.settings import SandboxUse
from executor.model.errors import AttemptError, ErrorKind
from executor.model.job_type import Start
from executor.phases.worker.agent import reviewer_of
from executor.sandbox.bwrap import sandbox_fault
from executor.workspace.commits import JOB_TRAILER, Commit, list_commits
from executor.workspace.mirror import TITLE

if TYPE_CHECKING:
    from executor.attempt.attempt import Attempt
    from executor.phases.repository import Branch

MADE_FOR_JOB = re.compile(rf"(?:\A{TITLE}|^{JOB_TRAILER}: )(\d+)", re.MULTILINE)


def trusted_base(branch: Branch) -> str | None:
    """Returns the commit whose setup gets setup-only secrets, and whose results are kept warm.

    That is the base if it is trusted. Otherwise it is where the base leaves the default branch,
    provided that the policy is the same there.
    """
    attempt, mirror, base_head = branch.attempt, branch.mirror, branch.base_head
    if attempt.settings.sandbox is SandboxUse.OFF:
        return base_head
    # A job's own policy chooses what setup runs, as do variables such as NODE_OPTIONS.
    if (branch.job.env or branch.job.policy) and not attempt.settings.trusts(
        attempt.claim.submitters
    ):
        return None
    if branch.last_trusted == base_head:
        return base_head
    default = branch.remote.default_head
    fork = default and mirror.merge_base(default, base_head)
    if fork and mirror.read_file(fork, POLICY_FILE) == mirror.read_file(base_head, POLICY_FILE):
        return fork
    return None


def sandbox_if_untrusted(branch: Branch, work: str | None) -> None:
    """Sandboxes the attempt if its base, its branch or the saved `work` is not trusted.

    So does a reviewer that only this host's settings name.
    """
    attempt = branch.attempt
    if attempt.sandboxed or attempt.settings.sandbox is SandboxUse.OFF:
        return
    pushed = None if branch.job.traits.start is Start.BASE else branch.pushed_head
    if commit := untrusted_commit(branch, branch.base_head, branch.builds_on, pushed, work):
        cause = f"it runs on {commit[:12]}, a sandboxed worker's commit that is not merged"
    elif reviewer := reviewer_of(attempt):
        cause = f"an agent, {reviewer}, reviews it"
    else:
        return
    require_sandbox(attempt, cause)


def require_sandbox(attempt: Attempt, cause: str) -> None:
    """Sandboxes the attempt from here on, or fails if this host cannot."""
    if fault := sandbox_fault(own_network=attempt.settings.isolates_networks):
        raise AttemptError(ErrorKind.SANDBOX_FAILED, f"The job needs a sandbox: {cause}. {fault}")
    attempt.log.note(f"this job is sandboxed: {cause}")
    attempt.journal.saw(sandboxed=True)
    attempt.journal.save()


def untrusted_commit(branch: Branch, *heads: str | None) -> str | None:
    """Returns the first commit that is not trusted, if any of these heads leads to one."""
    default = branch.remote.default_head
    if not (beyond := {head for head in heads if head and head != default}):
        return None
    commits = list_commits(branch.mirror, *beyond, *([f"^{default}"] if default else []))
    return next((commit.id for commit in commits if _was_sandboxed(branch, commit)), None)


def _was_sandboxed(branch: Branch, commit: Commit) -> bool:
    """Reads a commit's trailer. Version 0.1.0 wrote none, so the queue must speak for its jobs."""
    if commit.sandboxed is not None:
        return commit.sandboxed
    claim = branch.attempt.claim
    if commit.id in claim.sandboxed_heads:
        return True
    if not (made_for := MADE_FOR_JOB.search(commit.message)):
        return False
    earlier = filter(None, [claim.saved, claim.previous])
    bare = {each.job_id for each in earlier if each.outcome and not each.outcome.evidence.sandboxed}
    return int(made_for[1]) not in bare
