"""A `follow` job takes a pull request to `until`.

Each attempt looks at the pull request, asks `follow_steps` what that calls for, and goes back to
sleep without holding a slot. Repairs and the merge are jobs of their own, which it queues. It
holds the turn on its base's merge train for them, from any last rebase until the merge.
"""

from __future__ import annotations

import time

import msgspec

from executor import phases
from executor.jobs import follow_steps as steps
from executor.model.approval import verification_of
from executor.model.ending import Asleep, Done, Ending
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import PullSeen, Verification
from executor.model.job import Until
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.outcome import FollowMemory, JobRecord
from executor.model.pull import (
    Pull,
    PullState,
    follow_up,
)
from executor.model.records import replace


def run(attempt: phases.Attempt) -> Ending:
    memory = phases.recall(attempt)
    if busy := [child for child in attempt.claim.children if not child.state.ended]:
        return _await_child(attempt, busy[0], memory)
    job, pull = phases.bind(attempt, attempt.job)
    if pull.state is PullState.MERGED:
        return Done({"reached": "merged"})
    if phases.reopen_if_orphaned(attempt, job, pull):
        job, pull = phases.bind(attempt, attempt.job)
    phases.require_open(pull)
    branch = phases.fetch_branch(attempt, job)
    if branch.pushed_head != pull.head:
        memory = _at_stage(attempt, memory, "lagging")
        if _idle(memory) < branch.settings.follow_patience:
            memory = _keeping_turn(memory, _idle(memory) < steps.LONGEST_TURN)
            return phases.sleep_on(attempt, "the forge to show the branch's head", memory)
    memory = _at_stage(attempt, memory, pull.head)
    memory = replace(memory, first_head=memory.first_head or job.expected_head or pull.head)
    situation = _survey(branch, pull, memory)
    # Whoever waits for the pull request gets this job's record, so its attention must tell too.
    flagged = verification_of(pull.head, attempt.claim.published)
    awaited = Verification(needs_approval=situation.needs_approval)
    if situation.needs_approval and flagged.reservations:
        awaited = replace(
            awaited, needs_approval=flagged.needs_approval, reservations=flagged.reservations
        )
    attempt.journal.saw(verification=awaited)
    return _take_step(branch, situation, memory)


def _await_child(attempt: phases.Attempt, child: JobRecord, memory: FollowMemory) -> Asleep:
    """Sleeps on a child. It may end before this attempt reports, so no sleep is long at first."""
    is_slow = time.time() - child.submitted_at > steps.LONGEST_TURN
    memory = _keeping_turn(memory, not (is_slow and child.job.traits.repairs))
    return phases.sleep_on(attempt, f"job {child.id}", memory, since=child.submitted_at)


def _keeping_turn(memory: FollowMemory, keeps: bool) -> FollowMemory:
    return memory if keeps else replace(memory, train=None)


def _take_step(branch: phases.Branch, situation: steps.Situation, memory: FollowMemory) -> Ending:
    attempt, job, pull = branch.attempt, branch.job, situation.pull
    terms = steps.Terms(
        until=job.until or Until.GREEN,
        approvals=branch.settings.approvals,
        max_rounds=branch.settings.max_rounds,
        patience=branch.settings.follow_patience,
        max_cost=job.max_cost,
        interval=branch.settings.follow_interval,
        settling=branch.settings.follow_interval if branch.settings.has_ci else 0.0,
    )
    step = steps.next_step(situation, terms)
    if isinstance(step, steps.JoinTrain) or (
        isinstance(step, steps.Submit) and step.type == "merge"
    ):
        attempt.link.confirm_lease()
        if attempt.link.held:
            raise AttemptError(ErrorKind.HELD)
    match step:
        case steps.Done(how):
            return Done({"reached": how})
        case steps.Wait(on, keeps_turn, for_review):
            seen = msgspec.convert(pull, PullSeen, from_attributes=True)
            attempt.journal.saw(pull=replace(seen, awaits_review=for_review))
            return phases.sleep_on(attempt, on, _keeping_turn(memory, keeps_turn))
        case steps.JoinTrain(base):
            return phases.await_turn(base, memory)
        case steps.Park(why):
            raise AttemptError(ErrorKind.NEEDS_PERSON, f"{pull.url}: {why}")
        case steps.Retarget(base):
            attempt.link.confirm_lease()
            phases.require_forge(attempt).update_pull(pull.number, base=base)
            waiting_for, queued = f"the forge to show its new base, {base}", []
            memory = _keeping_turn(memory, False)
        case steps.Submit(type, about):
            key = f"{_key_prefix(attempt)}{type}:{pull.head}:{len(situation.tried)} {about}"
            queued = [replace(follow_up(job, type, pull, key), merge_commit=step.merge_commit)]
            waiting_for, memory = f"its {type} job", _keeping_turn(memory, step.keeps_turn)
    return Asleep(branch.settings.follow_interval, waiting_for, memory, queued)


