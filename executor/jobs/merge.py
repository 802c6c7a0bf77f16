"""`merge`: merges one pinned head into the expected base, once CI is green at that head."""

from dataclasses import replace

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.pull import CiState, Pull, PullState, ReviewVerdict, current_reviews
from executor.phases.existing_branch import (
    bind,
    deferred_checks,
    open_branch,
    require_open,
    verified_heads,
)
from executor.phases.forge import current_pull, observe, read_ci, require_forge
from executor.phases.repository import Repository, open_repository


def run(attempt: Attempt) -> None:
    named_base = attempt.job.base
    pull = _bind_even_if_merged(attempt)
    pin = attempt.job.expected_head or next(iter(verified_heads(attempt)), pull.head)
    base = named_base or _verified_base(attempt, pin) or pull.base
    _require_base(pull, base)
    was_merged = pull.state is PullState.MERGED
    if not was_merged:
        pull = observe(attempt, _merge(attempt, pin, base))
    _require_pinned(f"#{pull.number} was merged", pull.head, pin)
    _require_base(pull, base)
    attempt.outcome.result = {
        "head": pull.head,
        "merge_commit": pull.merge_commit,
        "already_merged": was_merged,
    }
    attempt.log.note(f"#{pull.number} is merged into {pull.base} at {pull.head}")


def _bind_even_if_merged(attempt: Attempt) -> Pull:
    """After a crash just past the merge, the job's branch has no open pull request any more."""
    job = attempt.job
    found = require_forge(attempt).find_pull(job.branch) if job.branch and not job.pr else None
    merged = found if found and found.state is PullState.MERGED else None
    # A branch that has moved on since holds work that this pull request never merged.
    if merged and open_repository(attempt).pushed_head in (None, merged.head):
        attempt.job = replace(job, pr=merged.number)
    return bind(attempt)


def _merge(attempt: Attempt, pin: str, base: str) -> Pull:
    # A forge's view of the head can lag behind a push, so the remote itself is asked too.
    repo = open_branch(attempt)
    _require_pinned(f"{attempt.job.branch} is", repo.pushed_head, pin)
    pull = current_pull(attempt)
    assert pull
    require_open(pull)
    _require_base(pull, base)
    if pull.head != repo.pushed_head:
        message = f"The forge shows #{pull.number} at {pull.head}, not {repo.pushed_head}."
        raise AttemptError(ErrorKind.MERGE_NOT_READY, message)
    _require_no_objection(attempt, pull)
    _require_green(attempt, repo, pull)
    attempt.link.confirm_lease()
    return require_forge(attempt).merge(pull.number, pull.head, repo.settings.merge_method)


def _verified_base(attempt: Attempt, pin: str) -> str | None:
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


def _require_no_objection(attempt: Attempt, pull: Pull) -> None:
    if pull.draft:
        raise AttemptError(ErrorKind.MERGE_REFUSED, f"#{pull.number} is a draft.")
    reviews = require_forge(attempt).reviews(pull.number)
    if requests := current_reviews(reviews, ReviewVerdict.CHANGES_REQUESTED):
        people = some_of([review.author for review in requests])
        raise AttemptError(ErrorKind.MERGE_REFUSED, f"Changes are requested by {people}.")


def _require_green(attempt: Attempt, repo: Repository, pull: Pull) -> None:
    ci = read_ci(attempt, pull, deferred_checks(attempt, repo))
    if ci.state is CiState.FAILED:
        names = some_of([check.name for check in ci.failed])
        raise AttemptError(ErrorKind.CI_FAILED, f"These failed at {pull.head}: {names}.")
    if ci.state is CiState.PENDING:
        awaited = some_of(ci.pending) or "any check. Where there is no CI, set has_ci = false"
        raise AttemptError(ErrorKind.MERGE_NOT_READY, f"No result at {pull.head} from {awaited}.")
