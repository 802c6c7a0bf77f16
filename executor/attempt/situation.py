"""Finding out how a pull request stands, from the forge, the mirror and the queue."""

from executor.attempt.context import Attempt
from executor.attempt.forge import read_ci, require_forge
from executor.attempt.repair import deferred_checks, verified_heads
from executor.attempt.repository import Repository
from executor.model.following import Situation, Submit, Tried
from executor.model.outcome import JobRecord
from executor.model.pull import Pull, PullState


def survey(attempt: Attempt, repo: Repository, pull: Pull, idle: float) -> Situation:
    conflicts, overlaps = _against_base(repo, repo.pushed_head or repo.base_head)
    named = attempt.outcome.result.setdefault("first_head", attempt.job.expected_head or pull.head)
    verified = verified_heads(attempt)
    # Where the executor has published the branch, only a head that it published will do.
    is_verified = pull.head in verified if verified else pull.head.startswith(named)
    prefix = _key_prefix(attempt)
    return Situation(
        pull=pull,
        ci=read_ci(attempt, pull, deferred_checks(attempt, repo)),
        reviews=require_forge(attempt).reviews(pull.number),
        verified=is_verified,
        conflicts=conflicts,
        overlap=repo.base_head if overlaps else None,
        below=_stacked_on(attempt, repo, pull),
        tried=[_tried(c) for c in attempt.claim.children if (c.job.key or "").startswith(prefix)],
        idle=idle,
    )


def key_for(attempt: Attempt, step: Submit, pull: Pull) -> str:
    return f"{_key_prefix(attempt)}{step.type}:{pull.head} {step.about}"


def _key_prefix(attempt: Attempt) -> str:
    """The operator's `retry` starts the rounds afresh."""
    return f"follow:{attempt.claim.work_name}:{attempt.claim.round}:"


def _tried(child: JobRecord) -> Tried:
    return Tried(
        id=child.id,
        type=child.job.type,
        head=child.job.expected_head,
        about=(child.job.key or "").partition(" ")[2],
        state=child.state,
        cause=child.error_message,
        cost=child.cost or 0.0,
    )


def _against_base(repo: Repository, head: str) -> tuple[bool, bool]:
    """Whether the two conflict, and whether they changed the same files.

    Git is asked, since a forge says "not mergeable" for a draft, and while it is still looking.
    """
    mirror, base = repo.mirror, repo.base_head
    fork_point = mirror.merge_base(base, head)
    if fork_point is None or fork_point == base:
        return False, False
    conflicts = mirror.git(
        "merge-tree", "--write-tree", "--no-messages", base, head, ok=(0, 1)
    ).code
    ours, theirs = (set(mirror.changed_paths(fork_point, tip)) for tip in (head, base))
    return bool(conflicts), bool(ours & theirs)


def _stacked_on(attempt: Attempt, repo: Repository, pull: Pull) -> Pull | None:
    if not attempt.job.stack or pull.base == repo.remote.default_branch:
        return None
    below = require_forge(attempt).find_pull(pull.base)
    is_ours = pull.base == attempt.claim.job.base or (
        below and (below.state is PullState.OPEN or below.head == repo.base_head)
    )
    return below if is_ours else None