def _at_stage(attempt: phases.Attempt, memory: FollowMemory, head: str) -> FollowMemory:
    """Restarts the memory's clock if anything has moved since the last look.

    A merge that was refused has moved nothing.
    """
    repairs = sum(child.job.type != "merge" for child in attempt.claim.children)
    stage = (head, repairs, attempt.claim.round)
    return memory if memory.stage == stage else replace(memory, stage=stage, since=time.time())


def _idle(memory: FollowMemory) -> float:
    return max(0.0, time.time() - memory.since)  # Another host's clock may be ahead.


def _survey(branch: phases.Branch, pull: Pull, memory: FollowMemory) -> steps.Situation:
    """Finds out how the pull request stands, from the forge, the mirror and the queue."""
    attempt, prefix = branch.attempt, _key_prefix(branch.attempt)
    head = branch.pushed_head or branch.base_head
    conflicts, overlaps = _against_base(branch, head)
    assert memory.first_head
    verified, deferred = phases.verified_heads(attempt), phases.deferred_checks(branch)
    # The merge runs the checks on the merged tree anyway. Only CI needs that tree to be pushed.
    overlaps = overlaps and bool(deferred or branch.job.until is Until.GREEN)
    is_moved = branch.job.stack and phases.earlier_base(branch)
    is_outdated = is_moved and (branch.settings.has_ci or phases.squashed_below(branch))
    # A merge would bring back what has been pushed off the base.
    is_outdated = is_outdated or (branch.pushed_head and phases.former_forks(branch))
    return steps.Situation(
        **vars(phases.read_standing(attempt, pull, deferred)),
        # Where the executor has published the branch, only a head that it published will do.
        verified=pull.head in verified if verified else pull.head.startswith(memory.first_head),
        conflicts=conflicts,
        overlap=branch.base_head if overlaps else None,
        base_head=branch.base_head,
        is_current=branch.mirror.descends(head, branch.base_head),
        restack=bool(is_outdated),
        has_turn=memory.train == pull.base,
        below=phases.pull_below(branch, pull),
        tried=[_tried(c) for c in attempt.claim.children if (c.job.key or "").startswith(prefix)],
        idle=_idle(memory),
    )


def _key_prefix(attempt: phases.Attempt) -> str:
    """Returns how the keys of this job's children begin. A `retry` starts the rounds afresh."""
    return f"follow:{attempt.claim.work_name}:{attempt.claim.round}:"


def _tried(child: JobRecord) -> steps.Tried:
    outcome = child.attempts[-1].outcome if child.attempts else None
    return steps.Tried(
        id=child.id,
        type=child.job.type,
        head=child.job.expected_head,
        base=child.job.base,
        about=(child.job.key or "").partition(" ")[2],
        state=child.state,
        cause=child.error_message,
        kind=child.error_kind,
        clashes_with=outcome.evidence.verification.clashes_with if outcome else None,
        cost=child.cost or 0.0,
        age=time.time() - (child.finished_at or 0.0),
    )


def _against_base(branch: phases.Branch, head: str) -> tuple[bool, bool]:
    """Says whether the head conflicts with the base, and whether the two changed the same files.

    Git is asked, since a forge says "not mergeable" for a draft, and while it is still looking.
    """
    mirror, base = branch.mirror, branch.base_head
    fork_point = mirror.merge_base(base, head)
    if fork_point is None or fork_point == base:
        return False, False
    conflicts = mirror.git(
        "merge-tree", "--write-tree", "--no-messages", base, head, ok=(0, 1)
    ).code
    ours, theirs = (set(mirror.changed_paths(fork_point, tip)) for tip in (head, base))
    return bool(conflicts), bool(ours & theirs)


TYPE = JobType(
    name="follow",
    run=run,
    start=Start.PULL,
    worker=Worker.HANDED_ON,
    proof=Proof.PULL_SEEN,
    needs_forge=True,
    fields=("checks", "allowed_paths"),
    required=("repo", "until"),
)
