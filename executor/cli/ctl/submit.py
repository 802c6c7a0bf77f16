"""`executor-ctl submit`."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import click

from executor.cli.app import App, pass_app
from executor.cli.job_options import JobCommand, given, job_options, raw_job
from executor.cli.output import print_json, print_lines, say
from executor.cli.params import json_option
from executor.cli.wait import await_jobs, follows_of, patient
from executor.host.control import supervisor_pid
from executor.model.errors import InputError
from executor.model.job import Submission
from executor.queue.protocol import QueueError


@click.command(cls=JobCommand)
@job_options
@click.option("--file", metavar="FILE", help="Jobs in JSON, JSON Lines or TOML; - is stdin.")
@click.option("--wait", is_flag=True, help="Then wait, and exit as `wait` does.")
@json_option
@pass_app
def submit(app: App, /, file: str | None, wait: bool, as_json: bool, **options: Any) -> None:
    """Queue a job, or all the jobs of a file, and print each id.

    With --json that is {"id": N}, or for a file an array of these.
    """
    raw_jobs = [("", raw_job(options))] if file is None else _read(file, options)
    submissions = validated(app, raw_jobs)
    job_ids = app.queue.submit(submissions)
    if as_json:
        documents = [{"id": job_id} for job_id in job_ids]
        print_json(documents[0] if file is None else documents)
    else:
        print_lines(map(str, job_ids))
    warn_if_unserved(app)
    if wait:
        code = await_jobs(patient(app.queue), job_ids)
        followed = (id for id, new in zip(job_ids, submissions, strict=True) if new.job.until)
        follows = [follow for id in followed for follow in follows_of(app.queue.get(id))]
        sys.exit(max(code, await_jobs(patient(app.queue), follows)))


def _read(file: str, options: dict[str, Any]) -> list[tuple[str, object]]:
    from executor.config.job_file import read_jobs

    if extra := given(options):
        raise InputError(f"--file takes no other fields: write {', '.join(extra)} in the file")
    return read_jobs(file)


def validated(app: App, raw_jobs: Iterable[tuple[str, object]]) -> list[Submission]:
    from executor.config.submissions import to_submissions

    submissions = to_submissions(raw_jobs, app.settings)
    if not any(submission.job.pr for submission in submissions):
        return submissions
    from executor.client.binding import with_pull

    return [with_pull(submission, app.settings) for submission in submissions]


def warn_if_unserved(app: App) -> None:
    if app.settings.queue:
        # The jobs are queued, and a failure here would have the user submit them again.
        with suppress(QueueError):
            if not any(host.is_present for host in app.queue.hosts()):
                say("No host works on this queue. Jobs stay queued until one does.")
    elif supervisor_pid(app.home) is None:
        say(f"No supervisor serves {app.home.path}. Jobs stay queued until `executor run` starts.")
