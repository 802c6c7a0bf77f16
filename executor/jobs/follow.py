"""`follow`: look at a pull request, queue what it calls for, and sleep without holding a slot."""

import time
from dataclasses import replace

from executor.attempt.context import Attempt
from executor.attempt.forge import require_forge
from executor.attempt.repair import bind, require_open
from executor.attempt.repository import open_repository
from executor.attempt.situation import key_for, survey
from executor.model import following
from executor.model.errors import AttemptError, ErrorKind
from executor.model.following import Situation, Step, Terms
from executor.model.job import JobType, Until
from executor.model.pull import PullState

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
    return _take(attempt, following.next_step(situation, _terms(attempt)), situation)


def _take(attempt: Attempt, step: Step, situation: Situation) -> None:
    match step:
        case following.Done(how):
            _finish(attempt, how)
        case following.Wait(on):
            _sleep(attempt, on, situation.idle)
        case following.Park(why):
            raise AttemptError(ErrorKind.NEEDS_PERSON, f"{situation.pull.url}: {why}")
        case following.Retarget(base):
            attempt.link.confirm_lease()
            require_forge(attempt).update_pull(situation.pull.number, base=base)
            _sleep(attempt, f"the forge to show its new base, {base}", idle=0)
        case following.Submit(type):
            job = following.follow_up(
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
