"""A `merge` job merges one pinned head into the expected base, once CI is green at that head."""

from __future__ import annotations

from dataclasses import replace

from executor import phases
from executor.model.approval import awaited_approval
from executor.model.ending import Done, Ending
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.job import Job
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.pull import (
    CiState,
    Pull,
    PullState,
    ReviewVerdict,
    current_reviews,
)


def run(attempt: phases.Attempt) -> Ending:
    job, pull = _bind_even_if_merged(attempt)
    pin = job.expected_head or next(iter(phases.verified_heads(attempt)), pull.head)
    base = attempt.job.base or _verified_base(attempt, pin) or pull.base
    _require_base(pull, base)
    was_merged = pull.state is PullState.MERGED
    if not was_merged:
        pull = phases.observe(attempt, _merge(phases.open_branch(attempt, job), pin, base))
    _require_pinned(f"#{pull.number} was merged", pull.head, pin)
    _require_base(pull, base)
    attempt.log.note(f"#{pull.number} is merged into {pull.base} at {pull.head}")
    return Done(
        {"head": pull.head, "merge_commit": pull.merge_commit, "already_merged": was_merged}
    )


def _bind_even_if_merged(attempt: phases.Attempt) -> tuple[Job, Pull]:
    """Finds the job's pull request, which is no longer open after a crash just past the merge."""
    job, forge = attempt.job, phases.require_forge(attempt)
    found = forge.find_pull(job.branch) if job.branch and not job.pr else None
    merged = found if found and found.state is PullState.MERGED else None
    # A branch that has moved on since holds work that this pull request never merged.
    if merged and phases.fetch_branch(attempt, job).pushed_head in (None, merged.head):
        job = replace(job, pr=merged.number)
    return phases.bind(attempt, job)


def _merge(branch: phases.Branch, pin: str, base: str) -> Pull:
    attempt = branch.attempt
    # A forge's view of the head can lag behind a push, so the remote itself is asked too.
    _require_pinned(f"{branch.job.branch} is", branch.pushed_head, pin)
    pull = phases.current_pull(attempt, branch.job)
    assert pull
    phases.require_open(pull)
    _require_base(pull, base)
    if pull.head != branch.pushed_head:
        message = f"The forge shows #{pull.number} at {pull.head}, not {branch.pushed_head}."
        raise AttemptError(ErrorKind.MERGE_NOT_READY, message)
    _require_no_objection(attempt, pull)
    _require_green(branch, pull)
    attempt.link.confirm_lease()
    return phases.require_forge(attempt).merge(pull.number, pull.head, branch.settings.merge_method)


def _verified_base(attempt: phases.Attempt, pin: str) -> str | None:
    publications = filter(None, (evidence.publication for evidence in attempt.claim.published))
    return next((each.base for each in publications if each.head.startswith(pin)), None)


def _require_base(pull: Pull, base: str) -> None:
    if pull.base != base:
        message = f"#{pull.number} is against {pull.base}, not {base}. If it should be, use --base."
        raise AttemptError(ErrorKind.WRONG_BRANCH, message)


def _require_pinned(subject: str, head: str | None, pin: str) -> None:
    if not (head or "").startswith(pin):
        message = f"{subject} at {head}, not {pin}. To accept that head, use --expected-head."
        raise AttemptError(ErrorKind.HEAD_MOVED, message)


def _require_no_objection(attempt: phases.Attempt, pull: Pull) -> None:
    reviews = phases.require_forge(attempt).reviews(pull.number)
    if why := awaited_approval(pull, attempt.claim.published, reviews):
        message = f"#{pull.number} needs a writer's approval of {pull.head[:12]}: {why}"
        raise AttemptError(ErrorKind.MERGE_REFUSED, message)
    if pull.draft:
        raise AttemptError(ErrorKind.MERGE_REFUSED, f"#{pull.number} is a draft.")
    if requests := current_reviews(reviews, ReviewVerdict.CHANGES_REQUESTED):
        people = some_of([review.author for review in requests])
        raise AttemptError(ErrorKind.MERGE_REFUSED, f"Changes are requested by {people}.")


def _require_green(branch: phases.Branch, pull: Pull) -> None:
    ci = phases.read_ci(branch.attempt, pull, phases.deferred_checks(branch))
    if ci.state is CiState.FAILED:
        names = some_of([check.name for check in ci.failed])
        raise AttemptError(ErrorKind.CI_FAILED, f"These failed at {pull.head}: {names}.")
    if ci.state is CiState.PENDING:
        awaited = some_of(ci.pending) or "any check. Where there is no CI, set has_ci = false"
        raise AttemptError(ErrorKind.MERGE_NOT_READY, f"No result at {pull.head} from {awaited}.")


TYPE = JobType(
    name="merge",
    run=run,
    start=Start.PULL,
    worker=Worker.NONE,
    proof=Proof.PULL_MERGED,
    needs_forge=True,
    fields=("checks",),
)
