"""A `resume` job continues a branch's checkpoint or, failing that, its pushed head."""

from __future__ import annotations

from executor import phases
from executor.model.ending import Ending
from executor.model.job_type import JobType, Proof, Start, Worker


def run(attempt: phases.Attempt) -> Ending:
    branch = phases.open_branch(attempt)
    if not (verified := phases.verified_earlier(branch)):
        tree = phases.check_out(branch)
        tree.work()
        verified = phases.verify(tree, phases.commit_work(tree))
    return phases.publish(branch, verified)


TYPE = JobType(
    name="resume",
    run=run,
    start=Start.SAVED_WORK,
    worker=Worker.ANY,
    proof=Proof.WORKER,
    runs_checks=True,
    publishes=True,
    fields=("until",),
    verbatim_prompt=True,
)
