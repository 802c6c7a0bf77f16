"""A `revise` job has a worker make the change that its prompt asks for, on a pull request."""

from __future__ import annotations

from executor import phases
from executor.model.ending import Ending
from executor.model.job_type import JobType, Proof, Start, Worker

DESCRIPTION_BUDGET = 20_000


def run(attempt: phases.Attempt) -> Ending:
    branch = phases.open_branch(attempt)
    if not (verified := phases.verified_earlier(branch)):
        text = phases.describe_pull(attempt, branch.job.pr)
        [description] = phases.quote_within(attempt, [text], DESCRIPTION_BUDGET)
        tree = phases.check_out(branch)
        tree.work(head=branch.pushed_head, description=description)
        verified = phases.verify(tree, phases.commit_work(tree))
    return phases.publish(branch, verified)


TYPE = JobType(
    name="revise",
    run=run,
    start=Start.PULL,
    worker=Worker.ANY,
    proof=Proof.WORKER,
    runs_checks=True,
    publishes=True,
    needs_forge=True,
    fields=("until",),
    required=("repo", "prompt"),
)
