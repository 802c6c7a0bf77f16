"""A `follow` job takes a pull request to `until`.

Each attempt looks at the pull request, asks `follow_steps` what that calls for, and goes back to
sleep without holding a slot. Repairs and the merge are jobs of their own, which it queues.
"""

from __future__ import annotations

import time
from dataclasses import replace

from executor import phases
from executor.jobs import follow_steps as steps
from executor.model.approval import awaited_approval, verification_of
from executor.model.ending import Asleep, Done, Ending
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Verification
from executor.model.job import Until
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.outcome import FollowMemory, JobRecord
from executor.model.pull import (
    Pull,
    PullState,
    follow_up,
)
from executor.process.clock import booted_at

LONGEST_SLEEP = 300.0


def run(attempt: phases.Attempt) -> Ending:
    previous = attempt.claim.previous
    memory = (previous and previous.outcome and previous.outcome.memory) or FollowMemory()
    memory = memory.on_clock(attempt.claim.boot_id, booted_at())
    if busy := [child.id for child in attempt.claim.children if not child.state.ended]:
        # It may end before this attempt reports, and then nothing would cut a long sleep short.
        return _sleep(attempt, f"job {busy[0]}", _at_stage(attempt, memory, "busy"))
    job, pull = phases.bind(attempt, attempt.job)
    if pull.state is PullState.MERGED:
        return Done({"reached": "merged"})
    phases.require_open(pull)
    branch = phases.fetch_branch(attempt, job)
    if branch.pushed_head != pull.head:
        memory = _at_stage(attempt, memory, "lagging")
        if _idle(memory) < branch.settings.follow_patience:
            return _sleep(attempt, "the forge to show the branch's head", memory)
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


def _take_step(branch: phases.Branch, situation: steps.Situation, memory: FollowMemory) -> Ending:
    attempt, job, pull = branch.attempt, branch.job, situation.pull
    terms = steps.Terms(
        until=job.until or Until.GREEN,
        approvals=branch.settings.approvals,
        max_rounds=branch.settings.max_rounds,
        patience=branch.settings.follow_patience,
        max_cost=job.max_cost,
    )
    match steps.next_step(situation, terms):
        case steps.Done(how):
            return Done({"reached": how})
        case steps.Wait(on):
            return _sleep(attempt, on, memory)
        case steps.Park(why):
            raise AttemptError(ErrorKind.NEEDS_PERSON, f"{pull.url}: {why}")
        case steps.Retarget(base):
            attempt.link.confirm_lease()
            phases.require_forge(attempt).update_pull(pull.number, base=base)
            waiting_for, queued = f"the forge to show its new base, {base}", []
        case steps.Submit(type, about):
            child = follow_up(job, type, pull, f"{_key_prefix(attempt)}{type}:{pull.head} {about}")
            merge_commit = situation.overlap if type == "reconcile_overlap" else None
            waiting_for, queued = f"its {type} job", [replace(child, merge_commit=merge_commit)]
    return Asleep(branch.settings.follow_interval, waiting_for, memory, queued)


def _at_stage(attempt: phases.Attempt, memory: FollowMemory, head: str) -> FollowMemory:
    """Restarts the memory's clock if anything has moved since the last look."""
    stage = (head, len(attempt.claim.children), attempt.claim.round)
    return memory if memory.stage == stage else replace(memory, stage=stage, since=time.time())


def _idle(memory: FollowMemory) -> float:
    return time.time() - memory.since


def _sleep(attempt: phases.Attempt, on: str, memory: FollowMemory) -> Asleep:
    """Sleeps for longer the longer nothing happens. The end of a job of ours cuts it short."""
    seconds = max(attempt.repo.follow_interval, min(_idle(memory) / 4, LONGEST_SLEEP))
    return Asleep(seconds, on, memory, [])


def _survey(branch: phases.Branch, pull: Pull, memory: FollowMemory) -> steps.Situation:
    """Finds out how the pull request stands, from the forge, the mirror and the queue."""
    attempt, prefix = branch.attempt, _key_prefix(branch.attempt)
    conflicts, overlaps = _against_base(branch, branch.pushed_head or branch.base_head)
    assert memory.first_head
    verified = phases.verified_heads(attempt)
    ci = phases.read_ci(attempt, pull, phases.deferred_checks(branch))
    reviews = phases.require_forge(attempt).reviews(pull.number)
    return steps.Situation(
        pull=pull,
        ci=ci,
        reviews=reviews,
        needs_approval=awaited_approval(pull, attempt.claim.published, reviews),
        # Where the executor has published the branch, only a head that it published will do.
        verified=pull.head in verified if verified else pull.head.startswith(memory.first_head),
        conflicts=conflicts,
        overlap=branch.base_head if overlaps else None,
        below=_stacked_on(branch, pull),
        tried=[_tried(c) for c in attempt.claim.children if (c.job.key or "").startswith(prefix)],
        idle=_idle(memory),
    )


def _key_prefix(attempt: phases.Attempt) -> str:
    """Returns how the keys of this job's children begin. A `retry` starts the rounds afresh."""
    return f"follow:{attempt.claim.work_name}:{attempt.claim.round}:"


def _tried(child: JobRecord) -> steps.Tried:
    return steps.Tried(
        id=child.id,
        type=child.job.type,
        head=child.job.expected_head,
        about=(child.job.key or "").partition(" ")[2],
        state=child.state,
        cause=child.error_message,
        cost=child.cost or 0.0,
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


def _stacked_on(branch: phases.Branch, pull: Pull) -> Pull | None:
    if not branch.job.stack or pull.base == branch.remote.default_branch:
        return None
    below = phases.require_forge(branch.attempt).find_pull(pull.base)
    is_ours = pull.base == branch.attempt.job.base or (
        below and (below.state is PullState.OPEN or below.head == branch.base_head)
    )
    return below if is_ours else None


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
