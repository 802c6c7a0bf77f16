"""An `implement` job has a worker change the base, and publishes that as a new branch."""

from __future__ import annotations

from executor import phases
from executor.model.ending import Ending, NotPushed
from executor.model.errors import AttemptError, ErrorKind
from executor.model.job_type import JobType, NoPush, Proof, Start, Worker


def run(attempt: phases.Attempt) -> Ending:
    branch = phases.open_branch(attempt)
    if verified := phases.verified_earlier(branch):
        return phases.publish(branch, verified)
    tree = phases.check_out(branch)
    tree.work()
    try:
        commit = phases.commit_work(tree)
    except AttemptError as error:
        if error.kind is ErrorKind.NO_CHANGE and NoPush.NO_CHANGE in branch.job.no_push:
            phases.close_outdated(branch)
            return NotPushed(NoPush.NO_CHANGE)
        raise
    if phases.is_repeat(branch, commit):
        return NotPushed(NoPush.NO_CHANGE)
    return phases.publish(branch, phases.verify(tree, commit))


TYPE = JobType(
    name="implement",
    run=run,
    start=Start.BASE,
    worker=Worker.ANY,
    proof=Proof.WORKER,
    runs_checks=True,
    publishes=True,
    fields=("recurring", "until", "stack", "allow_no_change"),
    verbatim_prompt=True,
)
