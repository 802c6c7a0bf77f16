"""`submit --dry-run` lists the jobs that it would queue."""

import shlex

import msgspec

from executor.cli.app import App
from executor.cli.output import brief, print_json, print_lines, say, table
from executor.model.job import Submission
from executor.model.quantities import counted


def preview(app: App, submissions: list[Submission], as_json: bool) -> None:
    """Has the queue judge the jobs without keeping them, and lists them."""
    known = app.client.queue.rehearse(submissions)
    if as_json:
        print_json(list(map(_document, submissions, known)))
    else:
        header = ("TYPE", "REPO", "TICKET", "BRANCH", "WORKER", "NOTE")
        print_lines(table(header, map(_row, submissions, known)))
    new = [each for each, job_id in zip(submissions, known, strict=True) if not job_id]
    count = len({each.job.key or number for number, each in enumerate(new)})
    say(f"This would queue {counted(count, 'job')}. Nothing was queued.")


def _document(new: Submission, job_id: int | None) -> dict[str, object]:
    return {"id": job_id, **msgspec.to_builtins(new.job), "after": _after(new)}


def _row(new: Submission, job_id: int | None) -> tuple[str, ...]:
    job = new.job
    branch = job.branch or ("executor/job-ID" if job.traits.opens_pull else "-")
    worker = brief(shlex.join(job.argv or []) or job.agent or "-", 50)
    note = f"is already job {job_id}" if job_id else _conditions(new)
    return job.type, job.repo or "-", job.ticket or "-", branch, worker, note


def _conditions(new: Submission) -> str:
    job, after = new.job, ", ".join(map(str, _after(new)))
    conditions = (
        after and f"after {after}",
        job.not_before and f"not before {job.not_before}",
        job.until and f"until {job.until}",
        "may change nothing" if job.allow_no_change else None,
    )
    return ", ".join(filter(None, conditions))


def _after(new: Submission) -> list[int | str]:
    return [*new.job.after, *new.after_keys]
