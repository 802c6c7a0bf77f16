"""A job on a pull request is bound to that pull request's branch and head when it is submitted."""

from executor.config.home import Home
from executor.config.settings import Settings
from executor.forge import open_forge
from executor.model.errors import AttemptError, ErrorKind, InputError, Next
from executor.model.job import Submission
from executor.model.pull import bound_to
from executor.model.records import replace


def with_pull(submission: Submission, settings: Settings) -> Submission:
    """Fills in what the forge says of the job's pull request. Refuses one that cannot be used.

    Where the forge cannot be asked from here and now, the job's attempt asks it instead.
    """
    job = submission.job
    if not (job.pr and job.repo):
        return submission
    try:
        if not (forge := open_forge(settings.repo(job.repo), Home(settings.home))):
            return submission
        pull = forge.pull(job.pr)
        job = bound_to(job, pull)
    except AttemptError as error:
        if error.kind.next is not Next.END or error.kind is ErrorKind.NO_FORGE:
            return submission
        raise InputError(": ".join(filter(None, [submission.place, "pr", error.message]))) from None
    # A merge that names no head takes the verified one, which need not be the present one.
    head = job.expected_head or (pull.head if job.traits.repairs else None)
    return replace(submission, job=replace(job, expected_head=head))
