"""A `reconcile_overlap` job merges a commit of the base into a branch that it overlaps."""

from __future__ import annotations

from executor import phases
from executor.model.ending import Ending, NotPushed
from executor.model.errors import AttemptError, ErrorKind
from executor.model.job_type import JobType, NoPush, Proof, Start, Worker

# No retry would change these, and neither is a fault of the job's.
FACTS = {ErrorKind.HEAD_MOVED: NoPush.MOVED_HEAD, ErrorKind.PROTECTED_PATH: NoPush.PROTECTED}


def run(attempt: phases.Attempt) -> Ending:
    try:
        branch = phases.open_branch(attempt)
        verified = phases.integrated_earlier(branch) or _merge(branch, _named_commit(branch))
        return phases.publish(branch, verified)
    except phases.ChecksFailed as error:
        raise AttemptError(ErrorKind.CHECKS_RED, f"After the merge: {error.message}") from error
    except AttemptError as error:
        if error.kind not in FACTS:
            raise
        attempt.log.note(error.message)
        return NotPushed(FACTS[error.kind], error.message)


def _named_commit(branch: phases.Branch) -> str:
    job, mirror = branch.job, branch.mirror
    commit = job.merge_commit and mirror.resolve(f"{job.merge_commit}^{{commit}}")
    if not commit or not mirror.descends(branch.base_head, commit):
        message = f"{job.merge_commit} is not a commit of {branch.base} on the remote."
        raise AttemptError(ErrorKind.BAD_PAYLOAD, message)
    if branch.pushed_head and mirror.descends(branch.pushed_head, commit):
        raise AttemptError(ErrorKind.NOTHING_TO_MERGE, f"{job.branch} already holds {commit}.")
    return commit


def _merge(branch: phases.Branch, commit: str) -> phases.Verified:
    """Merges and verifies. Where a clean merge fails its checks, the worker gets one try at it."""
    phases.refuse_former_forks(branch, ErrorKind.BROKEN_LINEAGE)
    integration = phases.Integration(branch)
    merge = integration.merge(commit)
    try:
        return integration.verify(integration.conclude(merge))
    except phases.ChecksFailed as error:
        if not (merge.is_clean and (branch.job.agent or branch.job.argv)):
            raise
        red = [check for check in error.results if check.failed]
        return integration.verify(integration.conclude(merge, red_checks=red))


TYPE = JobType(
    name="reconcile_overlap",
    run=run,
    start=Start.PULL,
    worker=Worker.FOR_CONFLICTS,
    proof=Proof.CHECKS,
    runs_checks=True,
    publishes=True,
    no_push=tuple(FACTS.values()),
    required=("repo", "merge_commit"),
)
