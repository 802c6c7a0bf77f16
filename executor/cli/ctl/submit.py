"""`executor-ctl submit` queues one job from options, or a batch of many."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from shlex import quote
from typing import Any

import click

from executor.cli.app import App, pass_app
from executor.cli.job_options import JobCommand, batch_options, given, raw_job
from executor.cli.output import print_json, print_lines, say
from executor.cli.params import json_option
from executor.cli.wait import await_jobs, warn_if_unserved
from executor.client.waiting import follow_of
from executor.model.errors import InputError, some_of
from executor.model.job import Submission, in_one_batch
from executor.model.quantities import counted
from executor.queue.protocol import QueueError


@click.command(cls=JobCommand)
@batch_options
@click.option("--all-repos", is_flag=True, help="One job for each repository of the settings.")
@click.option("--file", metavar="FILE", help="Jobs in JSON, JSON Lines or TOML; - is stdin.")
@click.option("--dry-run", is_flag=True, help="Validate and list the jobs, and queue none.")
@click.option("--wait", is_flag=True, help="Then wait, and exit as `wait` does.")
@json_option
@pass_app
def submit(
    app: App, /, file: str | None, dry_run: bool, wait: bool, as_json: bool, **options: Any
) -> None:
    """Queue a job, or a batch of them, and print each id.

    Several --repo or --ticket give one job for each. They, or the jobs of a file, are queued all
    or none, and share a batch. With --json it prints {"id": N}, or for a batch an array of these.
    """
    is_spread = options["all_repos"] or max(len(options["repo"]), len(options["ticket"])) > 1
    submissions = _prepare(app, file, options, is_spread)
    if dry_run:
        from executor.cli.preview import preview

        preview(app, submissions, as_json)
        return
    known = _known(app, submissions)
    job_ids = app.client.queue.submit(submissions)
    if as_json:
        documents = [{"id": job_id} for job_id in job_ids]
        print_json(documents if is_spread or file is not None else documents[0])
    else:
        print_lines(map(str, job_ids))
    if known:
        jobs = counted(len(known), "job")
        say(f"Not queued again, since the key is known: {jobs} ({some_of(known)}).")
    batch = _announce_batch(app, job_ids) if is_spread or len(job_ids) > 1 else None
    if is_spread and "type" not in given(options) and not submissions[0].job.traits.publishes:
        say("These are commands, which publish nothing. With --branch, their changes are pushed.")
    warn_if_unserved(app)
    if wait and batch and is_spread:
        from executor.cli.ctl.batch import await_batch

        sys.exit(await_batch(app, batch, None, to_stderr=True))
    if wait:
        code = await_jobs(app, job_ids)
        followed = (id for id, new in zip(job_ids, submissions, strict=True) if new.job.until)
        follows = list(filter(None, map(follow_of, map(app.client.get, followed))))
        sys.exit(max(code, await_jobs(app, follows)))


def _prepare(
    app: App, file: str | None, options: dict[str, Any], is_spread: bool
) -> list[Submission]:
    all_repos = options.pop("all_repos") or None
    if file is not None:
        return _from_file(app, file, given(options | {"all_repos": all_repos}))
    job = raw_job(options)
    repos, tickets = job.pop("repo", []), job.pop("ticket", [])
    if is_spread:
        return app.client.prepare_batch(job, repos, tickets, bool(all_repos))
    job |= {name: values[0] for name, values in (("repo", repos), ("ticket", tickets)) if values}
    return app.client.prepare([("", job)])


def _from_file(app: App, file: str, options: dict[str, Any]) -> list[Submission]:
    from executor.config.job_file import read_jobs

    batch = options.pop("batch", None)
    if options:
        raise InputError(f"--file takes no other fields: write {', '.join(options)} in the file")
    jobs = read_jobs(file)
    if batch is not None:
        jobs = [(at, job | {"batch": batch} if isinstance(job, dict) else job) for at, job in jobs]
    return in_one_batch(app.client.prepare(jobs))


def _known(app: App, submissions: list[Submission]) -> list[str]:
    """Returns the ids of the earlier jobs whose keys a batch repeats. An old server cannot say."""
    if len(submissions) > 1 and any(each.job.key for each in submissions):
        with suppress(QueueError, InputError):  # The submission itself reports any refusal.
            return [str(id) for id in app.client.queue.rehearse(submissions) if id]
    return []


def _announce_batch(app: App, job_ids: Sequence[int]) -> str | None:
    """Says which batch the jobs are in, and returns its name. An old server makes none."""
    # The jobs are queued, and a failure here would have the user submit them again.
    with suppress(QueueError):
        job = app.client.queue.get(max(job_ids)).job
        if job.batch:
            jobs = counted(len(job_ids), "job")
            say(f"The results of {jobs} will be in: executor-ctl batch {quote(job.batch)}")
        return job.batch
    return None
