"""A `smoke` job runs a worker that does nothing, to try the whole path."""

from __future__ import annotations

from executor import phases
from executor.model.ending import Done, Ending
from executor.model.job_type import JobType, Proof, Start, Worker


def run(attempt: phases.Attempt) -> Ending:
    phases.run_in_empty_folder(attempt, ["/bin/sh", "-c", ":"])
    return Done()


TYPE = JobType(
    name="smoke",
    run=run,
    start=Start.NOWHERE,
    worker=Worker.NONE,
    proof=Proof.WORKER,
    required=(),
)
