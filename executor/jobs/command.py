"""A `command` job runs `argv`, then checks the files as it left them. It publishes nothing."""

from __future__ import annotations

from executor import phases
from executor.model.ending import Done, Ending
from executor.model.job_type import JobType, Proof, Start, Worker


def run(attempt: phases.Attempt) -> Ending:
    if attempt.job.repo:
        tree = phases.check_out(phases.open_branch(attempt))
        tree.work()
        phases.verify_as_left(tree)
    else:
        phases.run_in_empty_folder(attempt, attempt.job.argv or ())
    return Done()


TYPE = JobType(
    name="command",
    run=run,
    start=Start.BASE,
    worker=Worker.ARGV,
    proof=Proof.WORKER,
    runs_checks=True,
    repeatable=False,
    required=("argv",),
    verbatim_prompt=True,
)
