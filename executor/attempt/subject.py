"""What a job's commit and pull request are called."""

import shlex
import textwrap

from executor.model.errors import bounded
from executor.model.job import Job, JobType
from executor.model.pull_text import inert

SUBJECT_WIDTH, LONGEST_BODY = 72, 2000
REPAIRS = {JobType.REMEDIATE: "Address the review", JobType.CI_FIX: "Fix the failing checks"}


def subject_of(job: Job) -> tuple[str, str]:
    """The subject, and the rest of the task."""
    task = REPAIRS.get(job.type) or (job.prompt or "").strip() or job.recurring or _run(job.argv)
    first_line, _, rest = task.partition("\n")
    # Git takes a line that starts with # for a comment, so an issue's number goes last.
    named = (
        f"{first_line.strip()} ({job.ticket})"
        if job.issue
        else ": ".join(filter(None, [job.ticket, first_line.strip()]))
    )
    subject = named or "Apply the job's changes"
    short = textwrap.shorten(subject[: 4 * SUBJECT_WIDTH], SUBJECT_WIDTH, placeholder="...")
    return inert(short), inert(bounded(rest.strip() if short == subject else task, LONGEST_BODY))


def _run(argv: list[str] | None) -> str:
    """Only the program: its arguments were never meant for the repository's history."""
    return f"Run {shlex.quote(argv[0].rpartition('/')[2])}" if argv else ""
