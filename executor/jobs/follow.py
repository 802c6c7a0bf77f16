"""`follow`: look at a pull request, queue what it calls for, and sleep without holding a slot.

Finding out how a pull request stands, from the forge, the mirror and the queue.
"""

import time
from dataclasses import replace

from executor.attempt.attempt import Attempt
from executor.model import follow
from executor.model.errors import AttemptError, ErrorKind
from executor.model.follow import Situation, Step, Submit, Terms, Tried
from executor.model.job import JobType, Until
from executor.model.outcome import JobRecord
from executor.model.pull import Pull, PullState
from executor.phases.existing_branch import bind, deferred_checks, require_open, verified_heads
from executor.phases.forge import read_ci, require_forge
from executor.phases.repository import Repository, open_repository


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


LONGEST_SLEEP = 300.0


def run(attempt: Attempt) -> None:
    previous = attempt.claim.previous
    attempt.outcome.result = dict(previous.outcome.result) if previous and previous.outcome else {}
    if busy := [child.id for child in attempt.claim.children if not child.state.ended]:
        # It may end before this attempt reports, and then nothing would cut a long sleep short.
        return _sleep(attempt, f"job {busy[0]}", _idle(attempt, "busy"))
    pull = bind(attempt)
    if pull.state is PullState.MERGED:
        return _finish(attempt, "merged")
    require_open(pull)
    repo = open_repository(attempt)
    if (
        repo.pushed_head != pull.head
        and (idle := _idle(attempt, "lagging")) < repo.settings.follow_patience
    ):
        return _sleep(attempt, "the forge to show the branch's head", idle)
    situation = survey(attempt, repo, pull, _idle(attempt, pull.head))
    return _take(attempt, follow.next_step(situation, _terms(attempt)), situation)


def _take(attempt: Attempt, step: Step, situation: Situation) -> None:
    match step:
        case follow.Done(how):
            _finish(attempt, how)
        case follow.Wait(on):
            _sleep(attempt, on, situation.idle)
        case follow.Park(why):
            raise AttemptError(ErrorKind.NEEDS_PERSON, f"{situation.pull.url}: {why}")
        case follow.Retarget(base):
            attempt.link.confirm_lease()
            require_forge(attempt).update_pull(situation.pull.number, base=base)
            _sleep(attempt, f"the forge to show its new base, {base}", idle=0)
        case follow.Submit(type):
            job = follow.follow_up(
                attempt.job, type, situation.pull, key_for(attempt, step, situation.pull)
            )
            merge_commit = situation.overlap if type is JobType.RECONCILE_OVERLAP else None
            attempt.outcome.follow_ups.append(replace(job, merge_commit=merge_commit))
            _sleep(attempt, f"its {type} job", idle=0)


def _terms(attempt: Attempt) -> Terms:
    repo = attempt.settings.repo(attempt.job.repo or "")
    return Terms(
        until=attempt.job.until or Until.GREEN,
        approvals=repo.approvals,
        max_rounds=repo.max_rounds,
        patience=repo.follow_patience,
        max_cost=attempt.job.max_cost,
    )


def _idle(attempt: Attempt, head: str) -> float:
    """Seconds since anything moved. The last attempt's result is this job's only memory."""
    memory, stage = attempt.outcome.result, [head, len(attempt.claim.children), attempt.claim.round]
    if memory.get("stage") != stage:
        memory |= {"stage": stage, "since": time.time()}
    return time.time() - float(memory["since"])


def _sleep(attempt: Attempt, on: str, idle: float) -> None:
    """The longer nothing happens, the longer the sleep. The end of a job of ours cuts it short."""
    shortest = attempt.settings.repo(attempt.job.repo or "").follow_interval
    attempt.outcome.wake_in = max(shortest, min(idle / 4, LONGEST_SLEEP))
    attempt.outcome.result["waiting_for"] = on


def _finish(attempt: Attempt, how: str) -> None:
    attempt.outcome.result = {"reached": how}
