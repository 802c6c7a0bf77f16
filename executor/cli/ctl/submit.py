"""`executor-ctl submit` queues one job from options, or many from a file."""

import sys
from typing import Any

import click

from executor.cli.app import App, pass_app
from executor.cli.job_options import JobCommand, given, job_options, raw_job
from executor.cli.output import print_json, print_lines
from executor.cli.params import json_option
from executor.cli.wait import await_jobs, warn_if_unserved
from executor.client.waiting import follow_of
from executor.model.errors import InputError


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
    submissions = app.client.prepare(raw_jobs)
    job_ids = app.client.queue.submit(submissions)
    if as_json:
        documents = [{"id": job_id} for job_id in job_ids]
        print_json(documents[0] if file is None else documents)
    else:
        print_lines(map(str, job_ids))
    warn_if_unserved(app)
    if wait:
        code = await_jobs(app, job_ids)
        followed = (id for id, new in zip(job_ids, submissions, strict=True) if new.job.until)
        follows = list(filter(None, map(follow_of, map(app.client.get, followed))))
        sys.exit(max(code, await_jobs(app, follows)))


def _read(file: str, options: dict[str, Any]) -> list[tuple[str, object]]:
    from executor.config.job_file import read_jobs

    if extra := given(options):
        raise InputError(f"--file takes no other fields: write {', '.join(extra)} in the file")
    return read_jobs(file)
