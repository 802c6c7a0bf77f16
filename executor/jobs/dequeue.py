"""A `dequeue` job takes a pull request out of the forge's merge queue.

The queue adds one when a `merge` job that has enqueued is cancelled, since the forge would
otherwise go on to merge. A job that sleeps has no attempt in which to do that itself.
"""

from __future__ import annotations

from executor import phases
from executor.model.ending import Done, Ending
from executor.model.errors import AttemptError, ErrorKind
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.pull import PullState


def run(attempt: phases.Attempt) -> Ending:
    forge = phases.require_forge(attempt)
    _, pull = phases.bind(attempt, attempt.job)
    place = forge.queue_place(pull.number)
    if was_queued := bool(place and place.is_queued):
        attempt.link.confirm_lease()
        forge.dequeue(pull.number)
    if phases.observe(attempt, forge.pull(pull.number)).state is PullState.MERGED:
        message = f"{pull.url} was merged before it could be taken out of the merge queue."
        raise AttemptError(ErrorKind.PULL_CLOSED, message)
    return Done({"dequeued": was_queued})


TYPE = JobType(
    name="dequeue",
    run=run,
    start=Start.PULL,
    worker=Worker.NONE,
    proof=Proof.PULL_SEEN,
    needs_forge=True,
)
