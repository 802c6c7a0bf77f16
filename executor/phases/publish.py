"""Publishing the verified commit, and nothing else."""

from dataclasses import replace

from executor.attempt.attempt import Attempt
from executor.model.evidence import Evidence, Phase, Publication
from executor.phases.checks import declared
from executor.phases.pull_request import publish_pull
from executor.phases.repository import Repository
from executor.workspace import lfs, remote


def publish(attempt: Attempt, repo: Repository) -> None:
    verification, branch = attempt.evidence.verification, attempt.job.branch
    head = verification.tested_head
    assert head and branch and verification.allows_success
    attempt.enter(Phase.PUBLISH)
    # Whoever finds this record after a crash must know which commit may be on the remote.
    attempt.save_record()
    lfs.upload(repo.mirror, head, repo.base_head)
    attempt.link.confirm_lease()
    # A push that is cut off leaves nobody knowing whether it arrived.
    with attempt.scope.shielded(attempt.link.grace):
        remote.push(repo.mirror, head, branch, replacing=repo.pushed_head)
    attempt.evidence.publication = Publication(branch=branch, head=head, base=repo.base)
    attempt.log.note(f"pushed {head} to {branch}")
    publish_pull(attempt, attempt.evidence.publication)


def earlier_evidence(attempt: Attempt) -> Evidence | None:
    """Of this job's last attempt that saved any work."""
    saved = attempt.claim.saved
    if saved and saved.outcome and saved.job_id == attempt.claim.lease.job_id:
        return saved.outcome.evidence
    return None


def pushed_by_this_job(attempt: Attempt, repo: Repository) -> bool:
    """Remembered in the mirror, since the evidence of a further attempt will not show it."""
    earlier, ref = earlier_evidence(attempt), repo.checkpoints.pushed_ref
    if not earlier or not repo.pushed_head:
        return False
    if earlier.verification.tested_head == repo.pushed_head:
        repo.mirror.set_own_ref(ref, repo.pushed_head)
    return repo.mirror.resolve(ref) == repo.pushed_head


def published_head(attempt: Attempt, repo: Repository) -> str | None:
    """The commit as which the saved work reached the remote, even if no attempt saw it arrive."""
    saved, mirror = attempt.claim.saved, repo.mirror
    if not saved or not saved.outcome or not attempt.job.type.publishes:
        return None
    evidence = saved.outcome.evidence
    if evidence.publication and not earlier_evidence(attempt):
        return evidence.publication.head
    tested, pushed = evidence.verification.tested_head, repo.pushed_head
    arrived = tested and pushed and mirror.has(tested) and mirror.descends(pushed, tested)
    return tested if arrived else None


def adopt_verified_work(attempt: Attempt, repo: Repository) -> bool:
    """Where an earlier attempt got as far as publishing, its proof stands and no worker is needed.

    Unless the operator has since asked for more, or the declared checks have changed.
    """
    earlier = earlier_evidence(attempt)
    if not earlier or not earlier.verification.allows_success:
        return False
    saved, verification = attempt.claim.saved, earlier.verification
    if attempt.claim.note and saved and saved.outcome and saved.outcome.note != attempt.claim.note:
        return False
    then = [replace(check, exit_code=None, seconds=None) for check in verification.checks]
    if then != declared(repo.policy.checks, attempt.job.checks):
        return False
    if not verification.tested_head or not repo.mirror.has(verification.tested_head):
        return False
    evidence = attempt.evidence
    evidence.verification, evidence.checkpoint = verification, earlier.checkpoint
    evidence.start_head = evidence.end_head = verification.tested_head
    attempt.log.note(f"{verification.tested_head} is already verified; only publishing is left")
    return True
